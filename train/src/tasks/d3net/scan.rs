//! A stored scan as D3Net's input, with its ground truth.

use groundcap_kernels::points::NONE;
use groundcap_model::d3net::config::Normals;
use groundcap_model::d3net::{BACKGROUND_LABELS, Config, Extras, Scan};
use groundcap_scene::OrientedBox;
use rand::Rng;

use super::{D3netTaskConfig, GroundTruth, warp};
use crate::Result;
use crate::data::store::{DataError, OTHERS, Object, Points, SampledPoints, Store};

/// The NYU40 ids of wall and floor, and of "otherfurniture", the only "others" category in ScanNet's benchmark.
const NYU40_BACKGROUND: [u8; BACKGROUND_LABELS] = [1, 2];
const NYU40_OTHER_FURNITURE: u8 = 39;

pub(crate) struct TrainingScan<'a> {
    pub scan: Scan,
    pub objects: &'a [Object],
    /// The box of each object that has points and is not a wall, floor or ceiling.
    pub boxes: Vec<Option<OrientedBox>>,
    object_of_point: Vec<u16>,
}

impl<'a> TrainingScan<'a> {
    /// Loads a scan without augmentation.
    pub fn load(store: &'a Store, scan: usize, config: &Config) -> Result<Self> {
        let points = store.load_points(scan)?;
        Self::new(store, scan, config, (&points, &Vec::from_iter(0..points.positions().len())), points.select_all())
    }

    /// Loads a scan with the task's random crop, augmentation and elastic distortion.
    pub(super) fn load_augmented(
        store: &'a Store,
        scan: usize,
        config: &Config,
        (task_config, is_view_dependent): (&D3netTaskConfig, bool),
        rng: &mut impl Rng,
    ) -> Result<Self> {
        let points = store.load_points(scan)?;
        let rows = warp::sample_crop(points.positions(), task_config.max_points.unwrap_or(usize::MAX), rng);
        let mut sampled = points.select(&rows);
        task_config.augment.augment_cloud(&mut sampled.cloud, is_view_dependent, rng);
        let mut room = Self::new(store, scan, config, (&points, &rows), sampled)?;
        if task_config.elastic {
            warp::apply_elastic_distortion(&mut room.scan.grid_coordinates, rng);
        }
        Ok(room)
    }

    fn new(
        store: &'a Store,
        scan: usize,
        config: &Config,
        (points, rows): (&Points, &[usize]),
        sampled: SampledPoints,
    ) -> Result<Self> {
        let (record, inputs) = (&store.scans()[scan], config.inputs);
        let lacks = |option: &str| DataError::Scan {
            scan: record.id.clone(),
            cause: format!("the model needs a store that was prepared with {option}"),
        };
        let mut extras = Extras::default();
        if inputs.normals == Normals::Mesh {
            let normals = points.normals().ok_or_else(|| lacks("--mesh-normals"))?;
            extras.mesh_normals = Some(rows.iter().map(|&row| normals[row]).collect());
        }
        if inputs.multiview > 0 {
            let option = || lacks(&format!("--multiview, with {} features for each point", inputs.multiview));
            extras.multiview = Some(points.gather_multiview(rows, inputs.multiview).ok_or_else(option)?);
        }
        let boxes = sampled.compute_boxes(record.objects.len()).into_iter().zip(&record.objects);
        Ok(Self {
            scan: Scan::new(&sampled.cloud, extras, config)?,
            objects: &record.objects,
            boxes: boxes.map(|(bounds, object)| object.class.and(bounds)).collect(),
            object_of_point: sampled.objects,
        })
    }

    /// Returns the point indices of each object that has a box, offset by `first`.
    pub fn list_object_points(&self, first: usize) -> Vec<Vec<u32>> {
        let mut members = vec![Vec::new(); self.objects.len()];
        for (point, &object) in (first as u32..).zip(&self.object_of_point) {
            members.get_mut(usize::from(object)).into_iter().for_each(|members| members.push(point));
        }
        members.into_iter().zip(&self.boxes).filter_map(|(members, bounds)| bounds.and(Some(members))).collect()
    }

    /// Appends the scan's labels and objects to `truth`.
    pub(super) fn append_ground_truth(&self, truth: &mut GroundTruth, config: &Config) {
        let is_dense = config.detector.fine_classes;
        let label = |object: &Object| match NYU40_BACKGROUND.iter().position(|&id| id == object.nyu40) {
            Some(label) => Some(label),
            None if object.class == Some(OTHERS) && object.nyu40 != NYU40_OTHER_FURNITURE && !is_dense => None,
            None => object.class.map(|_| BACKGROUND_LABELS + get_class_index(object, config)),
        };
        let (labels, unlabelled) = (Vec::from_iter(self.objects.iter().map(label)), if is_dense { 0 } else { NONE });
        truth.objects.extend(self.list_object_points(truth.labels.len()));
        let of_point = self.object_of_point.iter().map(|&object| labels.get(usize::from(object)).copied().flatten());
        truth.labels.extend(of_point.map(|label| label.map_or(unlabelled, |label| label as u32)));
    }
}

/// Returns the object's index in the model's classes.
pub(super) fn get_class_index(object: &Object, config: &Config) -> usize {
    let finer = || config.classes.iter().skip(OTHERS).position(|name| *name == object.category).map(|at| OTHERS + at);
    object.class.filter(|&class| class != OTHERS).or_else(finer).unwrap_or(OTHERS)
}
