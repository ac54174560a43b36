//! `groundcap ground`: grounds each text in a scan, and prints its answer.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use groundcap_engine::{Parameters, RobotPose};

use crate::html::HtmlOption;
use crate::options::{Common, parse_parameter, read_commands};
use crate::output::AnswerList;
use crate::scan::{DetectionsOption, ScanOptions};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    scan: ScanOptions,
    /// The quoted texts to ground. Each text is answered independently
    #[arg(value_name = "TEXT", required_unless_present = "commands")]
    texts: Vec<String>,
    /// A file of additional texts, one per line
    #[arg(long, value_name = "FILE")]
    commands: Option<PathBuf>,
    /// The robot's pose in metres and radians, which resolves "on your left", "the nearest" and the storey
    #[arg(long, value_name = "X,Y[,Z],YAW", value_parser = parse_robot_pose, allow_hyphen_values = true)]
    robot: Option<RobotArgument>,
    /// The minimum distance from a goal to any obstacle
    #[arg(long, value_name = "METRES", default_value_t = Parameters::default().robot_radius)]
    #[arg(value_parser = |text: &str| parse_parameter(text, |parameters, value| parameters.robot_radius = value))]
    robot_radius: f64,
    #[command(flatten)]
    detections: DetectionsOption,
    #[command(flatten)]
    html: HtmlOption,
}

#[derive(Clone, Copy)]
struct RobotArgument {
    position: [f64; 2],
    /// `None` selects the floor height at `position`.
    z: Option<f64>,
    yaw: f64,
}

pub fn run(arguments: Arguments, common: &Common) -> Result<()> {
    let Arguments { scan, mut texts, commands, robot, robot_radius, detections, html } = arguments;
    if let Some(path) = &commands {
        texts.extend(read_commands(path)?);
    }
    let page = html.open_page(&scan.path, commands.iter().chain(&detections.path))?;
    let (points, map) = scan.build_map(common, &Parameters { robot_radius, ..scan.get_parameters() }, &detections)?;
    let robot = robot.map(|RobotArgument { position: [x, y], z, yaw }| RobotPose {
        position: [x, y, z.unwrap_or_else(|| map.get_floor_height([x, y]))],
        yaw,
    });
    let mut list = AnswerList::new(common.json, page.is_some());
    texts.iter().try_for_each(|text| list.add(map.ground(text, robot)))?;
    page.map_or(Ok(()), |page| page.write(&points, &map, list.get_answers()))
}

fn parse_robot_pose(text: &str) -> Result<RobotArgument> {
    let numbers: Result<Vec<f64>, _> = text.split(',').map(|number| number.trim().parse()).collect();
    match numbers.as_deref() {
        Ok(&[x, y, yaw]) if (x + y + yaw).is_finite() => Ok(RobotArgument { position: [x, y], z: None, yaw }),
        Ok(&[x, y, z, yaw]) if (x + y + z + yaw).is_finite() => Ok(RobotArgument { position: [x, y], z: Some(z), yaw }),
        _ => bail!("expected finite numbers X,Y,YAW or X,Y,Z,YAW, such as 1.5,-2,0.8"),
    }
}
