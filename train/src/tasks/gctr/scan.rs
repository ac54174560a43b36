//! A sampled and augmented scan, and the training samples that texts define on it.

use std::ops::Range;
use std::sync::Arc;

use groundcap_model::gctr::config::{BackboneConfig, QueryConfig};
use groundcap_model::gctr::key_points::ClassPrompt;
use groundcap_model::text::{TextEncoder, WORD_SLOTS, WordMaps};
use groundcap_model::{Config, Input};
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::targets::Superpoints;
use super::{Sample, Target};
use crate::data::augment::Augmentation;
use crate::data::store::{CLASSES, Object, SampledPoints, Sentence, Store};
use crate::{Error, Result};

const MAX_TARGETS: usize = 132;
/// The maximum number of present classes in a random prompt, and also the maximum number of absent classes.
const PROMPT_CLASSES: usize = 10;

pub(super) struct TrainingScan<'a> {
    pub input: Input,
    objects: &'a [Object],
    pub layout: Layout,
    superpoints: Option<Arc<Superpoints>>,
    max_targets: usize,
}

/// The ground-truth boxes and instance labels of a scan.
pub(super) struct Layout {
    /// The box of each object, if any of its points were sampled.
    boxes: Vec<Option<[f32; 6]>>,
    /// False for walls, floors and ceilings.
    is_thing: Vec<bool>,
    object_of_point: Vec<u16>,
}

impl Layout {
    /// Returns the box of the object that an input point belongs to, unless that is a wall, floor or ceiling.
    pub fn get_point_box(&self, point: usize) -> Option<&[f32; 6]> {
        let object = usize::from(self.object_of_point[point]);
        self.boxes.get(object)?.as_ref().filter(|_| self.is_thing[object])
    }
}

/// The token ids of a text, with its targets.
pub(super) struct Text {
    pub ids: Vec<u32>,
    pub sample: Sample,
    /// The object index of each target.
    pub objects: Vec<usize>,
}

pub(super) enum View {
    /// Randomly augmented, with the bounding boxes of the sampled points.
    Augmented { augmentation: Augmentation, is_view_dependent: bool },
    /// Not augmented, with the bounding boxes of the whole mesh.
    Plain,
}

impl<'a> TrainingScan<'a> {
    pub fn sample(store: &'a Store, scan: usize, config: &Config, view: View, rng: &mut impl Rng) -> Result<Self> {
        let (points, objects) = (store.load_points(scan)?, &store.scans()[scan].objects[..]);
        let no_count = || Error::Recipe("a task of type \"gctr\" requires model.backbone.points".into());
        let mut sampled = points.sample(config.backbone.points.ok_or_else(no_count)?, rng);
        let (boxes, augmentation) = match view {
            View::Augmented { augmentation, is_view_dependent } => {
                augmentation.augment_cloud(&mut sampled.cloud, is_view_dependent, rng);
                (sampled.compute_boxes(objects.len()), augmentation)
            }
            View::Plain => (objects.iter().map(|object| Some(object.bounds)).collect(), Augmentation::default()),
        };
        let (masks, queries) = match config.queries {
            QueryConfig::KeyPoints(key_points) => (key_points.masks, key_points.queries),
            QueryConfig::Detected(_) => (false, MAX_TARGETS),
        };
        Ok(Self {
            input: Input::new(&sampled.cloud, &BackboneConfig { points: None, ..config.backbone.clone() })?,
            objects,
            superpoints: masks.then(|| Arc::new(compute_superpoints(&sampled))),
            layout: Layout {
                boxes: boxes.iter().map(|bounds| Some(augmentation.augment_box(bounds.as_ref()?, rng))).collect(),
                is_thing: objects.iter().map(|object| object.class.is_some()).collect(),
                object_of_point: sampled.objects,
            },
            max_targets: queries.min(MAX_TARGETS),
        })
    }

    pub fn build_referring_text(&self, sentence: &Sentence, encoder: &TextEncoder) -> Result<Text> {
        let parsed = sentence.parse();
        let tokens = encoder.tokenize(&parsed.text)?;
        let maps = parsed.compute_word_maps(&tokens)?;
        Ok(self.build_text(tokens.ids, sentence.object.map(|object| (object, maps))))
    }

