//! One augmented room with its targets.

use std::path::Path;

use groundcap_engine::referring_phrase;
use groundcap_kernels::points::{Cells, grid_pool};
use groundcap_model::Input;
use groundcap_model::starter::{Bounds, Orientation, fix_articles};
use groundcap_scene::Cloud;
use groundcap_scene::labels::{LabelledCommand, LabelledObject, Labels};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, RngExt};

use super::BatchBuilder;
use super::augment::{jitter_colours, sample_room_transform, simulate_dense_sampling};
use super::distortion::distort_scan;
use crate::data::dataset::LabelledScan;
use crate::{Error, Result};

/// How far a point may lie outside its box, and below the floor, in metres.
const BOX_TOLERANCE: f64 = 0.02;
const FLOOR_TOLERANCE: f32 = 0.25;
/// The maximum radius of a round footprint, as a fraction of its longer side: 0.5 for a circle, 0.71 for a square.
const MAX_ROUND_RADIUS: f64 = 0.57;
/// The catch-all class. Its lower loss weight keeps unusual instances of other classes from being assigned to it.
const CATCH_ALL_CLASS: &str = "object";
const CATCH_ALL_WEIGHT: f32 = 0.5;

pub(super) struct Sample {
    pub input: Input,
    /// The room's objects, in random order.
    pub objects: Vec<Object>,
    /// As many sampled commands as the task requests, or empty if the room has no commands.
    commands: Vec<Command>,
    /// The points of the backbone's output level, each with the index of its object.
    pub output_points: Vec<([f32; 3], Option<usize>)>,
}

pub(super) struct Object {
    pub hull: Bounds,
    /// None if the room's labels are all axis-aligned.
    pub orientation: Option<Orientation>,
    pub class: usize,
    pub weight: f32,
    pub colour: Option<usize>,
    /// The padded word ids of one of the object's descriptions.
    pub caption: Option<Vec<u32>>,
}

pub(super) struct Command {
    pub token_ids: Vec<u32>,
    /// Indices into [`Sample::objects`].
    pub targets: Vec<usize>,
    pub anchors: Vec<usize>,
    pub class: Option<usize>,
}

impl Sample {
    pub fn from_scan(scan: &LabelledScan, builder: &BatchBuilder, rng: &mut impl Rng) -> Result<Self> {
        let cloud = scan.load_scan()?.into_cloud();
        check_alignment(scan, &cloud)?;
        Self::new(&cloud, &scan.labels, &scan.path.with_extension("json"), builder, rng)
    }

