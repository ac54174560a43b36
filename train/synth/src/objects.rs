//! Selects the items of a scanned room that are labelled, and computes their boxes and attributes.

use std::f64::consts::PI;

use groundcap_scene::{Cloud, OrientedBox};

use crate::colour::{self, COLOURS, Rgb};
use crate::kinds::Kind;
use crate::layout::{Item, Plan};
use crate::scan::{Point, Scan};
use crate::space::{Bounds, Pose, V3, v3};

/// The minimum width, depth and height of a box, in metres, which approximate the thickness of a scanned surface.
const MIN_BOX_SIZE: V3 = v3(0.08, 0.11, 0.05);
const MIN_OPENING_BOX_SIZE: V3 = v3(0.08, 0.16, 0.05);
const MIN_POINT_COUNT: usize = 10;
/// The minimum scanned area of a labelled object, and of an object without a named class, in square metres.
const MIN_AREA: f32 = 0.018;
const MIN_UNKNOWN_AREA: f32 = 0.075;
/// The minimum longest side in metres at which an item without a named class is labelled with a box.
const MIN_UNKNOWN_SIZE: f32 = 0.33;

pub struct Object {
    pub kind: Kind,
    pub class: &'static str,
    pub oriented_box: OrientedBox,
    /// The axis-aligned hull of `oriented_box`.
    pub bounds: Bounds,
    /// The width, depth and height in the object's own frame.
    pub size: V3,
    /// The unit vector of the object's front.
    pub front: V3,
    pub round: bool,
    pub mounted: bool,
    /// The index of the supporting object.
    pub support: Option<usize>,
    /// Whether the object supports unlabelled items.
    pub cluttered: bool,
    /// Whether the object supports any item.
    pub supports_items: bool,
    pub partial: bool,
    pub points: [usize; 2],
    pub appearance: Appearance,
}

pub struct Appearance {
    /// The index in [`COLOURS`] of the object's colour, if it is unambiguous.
    pub colour: Option<usize>,
    /// For each colour name, the fraction of the points for which it is plausible.
    pub plausible: Vec<f32>,
    /// The fraction of the points that are wood.
    pub wooden: f32,
    pub lightness: f32,
}

impl Appearance {
    fn from_points(points: &[Point], white: Rgb) -> Self {
        let fraction = 1.0 / points.len() as f32;
        let fractions = |colour: &dyn Fn(&Point) -> Rgb| {
            let mut fractions = vec![0.0; COLOURS.len()];
            points.iter().for_each(|point| fractions[colour::classify_colour(colour(point))] += fraction);
            fractions
        };
        let (albedo_fractions, scanned) =
            (fractions(&|point| point.albedo), fractions(&|point| point.colour.component_div(&white)));
        let sum_confusable = |fractions: &[f32], name| {
            (0..COLOURS.len())
                .filter(|&other| colour::are_confusable(name, other))
                .map(|other| fractions[other])
                .sum::<f32>()
        };
        // A chromatic colour can be dominant even if it covers only part of the item, such as a chair's seat.
        let is_dominant =
            |name: usize| albedo_fractions[name] > if name >= colour::FIRST_CHROMATIC_INDEX { 0.36 } else { 0.52 };
        Self {
            colour: (0..COLOURS.len()).rev().find(|&name| {
                is_dominant(name)
                    && scanned[name] > 0.12
                    && sum_confusable(&scanned, name) > albedo_fractions[name] * 0.7
            }),
            plausible: (0..COLOURS.len())
                .map(|name| {
                    (sum_confusable(&albedo_fractions, name) * 0.3).max(albedo_fractions[name]).max(scanned[name])
                })
                .collect(),
            wooden: points.iter().filter(|point| point.wooden).count() as f32 * fraction,
            lightness: points.iter().map(|point| point.colour.mean() / white.mean()).sum::<f32>() * fraction,
        }
    }
}

/// Whether the scanned fraction of an item is sufficient to recognise it.
fn is_recognisable(item: &Item, points: &[Point], area_per_point: f32) -> bool {
    let size = item.size;
    let largest_face = (size.x * size.y).max(size.x * size.z).max(size.y * size.z);
    let scanned_area = points.len() as f32 * area_per_point;
    points.len() >= MIN_POINT_COUNT
        && scanned_area > (largest_face * 0.1).clamp(MIN_AREA, 0.3)
        && (item.shape.kind != Kind::Unknown || (size.max() >= MIN_UNKNOWN_SIZE && scanned_area >= MIN_UNKNOWN_AREA))
}