    /// Builds the prompt of the 18 classes. If the objects exceed the target limit, `preferred` objects take priority.
    pub fn build_fixed_prompt(&self, encoder: &TextEncoder, preferred: impl Fn(usize) -> bool) -> Result<Text> {
        let prompt = ClassPrompt::new(&CLASSES.map(String::from), encoder)?;
        let classes = self.objects.iter().enumerate().filter_map(|(index, object)| Some((index, object.class?)));
        let mut classes: Vec<_> = classes.collect();
        classes.sort_by_key(|&(object, _)| !preferred(object));
        Ok(self.build_text(
            prompt.ids,
            classes.into_iter().map(|(object, class)| (object, make_class_name_maps(&prompt.positions[class]))),
        ))
    }

    /// Builds a prompt of this scan's fine-grained categories, shuffled with others of `categories`.
    pub fn build_random_prompt(
        &self,
        categories: &[String],
        encoder: &TextEncoder,
        rng: &mut impl Rng,
    ) -> Result<Text> {
        let things = || self.objects.iter().enumerate().filter(|(_, object)| object.class.is_some());
        let is_present = |category: &&String| things().any(|(_, object)| object.category == **category);
        let (present, absent): (Vec<_>, Vec<_>) = categories.iter().partition(is_present);
        let chosen = [&present, &absent].map(|names| names.sample(rng, PROMPT_CLASSES));
        let mut names: Vec<String> = chosen.into_iter().flatten().map(|&name| name.clone()).collect();
        names.shuffle(rng);
        let prompt = ClassPrompt::new(&names, encoder)?;
        let named = things().filter_map(|(index, object)| {
            Some((
                index,
                make_class_name_maps(&prompt.positions[names.iter().position(|name| *name == object.category)?]),
            ))
        });
        Ok(self.build_text(prompt.ids.clone(), named))
    }

    fn build_text(&self, ids: Vec<u32>, expected: impl IntoIterator<Item = (usize, WordMaps)>) -> Text {
        let visible = expected.into_iter().filter_map(|(object, maps)| {
            Some((object, Target { bounds: self.layout.boxes[object]?, maps, caption: Vec::new() }))
        });
        let (objects, targets): (Vec<_>, _) = visible.take(self.max_targets).unzip();
        let mut target_of_object = vec![None; self.objects.len()];
        objects.iter().enumerate().for_each(|(target, &object)| target_of_object[object] = Some(target));
        let target_of = |&object: &u16| target_of_object.get(usize::from(object)).copied().flatten();
        let target_of_point = self.layout.object_of_point.iter().map(target_of).collect();
        let sample = Sample { targets, target_of_point, tokens: ids.len(), superpoints: self.superpoints.clone() };
        Text { ids, sample, objects }
    }
}

/// Returns the token maps of an object whose class name occupies `tokens` of a prompt.
fn make_class_name_maps(tokens: &Range<usize>) -> WordMaps {
    let mut maps = [(); 5].map(|()| vec![0.0; WORD_SLOTS]);
    maps[0].iter_mut().take(tokens.end).skip(tokens.start).for_each(|weight| *weight = 1.0 / tokens.len() as f32);
    maps.into()
}

/// Returns the segments that have a sampled point, renumbered from 0.
fn compute_superpoints(sampled: &SampledPoints) -> Superpoints {
    let mut numbers = vec![None; sampled.segments.iter().max().map_or(0, |&last| last as usize + 1)];
    let mut sums: Vec<([f32; 3], f32)> = Vec::new();
    let of_point = sampled.segments.iter().zip(&sampled.cloud.positions).map(|(&segment, position)| {
        let number = *numbers[segment as usize].get_or_insert(sums.len());
        sums.resize(sums.len().max(number + 1), Default::default());
        let (sum, count) = sums[number];
        sums[number] = ([0, 1, 2].map(|axis| sum[axis] + position[axis]), count + 1.0);
        number as u32
    });
    let of_point = of_point.collect();
    Superpoints { centroids: sums.into_iter().map(|(sum, count)| sum.map(|along| along / count)).collect(), of_point }
}
