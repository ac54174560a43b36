//! Computes object-map metrics on labelled real scans.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result};
use groundcap_engine::{Engine, Host, Object, Output, Parameters, Status};
use groundcap_model::AnyModel;
use groundcap_scene::messages::{Header, PointCloud2, PoseStamped, Time};
use groundcap_scene::{Cloud, Grounder, Scan};
use groundcap_train::data::dataset::LabelledScan;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

use crate::{Context, Tally, to_detections};

const FAULT_PROBABILITY: f64 = 0.2;
/// The standard deviation in metres of the Gaussian noise, and the fraction of dropped points, in the noisy copy.
const NOISE_DEVIATION: f32 = 0.01;
const DROP_PROBABILITY: f64 = 0.1;
const NAME_COUNT: usize = 5;

pub fn measure_detections(context: &Context, scans: &[LabelledScan]) -> Result<()> {
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    let (mut tallies, mut open_vocabulary) = (<[Tally; 3]>::default(), Tally::default());
    for scan in scans {
        let boxes = to_detections(&scan.labels.objects);
        let maps = context.build_maps(&scan.load_scan()?, [&boxes, &corrupt_boxes(&boxes, &mut rng)])?;
        for command in &scan.labels.commands {
            let Some(target) = command.target.and_then(|id| scan.labels.find_object(id)) else { continue };
            for (index, (map, tally)) in maps.iter().zip(&mut tallies).enumerate() {
                let answer = map.ground(&command.text, None);
                let is_right = answer.candidates.first().is_some_and(|best| target.is_matched_by(&best.bounds()));
                if index != 1 {
                    tally.add(is_right);
                    continue;
                }
                context.record_result(
                    tally,
                    is_right,
                    format_args!("{:?} ({}): {}", command.text, target.class, answer.reply),
                );
                if !context.model.profile().classes.contains(&target.class) {
                    open_vocabulary.add(is_right);
                }
            }
        }
    }
    let [own, exact, faulty] = tallies;
    println!("commands without detections: {own}\ncommands with true boxes: {exact}");
    println!("  of those, targets outside the classes: {open_vocabulary}\ncommands with faulty boxes: {faulty}");
    Ok(())
}

/// Drops each box, translates it by 0.3 to 1 m or assigns it another box's label, with a total probability of
/// `FAULT_PROBABILITY`.
fn corrupt_boxes(boxes: &[Object], rng: &mut Pcg64Mcg) -> Vec<Object> {
    let corrupt_box = |original: &Object| {
        let mut object = original.clone();
        match rng.random_bool(FAULT_PROBABILITY).then(|| rng.random_range(0..3)) {
            Some(0) => return None,
            Some(1) => {
                let ((sin, cos), shift) =
                    (rng.random_range(0.0..std::f64::consts::TAU).sin_cos(), rng.random_range(0.3..1.0));
                object.center = [object.center[0] + shift * cos, object.center[1] + shift * sin, object.center[2]];
            }
            Some(_) => {
                let others: Vec<&Object> = boxes.iter().filter(|other| other.label != object.label).collect();
                object.label.clone_from(&others.get(rng.random_range(0..others.len().max(1)))?.label);
            }
            None => {}
        }
        Some(object)
    };
    boxes.iter().filter_map(corrupt_box).collect()
}

/// Keeps `map_file` in memory.
#[derive(Clone, Default)]
struct MemoryHost(Arc<Mutex<Vec<u8>>>);

impl Host for MemoryHost {
    fn elapsed(&self) -> Duration {
        Duration::ZERO
    }

    fn stamp(&self) -> Time {
        Time::default()
    }

    fn publish(&self, _: Output) {}

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        self.0.lock().map(|content| content.clone()).map_err(|_| io::ErrorKind::Other.into())
    }

    fn write_file(&self, _: &Path, content: &[u8]) -> io::Result<()> {
        self.0.lock().map(|mut file| *file = content.into()).map_err(|_| io::ErrorKind::Other.into())
    }
}

pub fn measure_restart(load_model: &dyn Fn() -> Result<AnyModel>, scans: &[LabelledScan]) -> Result<()> {
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    let [mut listed, mut redetected, mut names] = <[Tally; 3]>::default();
    for scan in scans {
        let host = MemoryHost::default();
        let start_engine = |scan: &Scan| -> Result<_> {
            let engine = Engine::new(
                load_model()?,
                Parameters { map_file: "map".into(), ..Parameters::default() },
                host.clone(),
            )?;
            engine.push_cloud(
                "cloud",
                PointCloud2::from_scan(Header { frame_id: "map".into(), ..Header::default() }, scan),
            );
            engine.run_until_idle();
            Ok((engine.objects().context("the scan produced no map")?.objects, engine))
        };
        let cloud = scan.load_scan()?.into_cloud();
        let (before, engine) = start_engine(&cloud.clone().into())?;
        let named: Vec<_> = before.iter().step_by(before.len().div_ceil(NAME_COUNT).max(1)).collect();
        for object in &named {
            engine.set_name(&format!("station {}", object.id), "object", object.id, &PoseStamped::default())?;
        }
        let (after, engine) = start_engine(&add_noise(&cloud, &mut rng).into())?;
        let map = engine.map().context("the noisy copy produced no map")?;
        for old in &before {
            let is_same_box = |new: &Object| new.bounds().compute_hull_iou(&old.bounds()) > 0.25;
            let keeps_id = map.iter_detections().any(|new| new.id == old.id && is_same_box(new));
            listed.add(keeps_id);
            if after.iter().any(is_same_box) {
                redetected.add(keeps_id);
            }
        }
        for object in named {
            let answer = map.ground(&format!("find station {}", object.id), None);
            names.add(answer.status == Status::Found && answer.candidates[0].id == object.id);
        }
    }
    println!(
        "ids kept after a restart: {listed}\n  of the objects that are listed again: {redetected}\nnames kept: {names}"
    );
    Ok(())
}

fn add_noise(cloud: &Cloud, rng: &mut Pcg64Mcg) -> Cloud {
    let indices: Vec<usize> = (0..cloud.len()).filter(|_| !rng.random_bool(DROP_PROBABILITY)).collect();
    let shift_point = |&index: &usize| {
        cloud.positions[index].map(|value| value + NOISE_DEVIATION * rng.sample::<f32, _>(StandardNormal))
    };
    Cloud {
        positions: indices.iter().map(shift_point).collect(),
        colours: cloud.colours.as_ref().map(|colours| indices.iter().map(|&index| colours[index]).collect()),
    }
}