    /// `labels_path` names the room in errors.
    pub fn new(
        cloud: &Cloud,
        labels: &Labels,
        labels_path: &Path,
        builder: &BatchBuilder,
        rng: &mut impl Rng,
    ) -> Result<Self> {
        let BatchBuilder { config, task, vocabulary, .. } = *builder;
        // A cloud without colour may store one constant colour, as mappers do.
        let colours = cloud.colours.as_deref().filter(|colours| colours.iter().any(|colour| *colour != colours[0]));
        let colours = colours.filter(|_| !rng.random_bool(task.color_dropout));
        let (mut colour_names, mut excluded_words) = (builder.get_colour_names()?, &[][..]);
        if colours.is_none() {
            std::mem::swap(&mut colour_names, &mut excluded_words);
        }
        let commands = sample_commands(&labels.commands, task.commands, excluded_words, rng);
        let may_mirror = !commands.iter().any(|command| contains_any_word(&command.text, &["left", "right"]));
        let transform = sample_room_transform(&cloud.positions, may_mirror, rng);

        let mut labelled_objects: Vec<&LabelledObject> = labels.objects.iter().collect();
        labelled_objects.shuffle(rng);
        let is_oriented = labels.objects.iter().any(|label| label.bounds.yaw != 0.0);
        let build_object = |label: &&LabelledObject| {
            let class = config.classes.iter().position(|class| *class == label.class).ok_or_else(|| Error::Labels {
                path: labels_path.into(),
                problem: format!("the class {:?} is not one of the model's", label.class),
            })?;
            let (mut bounds, has_front) =
                (transform.transform_box(&label.bounds), groundcap_synth::has_front(&label.class));
            // The yaw of a round object is arbitrary, and would only inflate its hull.
            let has_axes = has_front || !is_round(label, cloud);
            if !has_axes {
                bounds.yaw = 0.0;
            }
            let encode_caption =
                |(description, captioner): (&String, groundcap_model::gctr::config::CaptionerConfig)| {
                    vocabulary.encode(&remove_words(description, excluded_words), captioner.steps)
                };
            Ok(Object {
                hull: bounds.into(),
                orientation: is_oriented
                    .then(|| if has_axes { Orientation::encode(&bounds, has_front) } else { Orientation::default() }),
                class,
                weight: if label.class == CATCH_ALL_CLASS { CATCH_ALL_WEIGHT } else { 1.0 },
                colour: colour_names.iter().position(|name| Some(name) == label.colour.as_ref()),
                caption: label.descriptions.choose(rng).zip(config.captioner).map(encode_caption),
            })
        };
        let objects = labelled_objects.iter().map(build_object).collect::<Result<_>>()?;
        let commands = commands.iter().map(|command| Command::new(command, &labelled_objects, builder));

        // `sources` has the index in `cloud` of a point that represents each voxel, and later each coarser cell.
        let (levels, positions) = (&config.backbone.levels, transform.transform_points(&cloud.positions));
        let cells = grid_pool(&positions, levels[0].cell);
        let mut sources = find_central_points(&positions, &cells);
        let mut voxels = Cloud { colours: colours.map(|it| average_colours(it, &cells)), positions: cells.centroids };
        simulate_dense_sampling(&mut voxels.positions, &positions, levels[0].cell, rng);
        voxels.colours.iter_mut().for_each(|colours| jitter_colours(colours, rng));
        let (voxels, kept_indices) = distort_scan(&voxels, task.distortion_strength, rng);
        sources = kept_indices.into_iter().map(|voxel| sources[voxel]).collect();
        let input = Input::new(&voxels, &config.backbone)?;
        let mut positions = input.positions.clone();
        if config.backbone.points.is_some() {
            let nearest = groundcap_kernels::points::query_nearest_neighbours(&voxels.positions, &positions, 1);
            sources = nearest.into_iter().map(|voxel| sources[voxel as usize]).collect();
        }
        for level in &levels[1..=config.backbone.output_level()] {
            let cells = grid_pool(&positions, level.cell);
            sources = find_central_points(&positions, &cells).into_iter().map(|point| sources[point]).collect();
            positions = cells.centroids;
        }
        let object_indices = sources.into_iter().map(|point| find_object(&labelled_objects, cloud, point));
        let output_points = positions.into_iter().zip(object_indices).collect();
        Ok(Self { input, objects, commands: commands.collect::<Result<_>>()?, output_points })
    }

    /// Returns the command in one of the room's text slots. Slot 0 holds the prompt.
    pub fn get_command(&self, slot: usize) -> Option<&Command> {
        self.commands.get(slot.checked_sub(1)?)
    }
}

impl Command {
    fn new(command: &LabelledCommand, objects: &[&LabelledObject], builder: &BatchBuilder) -> Result<Self> {
        let classes = &builder.config.classes;
        let find_index = |id: &u32| objects.iter().position(|object| object.id == *id);
        // Trains on the phrase that the engine would pass to the model.
        let phrase = referring_phrase(&command.text, classes);
        Ok(Self {
            token_ids: builder.text_encoder.tokenize(phrase.as_deref().unwrap_or(&command.text))?.ids,
            targets: command.target.iter().chain(&command.also).filter_map(find_index).collect(),
            anchors: command.anchors.iter().filter_map(find_index).collect(),
            class: classes.iter().position(|class| Some(class) == command.class.as_ref()),
        })
    }
}

/// Samples `count` commands without any of `excluded_words`, with replacement only if there are fewer than `count`.
fn sample_commands<'a>(
    commands: &'a [LabelledCommand],
    count: usize,
    excluded_words: &[String],
    rng: &mut impl Rng,
) -> Vec<&'a LabelledCommand> {
    let mut commands: Vec<_> = commands.iter().collect();
    commands.shuffle(rng);
    commands
        .into_iter()
        .filter(|command| !contains_any_word(&command.text, excluded_words))
        .cycle()
        .take(count)
        .collect()
}

fn contains_any_word(text: &str, words: &[impl AsRef<str>]) -> bool {
    let mut text_words = text.split(|letter: char| !letter.is_alphabetic());
    text_words.any(|text_word| words.iter().any(|word| word.as_ref().eq_ignore_ascii_case(text_word)))
}

