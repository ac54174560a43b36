//! A fake model that clusters points and classifies each cluster by its height. It needs a gravity-aligned room.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use groundcap_engine::{Map, MapError, Mapper, Parameters, ScanDiagnostics};
use groundcap_scene::{
    Attributes, COLOURS, Cloud, Detection, Grounder, ListedObject, OrientedBox, Profile, Scan, Thresholds,
};

pub const HEIGHTS: [(&str, f64); 4] = [("sofa", 0.45), ("table", 0.7), ("chair", 0.95), ("wardrobe", 1.8)];

pub type ScoreFn = fn(&Detection) -> f32;

/// Shared state through which a test observes and controls the model that the engine owns.
#[derive(Default)]
pub struct Probe {
    pub encoded_points: AtomicUsize,
    pub described: AtomicUsize,
    /// The maximum length of the lists passed to `ground_list`.
    pub max_list_length: AtomicUsize,
    /// A test locks this to block the model.
    pub encoding: Mutex<()>,
    pub grounding: Mutex<()>,
    /// Overrides the score of every object, for any text.
    pub score_override: Mutex<Option<ScoreFn>>,
    /// Every sofa is also detected as a table.
    pub duplicates_sofas: AtomicBool,
}

pub struct FakeGrounder {
    profile: Profile,
    pub probe: Arc<Probe>,
}

impl Default for FakeGrounder {
    fn default() -> Self {
        let profile = Profile {
            name: "fake".into(),
            device: "cpu".into(),
            voxel_size: 0.05,
            classes: HEIGHTS.map(|(class, _)| class.into()).into(),
            thresholds: Thresholds { present: 0.4, rival: 0.7, confident: Some(0.7) },
            max_list_length: None,
        };
        Self { profile, probe: Arc::default() }
    }
}

impl FakeGrounder {
    pub fn with_list_interface() -> Self {
        let mut model = Self::default();
        model.profile.max_list_length = Some(512);
        model
    }

    pub fn uncalibrated() -> Self {
        let mut model = Self::default();
        model.profile.thresholds.confident = None;
        model
    }
}

pub fn make_mapper() -> (Mapper<FakeGrounder>, Arc<Probe>) {
    let model = FakeGrounder::default();
    let probe = model.probe.clone();
    (Mapper::new(Arc::new(model), &Parameters::default()), probe)
}

pub fn build_map(scan: &Scan) -> Result<Arc<Map<FakeGrounder>>, MapError> {
    make_mapper().0.build_scan(scan)
}

pub fn diagnose_scan(scan: &Scan) -> Result<ScanDiagnostics, MapError> {
    ScanDiagnostics::new(scan, &Parameters::default())
}

impl Grounder for FakeGrounder {
    type Scene = Vec<Detection>;
    type Error = std::io::Error;

    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn encode(&self, cloud: &Cloud) -> Result<Self::Scene, Self::Error> {
        self.probe.encoded_points.fetch_add(cloud.len(), Ordering::SeqCst);
        drop(self.probe.encoding.lock());
        let mut cells = BTreeMap::<[i32; 2], Vec<[f32; 3]>>::new();
        for &point in cloud.positions.iter().filter(|point| point[2] > 0.15) {
            cells.entry([point[0], point[1]].map(|value| (value / 0.1).floor() as i32)).or_default().push(point);
        }
        let around = |[x, y]: [i32; 2]| (0..9).map(move |at| [x + at / 3 - 1, y + at % 3 - 1]);
        let walls = cells.iter().filter(|(_, points)| points.iter().any(|point| point[2] > 2.0));
        let walls: Vec<_> = walls.flat_map(|(&cell, _)| around(cell)).collect();
        walls.iter().for_each(|cell| drop(cells.remove(cell)));

        let mut objects = Vec::new();
        while let Some((&first, _)) = cells.first_key_value() {
            let (mut open, mut points) = (vec![first], Vec::new());
            while let Some(cell) = open.pop() {
                if let Some(more) = cells.remove(&cell) {
                    points.extend(more);
                    open.extend(around(cell));
                }
            }
            let ends = |axis: usize, pick| f64::from(points.iter().map(|point| point[axis]).reduce(pick).unwrap());
            let low = [ends(0, f32::min as fn(f32, f32) -> f32), ends(1, f32::min), 0.0];
            let high = [0, 1, 2].map(|axis| ends(axis, f32::max));
            let center = [0, 1, 2].map(|axis| low[axis].midpoint(high[axis]));
            let bounds = OrientedBox::axis_aligned(center, [0, 1, 2].map(|axis| high[axis] - low[axis]));
            let class = HEIGHTS.iter().find(|(_, height)| (height - high[2]).abs() < 0.09);
            let query = objects.len();
            objects.extend(class.map(|(class, _)| Detection {
                bounds,
                label: class.to_string(),
                score: 0.9,
                query,
                ..Default::default()
            }));
        }
        if self.probe.duplicates_sofas.load(Ordering::SeqCst) {
            let sofas = Vec::from_iter(objects.iter().filter(|object| object.label == "sofa").cloned());
            for sofa in sofas {
                let size = [0.7 * sofa.bounds.size[0], 0.7 * sofa.bounds.size[1], sofa.bounds.size[2]];
                let bounds = OrientedBox { size, ..sofa.bounds };
                objects.push(Detection {
                    bounds,
                    label: "table".into(),
                    score: 0.5,
                    query: objects.len(),
                    ..Default::default()
                });
            }
        }
        Ok(objects)
    }

