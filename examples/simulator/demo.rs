//! The demo: a mapping tour, and then commands from a script or the keyboard.

use std::f64::consts::TAU;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::Result;
use groundcap_engine::{CloudMode, Command, Host, Output, Parameters, Severity, Source};
use groundcap_formats::{OutputFile, read_commands};
use groundcap_scene::labels::LabelledObject;
use groundcap_synth::{Catalogue, Home, generate_home};

use crate::floor_grid::FloorGrid;
use crate::recording::Recording;
use crate::simulation::{STEP_PERIOD, Simulation, TURN_RATE, Trip};

const STEPS_PER_FRAME: u128 = 4;
/// The map update period in seconds. The node's default of 1 would slow the demo down.
const UPDATE_PERIOD: f64 = 6.0;
/// The playback speed of the replay, relative to simulated time.
const TOUR_SPEEDUP: f64 = 14.0;
const DRIVING_SPEEDUP: f64 = 7.0;
/// A command with this prefix is submitted during navigation, `INTERRUPT_STEP_COUNT` steps after the previous one.
const INTERRUPT_PREFIX: char = '+';
const INTERRUPT_STEP_COUNT: usize = 50;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file with one command per line, or - for stdin. A line that starts with + is submitted during navigation
    #[arg(long)]
    commands: Option<PathBuf>,
    /// The random seed of the generated home
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The number of rooms
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=10))]
    rooms: u8,
    /// The output path of the HTML replay
    #[arg(long, default_value = "demo.html")]
    html: PathBuf,
    /// The output path of an additional replay as an animated SVG
    #[arg(long)]
    svg: Option<PathBuf>,
    /// A model directory, instead of the starter
    #[arg(long, default_value = "")]
    model: String,
}

struct Demo {
    home: Home,
    simulation: Simulation,
    recording: Recording,
    last_reply: String,
}

pub fn run_demo(arguments: &Arguments) -> Result<()> {
    let script = arguments.commands.as_ref().filter(|&path| path != "-").map(read_commands).transpose()?;
    let create_file = |path: &Path| OutputFile::create(path, arguments.commands.as_deref().as_slice());
    let (html_file, svg_file) = (create_file(&arguments.html)?, arguments.svg.as_deref().map(create_file).transpose()?);
    let home = generate_home(&Catalogue::procedural(), arguments.seed, arguments.rooms.into());
    let (grid, model) = (FloorGrid::new(&home), arguments.model.clone());
    let parameters =
        Parameters { model, cloud_mode: CloudMode::Accumulate, update_period: UPDATE_PERIOD, ..Parameters::default() };
    let (recording, simulation) = (Recording::new(grid.clone()), Simulation::new(grid, parameters)?);
    simulation.engine.push_costmap(simulation.grid.to_message());
    let mut demo = Demo { home, simulation, recording, last_reply: String::new() };
    demo.map_rooms();

    match (script, &arguments.commands) {
        (Some(script), _) => demo.run_script(script.into_iter(), false),
        (None, None) => demo.run_script(write_default_script(&demo.home).into_iter(), true),
        (None, Some(_)) => {
            if std::io::stdin().is_terminal() {
                println!("\nType commands, such as \"what do you see?\". End with Ctrl-D.");
            }
            for line in std::io::stdin().lines() {
                demo.run_script([line?].into_iter(), false);
            }
        }
    }
    html_file.write(demo.recording.render_html().as_bytes())?;
    svg_file.map(|file| file.write(demo.recording.render_svg().as_bytes())).transpose()?;
    println!("\nThe replay is in {}.", arguments.html.display());
    Ok(())
}

/// Returns commands that refer to the largest objects of `home` whose class is unique.
fn write_default_script(home: &Home) -> Vec<String> {
    let objects = &home.labels.objects;
    let is_unique = |class: &str| objects.iter().filter(|object| object.class == class).count() == 1;
    let mut targets: Vec<_> = objects.iter().filter(|object| is_unique(&object.class)).collect();
    let get_area = |object: &LabelledObject| object.bounds.size[0] * object.bounds.size[1];
    targets.sort_by(|a, b| get_area(b).total_cmp(&get_area(a)));
    let [first, second] = [0, 1].map(|index| targets.get(index).map_or("door", |object| &object.class));
    let room = home.rooms.iter().find(|room| room.name == "kitchen").unwrap_or(&home.rooms[1]).name;
    vec![
        format!("Go to the {second} and then the {first}."),
        format!("This is Anna's {first}."),
        format!("Go to the {room}."),
        "How many chairs are there?".into(),
        format!("Go to Anna's {first}."),
        format!("{INTERRUPT_PREFIX}Stop!"),
        "Go back.".into(),
        "Go to the elephant.".into(),
    ]
}

