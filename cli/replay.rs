//! `groundcap replay`: runs the node's engine on the messages of a bag.

mod events;
mod expect;
mod player;
mod recording;
mod topics;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use expect::{Expected, Tolerance};
use groundcap_engine::{Output, Parameters, Severity};
use groundcap_formats::OutputFile;
use player::Player;
use recording::Recording;
use topics::TopicOptions;

use crate::html::HtmlOption;
use crate::options::{Common, read_commands};
use crate::output::{self, AnswerList};
use crate::parameters::ParameterOptions;

#[derive(Args)]
pub struct Arguments {
    /// A rosbag2 directory, or an .mcap or .db3 file
    bag: PathBuf,
    /// A file with a command on each line, to answer after the bag's end
    #[arg(long, value_name = "FILE")]
    commands: Option<PathBuf>,
    /// The --json output of an earlier run. Exit with 1 if a status, a label, a box, a goal or should_move differs
    #[arg(long, value_name = "ANSWERS")]
    expect: Option<PathBuf>,
    /// The minimum intersection over union between a box and the expected box
    #[arg(long, value_name = "IOU", default_value = "0.5", requires = "expect", value_parser = parse_fraction)]
    min_overlap: f64,
    /// The maximum distance in metres between a goal and the expected goal
    #[arg(long, value_name = "METRES", default_value = "0.3", requires = "expect", value_parser = parse_distance)]
    max_goal_shift: f64,
    /// Write the map, the markers and the answers to a bag
    #[arg(long, value_name = "OUT.mcap")]
    out: Option<PathBuf>,
    #[command(flatten)]
    html: HtmlOption,
    #[command(flatten)]
    topics: TopicOptions,
    #[command(flatten)]
    parameters: ParameterOptions,
}

pub fn run(arguments: Arguments, common: &Common) -> Result<()> {
    let parameters = arguments.parameters.apply_to(Parameters::default())?;
    let commands = arguments.commands.as_deref().map(read_commands).transpose()?.unwrap_or_default();
    let expected = arguments.expect.as_deref().map(Expected::read).transpose()?;
    let bag = crate::bag::open_bag(&arguments.bag)?;
    let topics =
        arguments.topics.select_topics(&bag, &parameters).with_context(|| arguments.bag.display().to_string())?;
    if commands.is_empty() && topics.commands.is_empty() {
        output::print_diagnostic(
            "note",
            "the bag has no commands on /command or /speech; pass --commands FILE, --command-topic TOPIC or --speech-topic TOPIC",
        );
    }

    let map_file = (!parameters.map_file.is_empty()).then(|| PathBuf::from(&parameters.map_file));
    let inputs = || {
        bag.files()
            .iter()
            .chain(&arguments.parameters.files)
            .chain(&arguments.commands)
            .chain(&arguments.expect)
            .chain(&map_file)
    };
    let page = arguments.html.open_page(&arguments.bag, inputs().chain(&arguments.out))?;
    let out = arguments
        .out
        .as_deref()
        .map(|out| OutputFile::create(out, &inputs().map(PathBuf::as_path).collect::<Vec<&Path>>()));
    let mut recording = out.transpose()?.map(Recording::new).transpose()?;

    let mut list = AnswerList::new(common.json, expected.is_some() || page.is_some() || recording.is_some());
    let player = Player::new(common.load_model(&parameters)?, parameters, bag.start_time())?;
    player.play(&bag, &topics, commands, |time, published| {
        recording.iter_mut().try_for_each(|recording| recording.add(time, &published, &player))?;
        match published {
            Output::Answer(answer) => list.add(answer)?,
            Output::Log(Severity::Warning, text) => output::print_diagnostic("warning", text),
            _ => {}
        }
        Ok(())
    })?;

    recording.map(Recording::finish).transpose()?;
    if let Some(page) = page {
        let map = player.get_map().context("--html requires a map, but no map was built from the bag")?;
        page.write(&map.to_scan(), &map, list.get_answers())?;
    }
    let tolerance = Tolerance { min_overlap: arguments.min_overlap, max_goal_shift: arguments.max_goal_shift };
    expected.map_or(Ok(()), |expected| expected.check(list.get_answers(), tolerance))
}

fn parse_distance(text: &str) -> Result<f64> {
    let distance: f64 = text.parse()?;
    ensure!(distance >= 0.0, "expected a non-negative distance, got {distance}");
    Ok(distance)
}

fn parse_fraction(text: &str) -> Result<f64> {
    let fraction = text.parse()?;
    ensure!((0.0..=1.0).contains(&fraction), "expected a number from 0 to 1, got {text}");
    Ok(fraction)
}
