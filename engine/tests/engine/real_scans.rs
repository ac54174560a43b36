//! Alignment, plausibility and goals on real scans, with their labels in place of a model.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use groundcap_engine::{MapError, Mapper, Parameters};
use groundcap_formats::{read_labels, read_scan};
use groundcap_scene::{Cloud, Detection, Grounder, OrientedBox, Profile, Scan};
use nalgebra::{Isometry3, Point3, Vector3};

use crate::fake_grounder::{FakeGrounder, diagnose_scan};
use crate::rooms::{Change, assert_goal_is_safe};

fn list_scans() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let directory = root.join(std::env::var_os("GROUNDCAP_SHARED").unwrap_or("../shared".into())).join("data/scans");
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<PathBuf> =
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "ply")).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

fn transform_scan(scan: &Scan, change: impl Fn([f64; 3]) -> [f64; 3]) -> Scan {
    Scan::from_doubles(&scan.positions().map(change).collect::<Vec<_>>(), scan.cloud.colours.clone())
}

#[test]
#[ignore = "needs the shared scans"]
fn floors_and_walls_are_detected_in_rotated_5_cm_maps() {
    for path in list_scans() {
        let scan = read_scan(&path).unwrap();
        let plain = diagnose_scan(&scan).unwrap();
        assert!(
            plain.tile_count == 1 && plain.get_main_floor().unwrap().abs() < 0.05 && plain.warnings.is_empty(),
            "{path:?} {plain:?}"
        );
        for yaw in [0.2, 0.7, -2.0, 2.8] {
            let pose = Isometry3::new(Vector3::new(31.0, -17.0, yaw), Vector3::z() * yaw);
            let turned =
                transform_scan(&scan, |point| (pose * Point3::from(point)).into()).into_cloud().voxel_downsample(0.05);
            let report = diagnose_scan(&turned.into()).unwrap();
            let error = (4.0 * (report.wall_yaw - plain.wall_yaw - yaw)).cos().acos().to_degrees() / 4.0;
            assert!(
                report.tile_count == 1 && (report.get_main_floor().unwrap() - yaw).abs() < 0.06,
                "{path:?} {report:?}"
            );
            assert!(error < 4.0, "{path:?} is {error} degrees off");
        }
    }
}

#[test]
#[ignore = "needs the shared scans"]
fn wrong_up_axis_is_detected_in_most_scans() {
    let turns: [(_, Change); 4] = [
        ("y", |[x, y, z]| [x, z, -y]),
        ("y", |[x, y, z]| [y, z, x]),
        ("-y", |[x, y, z]| [x, -z, y]),
        ("-z", |[x, y, z]| [x, -y, -z]),
    ];
    let count_named = |path: &PathBuf| {
        let scan = read_scan(path).unwrap();
        turns
            .iter()
            .filter(|(up, turn)| diagnose_scan(&transform_scan(&scan, turn)) == Err(MapError::UpAxis(up)))
            .count()
    };
    let (named, all) = (list_scans().iter().map(count_named).sum::<usize>(), turns.len() * list_scans().len());
    assert!(10 * named >= 9 * all, "{named} of {all}");
}

/// Answers any text with the label at `target_index`, and labels every object as a table.
struct Labelled {
    boxes: Vec<OrientedBox>,
    target_index: AtomicUsize,
    profile: Profile,
    /// The centroid of the scan.
    mean: Vector3<f64>,
}

fn compute_mean(cloud: &Cloud) -> Vector3<f64> {
    cloud.positions.iter().map(|&point| Vector3::from(point).cast::<f64>()).sum::<Vector3<f64>>() / cloud.len() as f64
}

impl Grounder for Labelled {
    type Scene = Vec<Detection>;
    type Error = std::convert::Infallible;

    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn encode(&self, cloud: &Cloud) -> Result<Self::Scene, Self::Error> {
        let shift = compute_mean(cloud) - self.mean;
        let detection = |(query, bounds): (usize, &OrientedBox)| {
            let bounds = OrientedBox { center: (Vector3::from(bounds.center) + shift).into(), ..*bounds };
            Detection { bounds, label: "table".into(), score: 0.9, query, ..Default::default() }
        };
        Ok(self.boxes.iter().enumerate().map(detection).collect())
    }

    fn ground(&self, scenes: &[&Self::Scene], _: &str) -> Result<Vec<Vec<Detection>>, Self::Error> {
        Ok(vec![vec![scenes[0][self.target_index.load(SeqCst)].clone()]])
    }

    fn list_objects(&self, scene: &Self::Scene) -> Result<Vec<Detection>, Self::Error> {
        Ok(scene.clone())
    }

    fn describe(&self, _: &Self::Scene, objects: &[Detection]) -> Result<Vec<String>, Self::Error> {
        Ok(objects.iter().map(|object| object.label.clone()).collect())
    }
}

#[test]
#[ignore = "needs the shared scans"]
fn most_labelled_objects_get_a_goal_and_none_lies_in_an_obstacle() {
    let (mut goals, mut objects) = (0, 0);
    for path in list_scans() {
        let (scan, labels) = (read_scan(&path).unwrap(), read_labels(path.with_extension("json")).unwrap());
        let boxes = labels.objects.iter().map(|object| object.bounds).collect();
        let model = Labelled {
            boxes,
            target_index: 0.into(),
            profile: FakeGrounder::default().profile().clone(),
            mean: compute_mean(&scan.cloud.voxel_downsample(0.05)),
        };
        let model = Arc::new(model);
        let map = Mapper::new(model.clone(), &Parameters::default()).build_scan(&scan).unwrap();
        for index in 0..labels.objects.len() {
            model.target_index.store(index, SeqCst);
            let answer = map.ground("go to the table", None);
            objects += 1;
            if answer.has_goal {
                goals += 1;
                assert_goal_is_safe(&answer.goal, &answer.candidates[0], &scan);
            }
        }
    }
    println!("{goals} of {objects} objects have a goal");
    assert!(10 * goals >= 9 * objects);
}