impl Demo {
    /// Drives to the middle of each room and rotates once, like a teleoperated mapping run.
    fn map_rooms(&mut self) {
        self.recording.add_note("Mapping the home from depth frames");
        for room in self.home.rooms.clone().into_iter().skip(1) {
            println!("Mapping the {}...", room.name);
            let [x, y, _] = room.bounds.center;
            let path = self.simulation.grid.plan_path_near(self.simulation.position, [x, y]);
            self.simulation.trip = path.map(|path| Trip { goal_id: None, path, final_yaw: None });
            self.advance_along_path(usize::MAX, TOUR_SPEEDUP);
            for _ in 0..(TAU / TURN_RATE) as usize {
                self.simulation.yaw += TURN_RATE;
                self.advance_time(TOUR_SPEEDUP);
            }
        }
        (0..=(UPDATE_PERIOD / STEP_PERIOD.as_secs_f64()) as usize).for_each(|_| self.advance_time(TOUR_SPEEDUP));
        println!("The map has {} objects.", self.simulation.engine.objects().map_or(0, |array| array.objects.len()));
    }

    /// Runs each command in `lines`. If `answers_questions` is true, clarification questions get a scripted reply.
    fn run_script(&mut self, lines: impl Iterator<Item = String>, answers_questions: bool) {
        let mut lines = lines.filter(|line| !line.trim().is_empty()).peekable();
        while let Some(line) = lines.next() {
            let is_interrupted = lines.peek().is_some_and(|next| next.starts_with(INTERRUPT_PREFIX));
            let max_step_count = if is_interrupted { INTERRUPT_STEP_COUNT } else { usize::MAX };
            self.run_command(line.trim_start_matches(INTERRUPT_PREFIX), max_step_count);
            // A command sequence has up to two destinations, and each may cause one clarification question.
            for _ in 0..2 {
                if answers_questions && self.last_reply.ends_with('?') {
                    let answer = if self.last_reply.contains("Do you mean") { "Yes." } else { "The nearest one." };
                    self.run_command(answer, max_step_count);
                }
            }
        }
    }

    fn run_command(&mut self, text: &str, max_step_count: usize) {
        println!("\n> {text}");
        self.recording.add_command(text);
        self.simulation.engine.submit_command(Command::new(text, Source::Command));
        self.record_outputs();
        self.advance_along_path(max_step_count, DRIVING_SPEEDUP);
    }

    fn advance_along_path(&mut self, max_step_count: usize, speedup: f64) {
        for _ in 0..max_step_count {
            if self.simulation.trip.is_none() {
                break;
            }
            self.advance_time(speedup);
        }
    }

    fn advance_time(&mut self, speedup: f64) {
        self.simulation.advance_time();
        if self.simulation.engine.host().elapsed().as_millis().is_multiple_of(STEPS_PER_FRAME * STEP_PERIOD.as_millis())
        {
            self.simulation.push_depth_frame(&self.home.cloud);
        }
        self.recording.add_pose(STEP_PERIOD.as_secs_f64() / speedup, self.simulation.position, self.simulation.yaw);
        self.record_outputs();
    }

    fn record_outputs(&mut self) {
        for output in self.simulation.run_engine() {
            match output {
                Output::Reply(reply) => {
                    println!("  {reply}");
                    self.recording.add_reply(&reply);
                    self.last_reply = reply;
                }
                Output::Objects(array) => {
                    self.simulation.engine.map().inspect(|map| self.recording.add_map(&map.to_scan(), &array.objects));
                }
                Output::Markers(markers) => self.recording.set_target(&markers),
                Output::Navigate(..) | Output::Cancel => {
                    self.recording.set_path(self.simulation.trip.as_ref().map_or(&[], |trip| &trip.path));
                }
                Output::Log(Severity::Warning, text) => eprintln!("warning: {text}"),
                _ => {}
            }
        }
    }
}
