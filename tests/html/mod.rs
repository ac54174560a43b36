//! Tests the `--html` page in headless Chromium. `CHROMIUM` overrides the default executable, `chromium`.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use groundcap_formats::{OutputFile, View};
use groundcap_scene::messages::Object;
use groundcap_scene::{Cloud, Scan};
use serde_json::json;

use crate::{CliFixture, make_room, sample_rectangle};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1000,700 --virtual-time-budget=2000";
const PANEL_WIDTH: u32 = 340;

impl CliFixture {
    /// Renders `view.html` to `view.png`, and returns the DOM without its scripts.
    fn render_page(&self) -> String {
        let directory = self.0.path();
        let is_root = directory.metadata().unwrap().uid() == 0;
        let mut browser = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
        browser.args(FLAGS.split(' ')).args(is_root.then_some("--no-sandbox")).current_dir(directory);
        browser
            .args(["--user-data-dir=profile", "--screenshot=view.png", "--dump-dom"])
            .arg(directory.join("view.html"));
        let output = browser.output().expect("this test needs Chromium");
        let document = String::from_utf8(output.stdout).unwrap();
        let shown = document.split_once("<script type=\"application/json\"").map(|(shown, _)| shown.to_string());
        shown.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)))
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_lists_commands_as_text() {
    let fixture = CliFixture::new();
    let markup = "</script><img src=x onerror=document.title='run'><!-- <script>";
    let answers = fixture.run_json(&["ground", "room.ply", markup, "go to the table", "--html", "view.html"]);
    let document = fixture.render_page();
    let as_text = markup.replace('<', "&lt;").replace('>', "&gt;");
    assert!(document.contains(&format!("<b class=\"\">{as_text}</b>")) && !document.contains("<img"), "{document}");
    assert!(document.contains("<title>room.ply</title>") && document.contains(answers[1]["reply"].as_str().unwrap()));
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_draws_the_room_without_its_ceiling_and_marks_the_answer() {
    const FLOOR: [u8; 3] = [120, 100, 80];
    const CEILING: [u8; 3] = [255, 0, 0];
    const BOX: [u8; 3] = [0x3d, 0xdc, 0x84];
    const GOAL: [u8; 3] = [0xff, 0x6b, 0xd6];
    let (fixture, Cloud { mut positions, colours }) = (CliFixture::new(), make_room(|point| point));
    positions.extend(sample_rectangle([0.0, 0.0, 2.4], [5.0, 4.0, 2.4]));
    let colours =
        colours.map(|walls| walls.into_iter().chain(std::iter::repeat(CEILING)).take(positions.len()).collect());
    let scan = Scan { origin: [500_000.0, 4_000_000.0, 0.0], ..Cloud { positions, colours }.into() };
    let (center, size) = ([500_002.7, 4_000_002.0, 0.4], [1.5, 0.9, 0.8]);
    let table = Object { label: "table".into(), description: "a pale table".into(), center, size, ..Object::default() };
    let goal = json!({ "position": [500_002.7, 4_000_001.0, 0.0], "yaw": 1.57 });
    let answer = json!({ "command": "go", "status": "found", "reply": "", "candidates": [table], "goal": goal });
    let view = View { title: "room", scan: &scan, objects: &[], rooms: &[], answers: &[answer] };
    view.write(OutputFile::create(&fixture.0.path().join("view.html"), &[]).unwrap()).unwrap();

    assert!(fixture.render_page().contains("a pale table"));
    let screenshot = image::open(fixture.0.path().join("view.png")).unwrap().into_rgb8();
    let pixels =
        |colour| screenshot.enumerate_pixels().filter(|(x, _, pixel)| *x > PANEL_WIDTH && pixel.0 == colour).count();
    let [floor, ceiling, outline, goal] = [FLOOR, CEILING, BOX, GOAL].map(pixels);
    assert!(floor > 30_000 && ceiling == 0 && outline > 1000 && goal > 200, "{floor} {ceiling} {outline} {goal}");
}
