//! A fixture that runs the engine with a manual clock and records its outputs.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use groundcap_engine::{Answer, Command, Engine, Host, Output, Parameters, RequestId, Source};
use groundcap_scene::Scan;
use groundcap_scene::messages::{
    DiagnosticStatus, Header, PointCloud2, Quaternion, TfMessage, Time, Transform, TransformStamped,
};

use crate::fake_grounder::{FakeGrounder, Probe};
use crate::rooms::Site;

/// The content of `map_file`, which outlives an engine.
pub type SharedFile = Arc<Mutex<Vec<u8>>>;

#[derive(Default)]
pub struct RecordingHost {
    now: Mutex<Duration>,
    /// The lag of ROS time behind `now`.
    stamp_lag: Mutex<Duration>,
    outputs: Mutex<Vec<Output>>,
    file: SharedFile,
}

impl RecordingHost {
    pub fn rewind_stamp(&self, duration: Duration) {
        *self.stamp_lag.lock().unwrap() += duration;
    }
}

impl Host for RecordingHost {
    fn elapsed(&self) -> Duration {
        *self.now.lock().unwrap()
    }

    fn stamp(&self) -> Time {
        Time::from_nanos((self.elapsed() - *self.stamp_lag.lock().unwrap()).as_nanos() as i64)
    }

    fn publish(&self, output: Output) {
        if let Output::Markers(markers) = &output {
            crate::markers::validate_markers(markers);
        }
        self.outputs.lock().unwrap().push(output);
    }

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.file.lock().unwrap().clone())
    }

    fn write_file(&self, _: &Path, content: &[u8]) -> io::Result<()> {
        *self.file.lock().unwrap() = content.into();
        Ok(())
    }
}

pub struct Robot {
    pub engine: Engine<FakeGrounder, RecordingHost>,
    pub probe: Arc<Probe>,
}

/// The answer to a command, and whether it published a goal.
pub struct CommandResult {
    pub answer: Answer,
    pub moved: bool,
}

impl Robot {
    pub fn new(parameters: Parameters) -> Self {
        Self::with_file(parameters, SharedFile::default())
    }

    pub fn with_file(parameters: Parameters, file: SharedFile) -> Self {
        let (model, host) = (FakeGrounder::default(), RecordingHost { file, ..RecordingHost::default() });
        Self { probe: model.probe.clone(), engine: Engine::new(model, parameters, host).unwrap() }
    }

    pub fn in_room() -> Self {
        let robot = Self::new(Parameters::default());
        robot.push_site(&Site::make_room());
        robot
    }

    pub fn push_site(&self, site: &Site) {
        self.engine.push_cloud("cloud", make_cloud(&site.to_scan(), "map", 1));
        self.engine.run_until_idle();
    }

    /// Queues `text` as a program's command.
    pub fn submit_text(&self, text: impl Into<String>) {
        self.engine.submit_command(Command::new(text, Source::Command));
    }

    pub fn get_response(&self, id: RequestId) -> Option<Answer> {
        self.collect_outputs(|output| {
            if let Output::Response(to, answer) = output
                && *to == id
            {
                Some(answer.clone())
            } else {
                None
            }
        })
        .pop()
    }

    pub fn run_command(&self, text: &str) -> CommandResult {
        self.run_command_from_source(Source::Command, text)
    }

    pub fn run_command_from_source(&self, source: Source, text: &str) -> CommandResult {
        self.take_outputs();
        self.engine.submit_command(Command::new(text, source));
        self.engine.run_until_idle();
        let [answer] = self.get_answers().try_into().unwrap();
        assert!(self.has_output(|output| *output == Output::Reply(answer.reply.clone())));
        assert_eq!(self.has_output(|output| matches!(output, Output::Goal(_))), answer.should_move);
        CommandResult { moved: answer.should_move, answer }
    }

    pub fn advance_time(&self, seconds: f64) {
        *self.engine.host().now.lock().unwrap() += Duration::from_secs_f64(seconds);
        self.engine.tick();
        self.engine.run_until_idle();
    }

    /// Advances the clock by one second, and returns the latest diagnostics.
    pub fn get_diagnostics(&self) -> DiagnosticStatus {
        self.advance_time(1.0);
        self.collect_outputs(
            |output| if let Output::Diagnostics(array) = output { array.status.first().cloned() } else { None },
        )
        .pop()
        .unwrap()
    }

    pub fn take_outputs(&self) -> Vec<Output> {
        std::mem::take(&mut self.engine.host().outputs.lock().unwrap())
    }

    pub fn collect_outputs<T>(&self, pick: impl Fn(&Output) -> Option<T>) -> Vec<T> {
        self.engine.host().outputs.lock().unwrap().iter().filter_map(pick).collect()
    }

    pub fn has_output(&self, test: impl Fn(&Output) -> bool) -> bool {
        self.engine.host().outputs.lock().unwrap().iter().any(test)
    }

    pub fn get_replies(&self) -> Vec<String> {
        self.collect_outputs(|output| if let Output::Reply(reply) = output { Some(reply.clone()) } else { None })
    }

    pub fn get_answers(&self) -> Vec<Answer> {
        self.collect_outputs(|output| if let Output::Answer(answer) = output { Some(answer.clone()) } else { None })
    }

    /// Runs `test` with the engine's two workers on threads.
    pub fn with_workers(&self, test: impl FnOnce()) {
        std::thread::scope(|scope| {
            scope.spawn(|| self.engine.run_mapper());
            scope.spawn(|| self.engine.run_responder());
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
            self.engine.close();
            outcome.unwrap();
        });
    }
}

pub fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the engine has stalled");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn make_header(frame: &str, sec: i32) -> Header {
    Header { stamp: Time { sec, nanosec: 0 }, frame_id: frame.into() }
}

pub fn make_cloud(scan: &Scan, frame: &str, sec: i32) -> PointCloud2 {
    PointCloud2::from_scan(make_header(frame, sec), scan)
}

/// Returns the transform of `child` in the frame `map`.
pub fn make_transform(child: &str, sec: i32, position: [f64; 3], yaw: f64) -> TfMessage {
    let transform = Transform { translation: position.into(), rotation: Quaternion::from_yaw(yaw) };
    TfMessage {
        transforms: vec![TransformStamped { header: make_header("map", sec), child_frame_id: child.into(), transform }],
    }
}
