//! Tests `replay` and `inspect` on bags of a generated room.

mod objects;
mod real_bags;

use std::fs;
use std::sync::LazyLock;

use groundcap_formats::OutputFile;
use groundcap_formats::bag::{Bag, BagWriter};
use groundcap_scene::messages::{Header, PointCloud2, Text, TfMessage, Time, Transform, TransformStamped};
use groundcap_scene::{Cloud, Scan};
use groundcap_synth::{Catalogue, Difficulty, Room, RoomOptions, Split, generate_with_options};
use serde_json::{Value, json};

use crate::CliFixture;

const SECOND: u64 = 1_000_000_000;
const START: u64 = 1_700_000_000 * SECOND;
const CAMERA_HEIGHT: f64 = 1.0;
const ACCUMULATE: [&str; 2] = ["-p", "cloud_mode:=accumulate"];

static ROOM: LazyLock<Room> = LazyLock::new(|| {
    let options = RoomOptions { split: Split::HeldOut, difficulty: Difficulty::Easy, max_commands: 0 };
    generate_with_options(&Catalogue::procedural(), 7, options)
});

fn make_header(frame: &str, time: u64) -> Header {
    Header { stamp: Time::from_nanos(time as i64), frame_id: frame.into() }
}

fn make_transform(parent: &str, child: &str, time: u64, shift: [f64; 3]) -> TfMessage {
    let transform = Transform { translation: shift.into(), ..Transform::default() };
    TfMessage {
        transforms: vec![TransformStamped {
            header: make_header(parent, time),
            child_frame_id: child.into(),
            transform,
        }],
    }
}

/// Returns a command for each of the room's three largest objects.
fn list_commands() -> Vec<String> {
    let mut objects = ROOM.labels.objects.clone();
    objects.sort_by(|a, b| b.bounds.volume().total_cmp(&a.bounds.volume()));
    objects[..3].iter().map(|object| format!("go to the {}", object.class)).collect()
}

impl CliFixture {
    fn write_bag(&self, name: &str, fill: impl FnOnce(&mut BagWriter)) {
        let mut bag = BagWriter::new(OutputFile::create(&self.0.path().join(name), &[]).unwrap()).unwrap();
        fill(&mut bag);
        bag.finish().unwrap();
    }

    /// Writes `drive.mcap`: a command, four frames from a moving camera, and three more commands. Each dynamic
    /// transform is recorded after its cloud, and the static transform is recorded last.
    fn with_navigation_bag() -> Self {
        let fixture = Self::new();
        fixture.write_bag("drive.mcap", |bag| {
            bag.write("/command", false, START, &Text { data: "where is the way out?".into() }).unwrap();
            for view in 0..4 {
                let (time, x) = (START + (view + 1) * SECOND, 0.1 * view as f64);
                let Cloud { positions, colours } = &ROOM.cloud;
                let positions = positions.iter().copied().skip(view as usize).step_by(4).collect();
                let colours = colours.as_ref().map(|all| all.iter().copied().skip(view as usize).step_by(4).collect());
                let scan = Scan { origin: [-x, 0.0, -CAMERA_HEIGHT], ..Cloud { positions, colours }.into() };
                bag.write("/depth", false, time, &PointCloud2::from_scan(make_header("camera", time), &scan)).unwrap();
                bag.write("/tf", false, time + 1000, &make_transform("map", "base_link", time, [x, 0.0, 0.0])).unwrap();
            }
            for (data, second) in list_commands().into_iter().zip(5..) {
                bag.write("/command", false, START + second * SECOND, &Text { data }).unwrap();
            }
            let mount = make_transform("base_link", "camera", 0, [0.0, 0.0, CAMERA_HEIGHT]);
            bag.write("/tf_static", true, START + 9 * SECOND, &mount).unwrap();
        });
        fixture
    }

