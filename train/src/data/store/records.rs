//! The index's records of scans, objects and sentences.

use std::fmt;

use groundcap_model::text::{PaperSentence, parse_paper_sentence};
use groundcap_scene::OrientedBox;
use serde::{Deserialize, Serialize};

/// The classes of ScanNet's detection benchmark.
#[rustfmt::skip]
pub const CLASSES: [&str; 18] = [
    "cabinet", "bed", "chair", "sofa", "table", "door", "window", "bookshelf", "picture", "counter", "desk", "curtain",
    "refrigerator", "shower curtain", "toilet", "sink", "bathtub", "others",
];
pub const OTHERS: usize = groundcap_model::d3net::config::OTHERS;
/// The NYU40 id of each class except the last.
const NYU40_IDS: [u8; OTHERS] = [3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 24, 28, 33, 34, 36];
/// Wall, floor and ceiling.
const NYU40_SURFACES: [u8; 3] = [1, 2, 22];
const VIEW_WORDS: [&str; 10] =
    ["front", "behind", "back", "left", "right", "facing", "leftmost", "rightmost", "looking", "across"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub enum Dataset {
    ScanRefer,
    Nr3d,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Train,
    Val,
    Test,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanRecord {
    pub id: String,
    pub split: Split,
    pub points: usize,
    /// An `object` is an index into this list. Test scans have no objects.
    pub objects: Vec<Object>,
    /// The hash of the scan's required arrays.
    pub hash: String,
    /// The hash of its normals and multiview features, if it has either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extras_hash: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// ScanNet's `objectId`.
    pub id: u32,
    /// The ids of later groups with the same points. One scan of ScanNet has such duplicates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeated_as: Vec<u32>,
    /// The raw label of the annotation.
    pub label: String,
    /// The fine-grained class.
    pub category: String,
    pub nyu40: u8,
    /// An index into [`CLASSES`], or none for walls, floors and ceilings.
    pub class: Option<usize>,
    /// The axis-aligned bounding box of the object's points.
    pub bounds: OrientedBox,
    /// The row-major rotation matrix of the CAD model that Scan2CAD aligns with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<[f32; 9]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sentence {
    pub scan: usize,
    /// `None` in the test split, whose labels are withheld.
    pub object: Option<usize>,
    /// Together with `ann_id`, identifies the sentence in the benchmark.
    pub object_id: String,
    pub ann_id: String,
    pub object_name: String,
    /// The NYU40 id of `object_name`, if the label table has it.
    pub named_nyu40: Option<u8>,
    /// The input text for grounding.
    pub text: String,
    /// The text as a caption: lower-case tokens, joined by spaces.
    pub tokens: String,
    /// Whether Nr3D's listener found the object. Always true in ScanRefer.
    pub correct_guess: bool,
}

/// An object with all of its reference descriptions.
#[derive(Clone, Debug, PartialEq)]
pub struct DescribedObject {
    pub scan: usize,
    pub object: usize,
    /// The tokens of each sentence, untruncated and without special tokens.
    pub references: Vec<String>,
}

pub fn map_nyu40_to_class(id: u8) -> Option<usize> {
    (!NYU40_SURFACES.contains(&id)).then(|| NYU40_IDS.iter().position(|&named| named == id).unwrap_or(OTHERS))
}

impl Sentence {
    pub fn parse(&self) -> PaperSentence {
        parse_paper_sentence(&self.text)
    }

    /// Whether flipping or rotating the scan may make the sentence false.
    pub fn is_view_dependent(&self) -> bool {
        self.tokens.split([' ', '-', '/', '.']).any(|word| VIEW_WORDS.contains(&word))
    }
}

impl fmt::Display for Dataset {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Split {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}
