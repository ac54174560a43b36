//! The objects and commands of a labelled scan: `NAME.json`, beside `NAME.ply`.

use serde::{Deserialize, Serialize};

use crate::OrientedBox;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    pub objects: Vec<LabelledObject>,
    #[serde(default)]
    pub commands: Vec<LabelledCommand>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelledObject {
    pub id: u32,
    pub class: String,
    #[serde(flatten)]
    pub bounds: OrientedBox,
    /// Whether the scan covers only part of the object.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The half-open index range of the object's points. `None` selects the points inside the box.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub points: Option<[usize; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub colour: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub descriptions: Vec<String>,
    /// Every adjective and clause that is true of the object, if they are known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelledCommand {
    pub text: String,
    /// The id of the referent, or `None` if no object matches. The key is required, and may be `null`.
    #[serde(deserialize_with = "Option::deserialize")]
    pub target: Option<u32>,
    /// The ids of further objects that match the text equally well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<u32>,
    /// The ids of the anchor objects that the text names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub anchors: Vec<u32>,
    /// The class that the text names, even if it is absent. `None` for a word outside the class list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// Whether the target is the only object of its class in the scan.
    #[serde(default)]
    pub unique: bool,
}

impl Labels {
    pub fn find_object(&self, id: u32) -> Option<&LabelledObject> {
        self.objects.iter().find(|object| object.id == id)
    }
}

impl LabelledObject {
    /// Returns whether `answer` has a hull IoU above 0.25 with `bounds` or, for a partial object or one with a side
    /// below 0.15 m, a centre distance of at most 0.4 m.
    pub fn is_matched_by(&self, answer: &OrientedBox) -> bool {
        let lenient = self.partial || self.bounds.size.iter().any(|&side| side < 0.15);
        let apart: f64 = (0..3).map(|axis| (self.bounds.center[axis] - answer.center[axis]).powi(2)).sum();
        self.bounds.compute_hull_iou(answer) > 0.25 || (lenient && apart.sqrt() <= 0.4)
    }
}