    /// Writes `maps.mcap`: a command, followed by the room's latched cloud on two topics.
    fn with_maps() -> Self {
        let fixture = Self::new();
        fixture.write_bag("maps.mcap", |bag| {
            bag.write("/robot/command", false, START, &Text { data: list_commands().remove(0) }).unwrap();
            let cloud = PointCloud2::from_scan(make_header("map", START), &ROOM.cloud.clone().into());
            ["/map_cloud", "/copy"]
                .into_iter()
                .for_each(|topic| bag.write(topic, true, START + SECOND, &cloud).unwrap());
        });
        fixture
    }

    fn read_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }
}

/// Follows the workflow of docs/replay.md.
#[test]
fn replay_matches_expected_answers() {
    let fixture = CliFixture::with_navigation_bag();
    fixture.write_file(
        "robot.yaml",
        "/**:\r\n  ros__parameters:\r\n    use_sim_time: true\r\n    cloud_mode: accumulate\r\n",
    );
    let replay = ["replay", "drive.mcap", "--params-file", "robot.yaml"];
    let answers = fixture.run_json(&replay);
    assert_eq!((answers.len(), &answers[0]["status"]), (4, &json!("no_scene")));
    let check = |answers: &[Value]| {
        fixture.write_file("answers.jsonl", answers.iter().map(|answer| format!("{answer}\n")).collect::<String>());
        fixture.run(&[&replay[..], &["--expect", "answers.jsonl"]].concat())
    };
    assert_eq!(check(&answers).code, 0);

    let mut changed = answers.clone();
    changed[0]["command"] = json!("go home");
    changed[1]["status"] = json!("error");
    changed[2]["candidates"][0]["label"] = json!("piano");
    changed[3]["candidates"][0]["center"][2] = json!(9.0);
    let run = check(&changed);
    assert_eq!(run.code, 1);
    for difference in ["not among those", "never came", "expected error", "expected piano", "an overlap of 0.00"] {
        assert!(run.stderr.contains(difference), "{}", run.stderr);
    }
    assert!(check(&[]).stderr.contains("holds no answers"));
}

impl CliFixture {
    /// Writes `talk.mcap`: the room's cloud, the robot's initial pose, and the (topic, text) pairs `texts` at 1 s
    /// intervals.
    fn with_speech_bag(texts: &[(&str, String)]) -> Self {
        let fixture = Self::new();
        fixture.write_bag("talk.mcap", |bag| {
            bag.write(
                "/cloud",
                true,
                START,
                &PointCloud2::from_scan(make_header("map", START), &ROOM.cloud.clone().into()),
            )
            .unwrap();
            bag.write("/tf", false, START, &make_transform("map", "base_link", START, [-5.0, 0.0, 0.0])).unwrap();
            for ((topic, data), second) in texts.iter().zip(1..) {
                bag.write(topic, false, START + second * SECOND, &Text { data: data.clone() }).unwrap();
            }
        });
        fixture
    }

    /// Returns a motion command that is accepted in `ROOM`, for any starter weights.
    fn find_motion_command(&self) -> String {
        self.write_cloud("generated.ply", &ROOM.cloud);
        self.write_file(
            "orders.txt",
            ROOM.labels.objects.iter().map(|object| format!("go to a {}\n", object.class)).collect::<String>(),
        );
        let answers = self.run_json(&["ground", "generated.ply", "--commands", "orders.txt", "--robot", "-5,0,0"]);
        answers.iter().find(|answer| answer["should_move"] == true).unwrap()["command"].as_str().unwrap().into()
    }
}