    /// Parses "the A" and "the A by the B".
    fn ground(&self, scenes: &[&Self::Scene], text: &str) -> Result<Vec<Vec<Detection>>, Self::Error> {
        drop(self.probe.grounding.lock());
        assert!(!text.contains("panicking"), "a bug in the model");
        let mut classes = text.split(' ').filter(|word| self.profile.classes.iter().any(|class| class == word));
        let (target, anchor) = (classes.next(), classes.next());
        let score_override = *self.probe.score_override.lock().unwrap();
        let rank = |scene: &&Self::Scene| {
            let is_by = |object: &Detection, class: &str| {
                let [x, y, _] = object.bounds.center;
                scene.iter().any(|other| other.label == class && other.bounds.compute_xy_distance([x, y]) < 1.0)
            };
            let fits = |it: &Detection| target == Some(&it.label) && anchor.is_none_or(|class| is_by(it, class));
            let score = |object: &Detection| {
                let score = score_override.map_or(if fits(object) { 0.9 } else { 0.05 }, |get_score| get_score(object));
                Detection { score, ..object.clone() }
            };
            let mut ranked: Vec<Detection> = scene.iter().map(score).collect();
            ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
            ranked
        };
        Ok(scenes.iter().map(rank).collect())
    }

    /// Reports the colour red for each of `boxes`.
    fn measure_boxes(&self, _: &Self::Scene, boxes: &[OrientedBox]) -> Result<Vec<Attributes>, Self::Error> {
        let colours = Some(COLOURS.map(|colour| f32::from(colour == "red")));
        Ok(vec![Attributes { colours, ..Attributes::default() }; boxes.len()])
    }

    /// Parses "the A" and "the A by the B", where a noun is the last word of a label.
    fn ground_list(&self, objects: &[ListedObject], text: &str) -> Result<Vec<f32>, Self::Error> {
        self.probe.max_list_length.fetch_max(objects.len(), Ordering::SeqCst);
        let matches_noun = |object: &ListedObject, noun: &str| object.label.rsplit(' ').next() == Some(noun);
        let mut nouns = text.split(' ').filter(|word| objects.iter().any(|object| matches_noun(object, word)));
        let (target, anchor) = (nouns.next(), nouns.next());
        let is_by = |object: &ListedObject, noun: &str| {
            let [x, y, _] = object.bounds.center;
            objects.iter().any(|other| matches_noun(other, noun) && other.bounds.compute_xy_distance([x, y]) < 1.0)
        };
        let fits = |object| {
            target.is_some_and(|noun| matches_noun(object, noun)) && anchor.is_none_or(|noun| is_by(object, noun))
        };
        Ok(objects.iter().map(|object| if fits(object) { 0.9 } else { 0.05 }).collect())
    }

    fn describe_list(&self, objects: &[ListedObject], subjects: &[usize]) -> Result<Vec<String>, Self::Error> {
        Ok(subjects.iter().map(|&index| format!("a {}", objects[index].label)).collect())
    }

    fn list_objects(&self, scene: &Self::Scene) -> Result<Vec<Detection>, Self::Error> {
        Ok(scene.clone())
    }

    fn describe(&self, _: &Self::Scene, objects: &[Detection]) -> Result<Vec<String>, Self::Error> {
        self.probe.described.fetch_add(objects.len(), Ordering::SeqCst);
        Ok(objects
            .iter()
            .map(|it| format!("this is a {} . it is {:.1} metres wide", it.label, it.bounds.size[0]))
            .collect())
    }
}
