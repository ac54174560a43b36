//! The assignment of proposals to labelled objects.

use groundcap_model::starter::Proposal;

use super::sample::Sample;

const MIN_IOU: f32 = 0.25;

pub(super) struct Matching<'a> {
    pub sample: &'a Sample,
    pub proposals: &'a [Proposal],
    /// Query and object indices, by object. No object has two queries, so the decoder learns to suppress duplicates.
    pub pairs: Vec<(usize, usize)>,
}

impl<'a> Matching<'a> {
    /// Matches greedily by IoU, the proposal's score and its probability of the object's class.
    pub fn new(sample: &'a Sample, proposals: &'a [Proposal]) -> Self {
        let mut candidates = Vec::new();
        for (query, proposal) in proposals.iter().enumerate() {
            for (index, object) in sample.objects.iter().enumerate() {
                let iou = proposal.bounds.compute_padded_iou(&object.hull);
                if iou > MIN_IOU {
                    candidates.push((iou * proposal.score * (0.5 + proposal.classes[object.class]), query, index));
                }
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut pairs: Vec<(usize, usize)> = Vec::new();
        for (_, query, object) in candidates {
            if !pairs.iter().any(|pair| pair.0 == query || pair.1 == object) {
                pairs.push((query, object));
            }
        }
        pairs.sort_by_key(|&(_, object)| object);
        Self { sample, proposals, pairs }
    }
}
