//! The types of room, and the objects that indicate each.

use super::MapObject;
use crate::speech::nouns::matches_label;

/// The minimum weight of an object that locates its room type within an open floor plan.
const MIN_MARKER_WEIGHT: f32 = 0.5;
/// The contribution of the second-highest-scoring object of a class, relative to that of the highest.
const SECOND_OBJECT_FACTOR: f32 = 0.25;

pub struct RoomType {
    pub name: &'static str,
    /// Whether the room's extent is limited to its fittings, so that it is not part of the surrounding room.
    pub is_fitted: bool,
    /// The minimum evidence weight for a zone of this type in a room of another type. For a bathroom it exceeds the
    /// weight of one toilet, since an isolated toilet in an open plan is more likely a false positive.
    pub min_zone_weight: f32,
    /// Classes and their weights. One confident object with a weight above 1 is sufficient.
    indicators: &'static [(&'static str, f32)],
}

#[rustfmt::skip]
pub const ROOM_TYPES: [RoomType; 7] = [
    RoomType { name: "kitchen", is_fitted: true, min_zone_weight: 0.65, indicators: &[
        ("stove", 1.2), ("dishwasher", 0.8), ("range hood", 0.8), ("refrigerator", 0.75), ("microwave", 0.5),
        ("counter", 0.5), ("toaster", 0.4), ("kettle", 0.3), ("coffee machine", 0.3), ("sink", 0.25)] },
    RoomType { name: "bathroom", is_fitted: true, min_zone_weight: 1.55, indicators: &[
        ("toilet", 1.5), ("bathtub", 1.3), ("shower", 1.2), ("urinal", 1.2), ("shower curtain", 1.0), ("sink", 0.3),
        ("towel", 0.3), ("mirror", 0.15)] },
    RoomType { name: "bedroom", is_fitted: false, min_zone_weight: 0.65, indicators: &[
        ("bed", 1.7), ("nightstand", 0.4)] },
    RoomType { name: "living room", is_fitted: false, min_zone_weight: 0.65, indicators: &[
        ("sofa", 1.15), ("fireplace", 0.5), ("tv", 0.3), ("piano", 0.2), ("ottoman", 0.15)] },
    RoomType { name: "office", is_fitted: false, min_zone_weight: 0.65, indicators: &[
        ("desk", 0.75), ("monitor", 0.5), ("whiteboard", 0.35), ("printer", 0.35), ("computer tower", 0.3),
        ("keyboard", 0.2), ("laptop", 0.15)] },
    RoomType { name: "laundry room", is_fitted: false, min_zone_weight: 0.65, indicators: &[
        ("washing machine", 0.65), ("ironing board", 0.3)] },
    RoomType { name: "dining room", is_fitted: false, min_zone_weight: 0.65, indicators: &[
        ("table", 0.3), ("chair", 0.25)] },
];

/// The evidence from one segment's objects for one room type.
pub struct Evidence<'a> {
    pub room_type: &'static RoomType,
    pub weight: f32,
    pub markers: Vec<&'a MapObject>,
}

impl RoomType {
    /// `objects` are in descending order of score, each with its class from [`find_indicator_class`].
    pub fn compute_room_evidence<'a>(&'static self, objects: &[(&str, &'a MapObject)]) -> Evidence<'a> {
        let mut evidence = Evidence { room_type: self, weight: 0.0, markers: Vec::new() };
        for &(class, weight) in self.indicators {
            let indicators = objects.iter().filter(|(other, _)| *other == class).map(|&(_, entry)| entry);
            let scores = indicators.clone().zip([1.0, SECOND_OBJECT_FACTOR]);
            evidence.weight += weight * scores.map(|(entry, factor)| factor * entry.object.score).sum::<f32>();
            evidence.markers.extend(indicators.filter(|_| weight >= MIN_MARKER_WEIGHT));
        }
        evidence
    }
}

/// Returns the class in [`ROOM_TYPES`] that equals `label`, or is its hypernym or synonym.
pub fn find_indicator_class(label: &str) -> Option<&'static str> {
    let list_classes = || ROOM_TYPES.iter().flat_map(|room_type| room_type.indicators).map(|&(class, _)| class);
    let is_kind = |class: &&str| matches_label(class, label, &[class.to_string()]);
    list_classes().find(|&class| class == label).or_else(|| list_classes().find(is_kind))
}
