//! The ground truth of one sample.

use std::sync::Arc;

use groundcap_model::text::WordMaps;

/// One object that the text refers to.
#[derive(Clone, Debug)]
pub struct Target {
    /// Centre, then size.
    pub bounds: [f32; 6],
    pub maps: WordMaps,
    /// Word ids, including the end token. Empty if the object has no description.
    pub caption: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub targets: Vec<Target>,
    /// The target index of each input point.
    pub target_of_point: Vec<Option<usize>>,
    /// The number of tokens of the text, without padding.
    pub tokens: usize,
    /// Required by a network with a mask branch.
    pub superpoints: Option<Arc<Superpoints>>,
}

#[derive(Debug)]
pub struct Superpoints {
    pub centroids: Vec<[f32; 3]>,
    pub of_point: Vec<u32>,
}
