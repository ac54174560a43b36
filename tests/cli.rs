//! End-to-end tests of the `groundcap` program.

#![allow(clippy::unwrap_used)]

mod html;
mod replay;

use std::path::Path;
use std::process::{Command, Stdio};

use groundcap_scene::Cloud;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A temporary working directory that contains `room.ply`.
struct CliFixture(TempDir);

struct RunResult {
    code: i32,
    stdout: String,
    stderr: String,
}

/// Samples an axis-aligned rectangle at 4 cm spacing.
fn sample_rectangle(low: [f32; 3], high: [f32; 3]) -> impl Iterator<Item = [f32; 3]> {
    let steps = move |axis: usize| {
        (0..=((high[axis] - low[axis]) / 0.04) as u32).map(move |step| low[axis] + 0.04 * step as f32)
    };
    steps(0).flat_map(move |x| steps(1).flat_map(move |y| steps(2).map(move |z| [x, y, z])))
}

/// Returns a floor of 5 by 4 m, two walls and a table, with `transform` applied to each point.
fn make_room(transform: fn([f32; 3]) -> [f32; 3]) -> Cloud {
    let shell = [[5.0, 4.0, 0.0], [5.0, 0.0, 2.4], [0.0, 4.0, 2.4]].map(|corner| sample_rectangle([0.0; 3], corner));
    let legs = [[2.0, 1.6], [3.4, 1.6], [2.0, 2.4], [3.4, 2.4]]
        .map(|[x, y]| sample_rectangle([x, y, 0.0], [x + 0.05, y, 0.72]));
    let points: Vec<_> = shell
        .into_iter()
        .chain(legs)
        .chain([sample_rectangle([2.0, 1.6, 0.74], [3.45, 2.42, 0.74])])
        .flatten()
        .collect();
    let colours = points.iter().map(|point| if point[2] == 0.0 { [120, 100, 80] } else { [200, 190, 180] }).collect();
    Cloud { positions: points.into_iter().map(transform).collect(), colours: Some(colours) }
}

impl CliFixture {
    fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fixture.write_cloud("room.ply", &make_room(|point| point));
        fixture
    }

    fn write_cloud(&self, name: &str, cloud: &Cloud) {
        groundcap_formats::write_ply(self.0.path().join(name), cloud).unwrap();
    }

    fn write_file(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn make_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_groundcap"));
        command.current_dir(&self.0).args(arguments);
        command
    }

    fn run(&self, arguments: &[&str]) -> RunResult {
        let output = self.make_command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        RunResult { code: output.status.code().unwrap(), stdout, stderr }
    }

    fn run_json(&self, arguments: &[&str]) -> Vec<Value> {
        let run = self.run(&[arguments, &["--json"]].concat());
        assert_eq!(run.code, 0, "{}", run.stderr);
        run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn assert_fails(&self, arguments: &[&str], code: i32, cause: &str) {
        let run = self.run(arguments);
        assert!(
            run.code == code && run.stdout.is_empty() && run.stderr.contains(cause),
            "{arguments:?}: {}",
            run.stderr
        );
    }
}