#[test]
fn speech_needs_the_wake_word_and_a_changed_goal_is_a_difference() {
    let order = CliFixture::new().find_motion_command();
    let fixture = CliFixture::with_speech_bag(&[
        ("/speech", order.clone()),
        ("/speech", format!("Robot, {order}")),
        ("/command", order),
    ]);
    let answers = fixture.run_json(&["replay", "talk.mcap"]);
    assert_eq!(answers.iter().map(|answer| &answer["should_move"]).collect::<Vec<_>>(), [false, true, true]);

    let mut changed = answers.clone();
    changed[0]["should_move"] = json!(true);
    changed[1]["goal"] = Value::Null;
    changed[2]["goal"]["position"][0] = json!(answers[2]["goal"]["position"][0].as_f64().unwrap() + 0.5);
    fixture.write_file("answers.jsonl", changed.iter().map(|answer| format!("{answer}\n")).collect::<String>());
    let run = fixture.run(&["replay", "talk.mcap", "--expect", "answers.jsonl"]);
    for difference in ["should_move is false, expected true", "expected null", "expected (", "differences: 3"] {
        assert!(run.code == 1 && run.stderr.contains(difference), "{}", run.stderr);
    }
}

#[test]
fn outputs_are_independent_of_the_thread_count() {
    let fixture = CliFixture::with_navigation_bag();
    let [one, again, two] = ["1", "1", "2"].map(|threads| {
        let options = ["--json", "--out", "out.mcap", "--html", "out.html", "--threads", threads];
        let run = fixture.run(&[&["replay", "drive.mcap"][..], &ACCUMULATE, &options].concat());
        assert_eq!((run.code, run.stderr.as_str()), (0, ""));
        (run.stdout, fixture.read_file("out.mcap"), fixture.read_file("out.html"))
    });
    assert!(one == again && one == two);

    let out = Bag::open(fixture.0.path().join("out.mcap")).unwrap();
    let topic = |name: &str| {
        out.topics().iter().find(|topic| topic.name == name).map(|topic| (topic.messages, topic.is_latched))
    };
    assert_eq!((topic("/groundcap/answer"), topic("/groundcap/map")), (Some((4, false)), Some((1, true))));
    assert_eq!(topic("/groundcap/markers"), Some((4, true)));
}

#[test]
fn latched_map_is_read_first_and_matches_the_scan_answers() {
    let fixture = CliFixture::with_maps();
    fixture.write_cloud("generated.ply", &ROOM.cloud);
    fixture.write_file("commands.txt", "where is the window?");
    fixture.assert_fails(&["replay", "maps.mcap"], 1, "choose with --cloud: /copy, /map_cloud");
    fixture.assert_fails(&["replay", "maps.mcap", "--cloud", "/points"], 1, "no clouds on /points; the choices are");
    let from_bag = fixture.run_json(&["replay", "maps.mcap", "--cloud", "map_cloud", "--commands", "commands.txt"]);
    assert_eq!(
        from_bag,
        fixture.run_json(&["ground", "generated.ply", &list_commands()[0], "--commands", "commands.txt"])
    );
    assert!(from_bag[0]["candidates"][0].is_object());
}

#[test]
fn outputs_never_replace_an_input_and_a_failure_leaves_none() {
    let fixture = CliFixture::with_navigation_bag();
    let before = fixture.read_file("drive.mcap");
    std::os::unix::fs::symlink("drive.mcap", fixture.0.path().join("link.mcap")).unwrap();
    fixture.write_file("commands.txt", "go to the door");
    for outputs in [
        &["--out", "./drive.mcap"][..],
        &["--html", "link.mcap"],
        &["--out", "commands.txt"],
        &["--out", "a", "--html", "a"],
    ] {
        let arguments = [&["replay", "drive.mcap", "--commands", "commands.txt"], outputs].concat();
        fixture.assert_fails(&arguments, 1, "choose another output path");
    }
    fixture.assert_fails(&["describe", "room.ply", "--html", "room.ply"], 1, "choose another output path");
    fixture.assert_fails(&["replay", "drive.mcap", "--out", "out.mcap", "--model", "nowhere"], 1, "nowhere");
    assert!(fixture.read_file("drive.mcap") == before);
    assert_eq!(fixture.0.path().read_dir().unwrap().count(), 4);
}