/// Returns the box of `item` in its local frame, given the bounds `scanned` of its points in that frame. As in labels
/// of real scans, it is clipped to `scanned`, but includes occluded parts behind the front face and down to the floor.
fn compute_local_box(item: &Item, scanned: Bounds) -> Bounds {
    let full = item.local_bounds.expanded(V3::repeat(0.012));
    let width_margin = if item.size.x < 0.7 { 0.15 } else { 0.05 };
    // The box of a door or window is centred on its scanned surface, not on the frame inside the wall.
    let (hidden_depth, min_size) = match item.shape.kind.class() {
        Some("door" | "window") => (0.02, MIN_OPENING_BOX_SIZE),
        _ if item.shape.kind.has_front() => (0.45, MIN_BOX_SIZE),
        _ => (0.15, MIN_BOX_SIZE),
    };
    let mut limit = scanned.expanded(v3(width_margin, hidden_depth, 0.03));
    if item.bounds.low.z < 0.12 || item.support.is_some() {
        limit.low.z = full.low.z;
    }
    let clipped = Bounds { low: full.low.sup(&limit.low), high: full.high.inf(&limit.high) };
    clipped.expanded((min_size - clipped.size()).sup(&V3::zeros()) / 2.0)
}

/// Returns `local_box` transformed by `pose`, rounded to millimetres. Its x axis is the item's front, which is the
/// pose's +y.
pub fn build_oriented_box(local_box: Bounds, pose: Pose) -> OrientedBox {
    let round = |value: f32| (f64::from(value) * 1000.0).round() / 1000.0;
    let (size, front) = (local_box.size(), pose.rotate(V3::y()));
    OrientedBox {
        center: pose.to_world(local_box.centre()).map(round).into(),
        size: [size.y, size.x, size.z].map(round),
        yaw: round(front.y.atan2(front.x)).clamp(-PI, PI),
    }
}

/// Returns the cloud and the objects. Each object's points are contiguous, and unlabelled points come last.
pub fn label_objects(plan: &Plan, scan: &Scan) -> (Cloud, Vec<Object>) {
    let mut by_item = vec![Vec::new(); plan.items.len() + 1];
    for point in &scan.points {
        by_item[point.item.unwrap_or(plan.items.len())].push(*point);
    }
    let (mut ordered, mut objects, mut sources) = (Vec::new(), Vec::new(), Vec::new());
    for (index, item) in plan.items.iter().enumerate() {
        let kind = item.shape.kind;
        let Some(class) = kind.class().filter(|_| is_recognisable(item, &by_item[index], scan.area_per_point)) else {
            continue;
        };
        let pose = Pose::new(item.pose.position + scan.drifts[index], item.pose.yaw);
        let scanned = Bounds::from_points(by_item[index].iter().map(|point| pose.to_local(point.position)));
        // One jamb or one edge of a leaf cannot be recognised as a door.
        if class == "door" && scanned.size().x < 0.45 {
            continue;
        }
        let points = std::mem::take(&mut by_item[index]);
        let local_box = compute_local_box(item, scanned);
        let padded_volume = |bounds: Bounds| bounds.size().add_scalar(0.1).product();
        let mut appearance = Appearance::from_points(&points, scan.white);
        // Objects of the class `person` have no colour attribute.
        appearance.colour = appearance.colour.filter(|_| class != "person");
        objects.push(Object {
            kind,
            class,
            oriented_box: build_oriented_box(local_box, pose),
            bounds: local_box.transform_by(pose),
            size: item.size,
            front: item.pose.rotate(v3(0.0, 1.0, 0.0)),
            round: item.round,
            mounted: item.mounted,
            support: item.support.and_then(|support| sources.iter().position(|&source| source == support)),
            cluttered: plan.items.iter().any(|other| other.support == Some(index) && other.shape.kind.is_unnamed()),
            supports_items: plan.items.iter().any(|other| other.support == Some(index)),
            partial: padded_volume(scanned) < 0.5 * padded_volume(item.local_bounds),
            points: [ordered.len(), ordered.len() + points.len()],
            appearance,
        });
        sources.push(index);
        ordered.extend(points);
    }
    ordered.extend(by_item.into_iter().flatten());
    let bytes = |point: &Point| point.colour.map(|level| (level * 255.0) as u8).into();
    let positions = ordered.iter().map(|point| point.position.into()).collect();
    (Cloud { positions, colours: Some(ordered.iter().map(bytes).collect()) }, objects)
}