#[test]
fn ground_gives_one_independent_answer_for_each_text_and_line() {
    let fixture = CliFixture::new();
    let enormous = "table ".repeat(20_000);
    fixture.write_file(
        "commands.txt",
        format!("\u{feff}Robot, go to the TABLE!\r\n\r\n{enormous}\r\nthe one by the door\r\n"),
    );
    let answers =
        fixture.run_json(&["ground", "room.ply", "go to the table", "", "Thank you.", "--commands", "commands.txt"]);
    let statuses: Vec<&str> = answers.iter().map(|answer| answer["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, ["found", "not_a_command", "not_a_command", "found", "error", "not_a_command"]);
    assert_eq!((&answers[3]["command"], &answers[1]["goal"]), (&json!("Robot, go to the TABLE!"), &Value::Null));
    assert_eq!((&answers[0]["candidates"], &answers[0]["goal"]), (&answers[3]["candidates"], &answers[3]["goal"]));

    let (table, goal) = (&answers[0]["candidates"][0], &answers[0]["goal"]["position"]);
    let from_table =
        |position: &Value| (position[0].as_f64().unwrap() - 2.7).hypot(position[1].as_f64().unwrap() - 2.0);
    assert!(from_table(&table["center"]) < 0.3 && (0.6..1.6).contains(&from_table(goal)), "{}", answers[0]);
    assert_ne!(table["description"], "");

    let objects = fixture.run_json(&["describe", "room.ply"]);
    assert!(objects.iter().any(|object| object["id"] == table["id"] && object["description"] == table["description"]));
}

/// Returns a GLB file with the points of `cloud`, in glTF's frame with y up.
fn encode_glb(cloud: &Cloud) -> Vec<u8> {
    let mut data: Vec<u8> =
        cloud.positions.iter().flat_map(|&[x, y, z]| [x, z, -y]).flat_map(f32::to_le_bytes).collect();
    let colour_offset = data.len();
    data.extend(cloud.colours.iter().flatten().flat_map(|&[red, green, blue]| [red, green, blue, 255]));
    let count = cloud.len();
    let document = json!({
        "asset": { "version": "2.0" }, "scenes": [{ "nodes": [0] }], "nodes": [{ "mesh": 0 }],
        "meshes": [{ "primitives": [{ "mode": 0, "attributes": { "POSITION": 0, "COLOR_0": 1 } }] }],
        "buffers": [{ "byteLength": data.len() }], "bufferViews": [{ "buffer": 0, "byteLength": data.len() }],
        "accessors": [
            { "bufferView": 0, "componentType": 5126, "type": "VEC3", "count": count },
            { "bufferView": 0, "byteOffset": colour_offset, "componentType": 5121, "type": "VEC4", "count": count },
        ],
    });
    let mut document = document.to_string().into_bytes();
    document.resize(document.len().next_multiple_of(4), b' ');
    let [version, total, document_length, data_length] =
        [2, 28 + document.len() + data.len(), document.len(), data.len()].map(|value| (value as u32).to_le_bytes());
    [b"glTF", &version, &total, &document_length, b"JSON", &document[..], &data_length, b"BIN\0", &data].concat()
}

#[test]
fn a_glb_file_gives_the_same_answer_as_its_ply_file() {
    let fixture = CliFixture::new();
    fixture.write_file("room.glb", encode_glb(&make_room(|point| point)));
    let [from_ply, from_glb] = ["room.ply", "room.glb"].map(|scan| fixture.run_json(&["ground", scan, "the table"]));
    assert!(from_ply[0]["candidates"][0].is_object());
    assert_eq!(from_glb, from_ply);
}

#[test]
fn text_output_has_a_reply_a_table_and_a_goal() {
    let run = CliFixture::new().run(&["ground", "room.ply", "the table\u{1b}", "--robot", "-1,2,0", "--threads", "1"]);
    assert!(run.stdout.starts_with("> the table \nfound: I found the table.\n  id "), "{}", run.stdout);
    assert!(run.stdout.lines().last().unwrap().starts_with("  goal: (1."), "{}", run.stdout);
}

#[test]
fn inspect_describes_the_stored_points_of_any_readable_file() {
    let fixture = CliFixture::new();
    fixture.write_cloud(
        "odd.ply",
        &Cloud { positions: vec![[1.0, 2.0, 3.0], [f32::NAN; 3], [0.5, 2.25, 3.0]], colours: None },
    );
    let [report] = fixture.run_json(&["inspect", "odd.ply"]).try_into().unwrap();
    let fields = ["points", "finite_points", "min", "max", "mean_rgb", "usable"].map(|key| &report[key]);
    assert_eq!(json!(fields), json!([3, 2, [0.5, 2.0, 3.0], [1.0, 2.25, 3.0], null, false]));
    assert!(report["warnings"][0].as_str().unwrap().contains("too small"));
    assert!(fixture.run(&["inspect", "room.ply"]).stdout.ends_with("tiles   1\nusable  yes\n"));
}

#[test]
fn the_flags_in_an_error_message_fix_the_error() {
    let fixture = CliFixture::new();
    fixture.write_cloud("phone.ply", &make_room(|[x, y, z]| [x * 1000.0, z * 1000.0, y * -1000.0]));
    fixture.assert_fails(&["describe", "phone.ply"], 1, "pass --units mm");
    fixture.assert_fails(&["describe", "phone.ply", "--units", "mm"], 1, "pass --up y");
    let [report] = fixture.run_json(&["inspect", "phone.ply", "--units", "mm", "--up", "y"]).try_into().unwrap();
    assert_eq!(json!([report["usable"], report["floor"], report["warnings"]]), json!([true, 0.0, []]));
}

#[test]
fn invalid_input_exits_with_1_and_names_its_cause() {
    let fixture = CliFixture::new();
    fixture.write_file("empty.ply", "");
    fixture.write_file("cut.ply", &std::fs::read(fixture.0.path().join("room.ply")).unwrap()[..5000]);
    fixture.write_file(
        "plan.ply",
        "ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nproperty float y\nend_header\n1 2\n",
    );
    fixture.write_cloud("nan.ply", &make_room(|_| [f32::NAN; 3]));
    fixture.write_cloud("slice.ply", &make_room(|[x, y, _]| [x, y, 0.3]));
    for (scan, cause) in [
        ("absent.ply", "absent.ply: No such file"),
        (".", "not a scan file"),
        ("empty.ply", "empty.ply: the file is empty"),
        ("cut.ply", "truncated"),
        ("plan.ply", "no x, y and z"),
        ("nan.ply", "NaN"),
        ("slice.ply", "flat slice"),
    ] {
        fixture.assert_fails(&["ground", scan, "the table"], 1, cause);
    }
    fixture.assert_fails(&["ground", "room.ply", "--commands", "empty.ply"], 1, "holds no commands");
    fixture.assert_fails(&["ground", "room.ply", "--commands", "room.ply"], 1, "not UTF-8 text");
    fixture.assert_fails(&["describe", "room.ply", "--model", "nowhere"], 1, "nowhere");
    fixture.assert_fails(&["import", "room.ply", "--out", "model"], 1, "room.ply");
    assert!(!Path::exists(&fixture.0.path().join("model")));
}

#[test]
fn usage_error_exits_with_2() {
    let fixture = CliFixture::new();
    fixture.assert_fails(&[], 2, "Usage");
    fixture.assert_fails(&["ground", "room.ply"], 2, "TEXT");
    for [flag, value] in [["--device", "tpu"], ["--threads", "0"], ["--robot", "1,2"], ["--robot-radius", "30"]] {
        fixture.assert_fails(&["ground", "room.ply", "the table", flag, value], 2, flag);
    }
}

#[test]
fn a_broken_pipe_exits_with_0() {
    let (fixture, (reader, writer)) = (CliFixture::new(), std::io::pipe().unwrap());
    drop(reader);
    let output = fixture.make_command(&["inspect", "room.ply"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_packed_model_is_relocatable_and_needs_no_cache() {
    let fixture = CliFixture::new();
    assert_eq!(fixture.run_json(&["pack", "--out", "packed"]), [json!({ "model": "packed" })]);
    fixture.assert_fails(&["pack", "--out", "packed"], 1, "packed");
    std::fs::rename(fixture.0.path().join("packed"), fixture.0.path().join("moved")).unwrap();
    let offline = |arguments: &[&str]| {
        fixture.make_command(arguments).env("HF_HUB_CACHE", "empty").env("HF_HUB_OFFLINE", "1").output().unwrap()
    };
    assert!(offline(&["pack", "--model", "moved", "--out", "again"]).status.success());
    let answer = offline(&["ground", "room.ply", "the table", "--model", "again"]).stdout;
    assert_eq!(String::from_utf8(answer).unwrap(), fixture.run(&["ground", "room.ply", "the table"]).stdout);

    let failure = offline(&["pack", "--out", "never"]);
    assert!(String::from_utf8(failure.stderr).unwrap().contains("groundcap pack --out DIR"));
    assert!(!failure.status.success() && !fixture.0.path().join("never").exists());
}