#[test]
fn invalid_options_are_named_in_the_error() {
    let fixture = CliFixture::with_navigation_bag();
    fixture.write_file("other.yaml", "planner:\n  ros__parameters:\n    tolerance: 0.5\n");
    fixture.write_file("typo.yaml", "robot:\n  groundcap:\n    ros__parameters:\n      robot_radios: 0.3\n");
    for (options, code, cause) in [
        (["-p", "robot_radius=0.3"], 2, "expected NAME:=VALUE"),
        (["-p", "robot_radius:=9"], 1, "robot_radius is 9"),
        (["-p", "cloud_mode:=fuse"], 1, "bad parameter cloud_mode"),
        (["--params-file", "other.yaml"], 1, "no ros__parameters under the key /** or groundcap"),
        (["--params-file", "typo.yaml"], 1, "typo.yaml: bad parameter robot_radios"),
        (["--command-topic", "/speech"], 1, "the choices are: /command"),
        (["--expect", "typo.yaml"], 1, "line 1"),
    ] {
        fixture.assert_fails(&[&["replay", "drive.mcap"][..], &options].concat(), code, cause);
    }
    let run = fixture.run(&["replay", "drive.mcap", "-p", "target_frame:=world"]);
    assert_eq!((run.code, run.stdout.matches("no_scene").count()), (0, 4));
    assert!(run.stderr.contains("\"camera\" to \"world\""), "{}", run.stderr);
    assert!(fixture.run(&["replay", "drive.mcap"]).stderr.contains(ACCUMULATE[1]));
}

#[test]
fn inspect_names_the_parameters_that_a_bag_needs() {
    let fixture = CliFixture::with_navigation_bag();
    let depth = |options: &[&str]| fixture.run_json(&[&["inspect", "drive.mcap"], options].concat()).remove(1);
    let report = depth(&ACCUMULATE);
    assert_eq!(
        (&report["topic"], &report["usable"], &report["warnings"]),
        (&json!("/depth"), &json!(true), &json!([]))
    );
    assert!(report["points"] == ROOM.cloud.len() && report["floor"].as_f64().unwrap().abs() < 0.05, "{report}");
    assert!(depth(&[])["warnings"][0].as_str().unwrap().contains(ACCUMULATE[1]));
    let report = depth(&["-p", "target_frame:=world"]);
    assert!(report["usable"] == false && report["warnings"][0].as_str().unwrap().contains("-p target_frame:=map"));
    assert!(fixture.run(&["inspect", "drive.mcap"]).stdout.contains("base_link -> camera"));
    fixture.assert_fails(&["inspect", "drive.mcap", "--units", "mm"], 1, "are for scan files");
}

#[test]
fn extra_cloud_topics_are_merged_and_flags_override_parameters() {
    let fixture = CliFixture::new();
    let middle = ROOM.cloud.positions.iter().map(|point| point[0]).sum::<f32>() / ROOM.cloud.len() as f32;
    fixture.write_bag("halves.mcap", |bag| {
        for (topic, is_west) in [("/west", true), ("/east", false)] {
            let half = ROOM.cloud.positions.iter().copied().filter(|point| (point[0] < middle) == is_west).collect();
            let cloud =
                PointCloud2::from_scan(make_header("map", START), &Cloud { positions: half, colours: None }.into());
            bag.write(topic, true, START, &cloud).unwrap();
        }
        bag.write("/command", false, START + SECOND, &Text { data: "what do you see?".into() }).unwrap();
    });
    let replay = |more: &[&str]| fixture.run_json(&[&["replay", "halves.mcap"], more].concat());
    let both = replay(&["--cloud", "/west", "--cloud", "/east"]);
    assert_ne!(both, replay(&["--cloud", "/east"]));
    assert_eq!(both, replay(&["-p", "cloud_topics:=[/east]", "-p", "device:=cuda", "--device", "auto"]));
    fixture.assert_fails(&["replay", "halves.mcap", "--cloud", "/east", "--out", "x", "--html", "./x"], 1, "x");
}
