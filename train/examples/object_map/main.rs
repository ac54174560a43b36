//! Object-map metrics: `cargo run --release --example object_map -- --data DIR... [--model DIR] [MEASURE...]`.

mod generated;
mod real;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use groundcap_engine::{Map, Mapper, Object, Parameters};
use groundcap_model::{AnyModel, Settings};
use groundcap_scene::labels::LabelledObject;
use groundcap_scene::{OrientedBox, Scan};
use groundcap_train::data::dataset;

#[derive(Parser)]
struct Arguments {
    /// [default: all]
    measures: Vec<Measure>,
    /// A model directory [default: the shipped starter]
    #[arg(long)]
    model: Option<PathBuf>,
    /// A directory of labelled scans, for `detections` and `restart`
    #[arg(long)]
    data: Vec<PathBuf>,
    /// The number of generated homes, for `homes`
    #[arg(long, default_value = "50")]
    home_count: u64,
    /// Print each incorrect answer
    #[arg(long)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    /// Command accuracy on real scans, with their labelled boxes as detections
    Detections,
    /// Persistence of ids and names after a restart on a noisy copy of each real scan
    Restart,
    /// Accuracy of "closest" and "farthest" in halls of 10 to 40 m
    Halls,
    /// Accuracy of motion commands to rooms, and of questions, in generated homes
    Homes,
    /// Command latency in maps of 1 room and of 120 rooms
    Latency,
}

/// The correct and total answer counts of one metric.
#[derive(Default)]
struct Tally {
    right_count: usize,
    total_count: usize,
}

struct Context {
    model: Arc<AnyModel>,
    is_verbose: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let load_model = || groundcap_starter::load_model(arguments.model.as_deref(), &Settings::default());
    let context = Context { model: Arc::new(load_model()?), is_verbose: arguments.verbose };
    let scans = arguments.data.iter().map(|directory| dataset::open(directory)).collect::<Result<Vec<_>, _>>()?;
    let scans: Vec<_> = scans.into_iter().flatten().collect();
    for measure in Measure::value_variants() {
        match measure {
            _ if !arguments.measures.is_empty() && !arguments.measures.contains(measure) => {}
            Measure::Detections => real::measure_detections(&context, &scans)?,
            Measure::Restart => real::measure_restart(&|| Ok(load_model()?), &scans)?,
            Measure::Halls => generated::measure_halls(&context)?,
            Measure::Homes => generated::measure_homes(&context, arguments.home_count)?,
            Measure::Latency => generated::measure_latency(&context)?,
        }
    }
    Ok(())
}

impl Context {
    /// Returns the map of `scan` without detections, and then with each list of them.
    fn build_maps<const N: usize>(&self, scan: &Scan, detections: [&[Object]; N]) -> Result<Vec<Arc<Map<AnyModel>>>> {
        let mut mapper = Mapper::new(self.model.clone(), &Parameters::default());
        let mut maps = vec![mapper.build_scan(scan)?];
        for detections in detections {
            let mut mapper = mapper.clone();
            mapper.add_detections(detections)?;
            maps.extend(mapper.refresh_objects());
        }
        Ok(maps)
    }

    fn record_result(&self, tally: &mut Tally, is_right: bool, details: std::fmt::Arguments) {
        tally.add(is_right);
        if self.is_verbose && !is_right {
            println!("  wrong: {details}");
        }
    }
}

impl Tally {
    fn add(&mut self, is_right: bool) {
        self.right_count += usize::from(is_right);
        self.total_count += 1;
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let percentage = 100.0 * self.right_count as f64 / self.total_count.max(1) as f64;
        write!(formatter, "{} of {} ({percentage:.1}%)", self.right_count, self.total_count)
    }
}

fn to_detections(objects: &[LabelledObject]) -> Vec<Object> {
    let convert_object = |object: &LabelledObject| {
        let OrientedBox { center, size, yaw } = object.bounds;
        Object { label: object.class.clone(), score: 1.0, center, size, yaw, ..Object::default() }
    };
    objects.iter().map(convert_object).collect()
}