fn remove_words(description: &str, excluded_words: &[String]) -> String {
    let mut words: Vec<&str> = description.split(' ').collect();
    words.retain(|word| !excluded_words.iter().any(|excluded| excluded == word));
    fix_articles(&mut words);
    words.join(" ")
}

/// Returns, for each of `cells`, the index of the point nearest to its centroid.
fn find_central_points(positions: &[[f32; 3]], cells: &Cells) -> Vec<usize> {
    let mut nearest = vec![(f32::INFINITY, 0); cells.centroids.len()];
    for (point, (position, &cell)) in positions.iter().zip(&cells.cell_of_point).enumerate() {
        let centroid = cells.centroids[cell as usize];
        let squared_distance: f32 = (0..3).map(|axis| (position[axis] - centroid[axis]).powi(2)).sum();
        if squared_distance < nearest[cell as usize].0 {
            nearest[cell as usize] = (squared_distance, point);
        }
    }
    nearest.into_iter().map(|(_, point)| point).collect()
}

fn average_colours(colours: &[[u8; 3]], cells: &Cells) -> Vec<[u8; 3]> {
    let mut sums = vec![([0u64; 3], 0); cells.centroids.len()];
    for (colour, &cell) in colours.iter().zip(&cells.cell_of_point) {
        let (sum, count) = &mut sums[cell as usize];
        (*sum, *count) = ([0, 1, 2].map(|channel| sum[channel] + u64::from(colour[channel])), *count + 1);
    }
    sums.into_iter().map(|(sum, count)| sum.map(|total| (total as f32 / count as f32 + 0.5) as u8)).collect()
}

/// Returns the index of the smallest object that contains `point`, tested by its point range if it has one, otherwise
/// by its box.
fn find_object(objects: &[&LabelledObject], cloud: &Cloud, point: usize) -> Option<usize> {
    let contains_point = |&index: &usize| match objects[index].points {
        Some([start, end]) => (start..end).contains(&point),
        None => is_inside_box(objects[index], cloud.positions[point]),
    };
    let get_volume = |&index: &usize| Bounds::from(objects[index].bounds).padded_volume();
    (0..objects.len()).filter(contains_point).min_by(|a, b| get_volume(a).total_cmp(&get_volume(b)))
}

/// Whether the object's footprint is approximately square, and has no points in its corners.
fn is_round(object: &LabelledObject, cloud: &Cloud) -> bool {
    let ([x, y, _], [depth, width, _]) = (object.bounds.center, object.bounds.size);
    let is_within_circle = |point: &[f32; 3]| {
        (f64::from(point[0]) - x).powi(2) + (f64::from(point[1]) - y).powi(2)
            < (MAX_ROUND_RADIUS * depth.max(width)).powi(2)
    };
    let points = object.points.and_then(|[start, end]| cloud.positions.get(start..end));
    depth.min(width) > 0.8 * depth.max(width) && points.is_some_and(|points| points.iter().all(is_within_circle))
}

fn is_inside_box(object: &LabelledObject, position: [f32; 3]) -> bool {
    let ([x, y, z], bounds) = (position.map(f64::from), &object.bounds);
    (z - bounds.center[2]).abs() < bounds.size[2] / 2.0 + BOX_TOLERANCE
        && bounds.compute_xy_distance([x, y]) < BOX_TOLERANCE
}

/// Rejects a scan whose boxes contain none of its points, or whose floor is not at z = 0, since its targets would be
/// wrong.
fn check_alignment(scan: &LabelledScan, cloud: &Cloud) -> Result<()> {
    let reject = |problem: &str| Err(Error::Labels { path: scan.path.clone(), problem: problem.into() });
    let objects = &scan.labels.objects;
    let is_labelled = |&position: &[f32; 3]| objects.iter().any(|object| is_inside_box(object, position));
    if !objects.is_empty() && !cloud.positions.iter().any(is_labelled) {
        return reject("none of its labelled boxes holds a point: they must be in metres, in the scan's frame");
    }
    let below_floor_count = cloud.positions.iter().filter(|point| point[2] < -FLOOR_TOLERANCE).count();
    if 10 * below_floor_count > cloud.len() || cloud.positions.iter().all(|point| point[2] > 1.0) {
        return reject("training needs the floor at z = 0: move the scan and its boxes");
    }
    Ok(())
}
