//! The golden file's proposals and descriptions, and the mapping between its slot order and ours.

use candle_core::backprop::GradStore;
use candle_core::{Tensor, Var};
use groundcap_model::d3net::{Proposal, Proposals, Subject};
use groundcap_scene::OrientedBox;

use crate::golden::{Golden, assert_gradient_close, gather_rows, to_flat_vec};

pub struct Slots {
    /// Number of slots per scene.
    pub count: usize,
    /// For each scene, the authors' slot indices in our order: occupied slots first, then empty ones.
    pub order: Vec<Vec<usize>>,
    pub proposals: Proposals,
}

pub fn read_boxes(golden: &Golden, name: &str) -> Vec<OrientedBox> {
    let from_corners = |corners: &[[f32; 3]]| {
        let [high, low] = [corners[0], corners[6]].map(|corner| corner.map(f64::from));
        OrientedBox::axis_aligned(
            [0, 1, 2].map(|axis| (high[axis] + low[axis]) / 2.0),
            [0, 1, 2].map(|axis| high[axis] - low[axis]),
        )
    };
    golden.get_points(name).chunks(8).map(from_corners).collect()
}

/// Returns each description's token ids, including the end token.
pub fn read_descriptions(golden: &Golden) -> Vec<Vec<u32>> {
    let (ids, lengths) = (golden.get_ids("in.token_ids"), golden.get_indices("in.token_len"));
    ids.chunks(ids.len() / lengths.len()).zip(lengths).map(|(ids, length)| ids[1..length].to_vec()).collect()
}

impl Slots {
    pub fn from_golden(golden: &Golden) -> Self {
        let (count, mask) = (golden.get("in.mask").dims()[1], golden.get_floats("in.mask"));
        let (mut order, mut scenes, mut filled) = (Vec::new(), Vec::new(), Vec::new());
        for (scene, mask) in mask.chunks(count).enumerate() {
            let (occupied, empty): (Vec<usize>, Vec<usize>) = (0..count).partition(|&slot| mask[slot] == 1.0);
            scenes.push(filled.len()..filled.len() + occupied.len());
            filled.extend(occupied.iter().map(|slot| scene * count + slot));
            order.push([occupied, empty].concat());
        }
        let (bounds, labels, scores) =
            (read_boxes(golden, "in.corners"), golden.get_indices("in.semantic"), golden.get_floats("in.scores"));
        let proposal = |&row: &usize| Proposal {
            bounds: bounds[row],
            class: labels[row].checked_sub(2).unwrap_or(17),
            score: scores[row],
        };
        let features = gather_rows(golden.get("in.features"), 2, filled.iter().copied());
        let shape = (filled.len(), features.len() / filled.len());
        let features = Var::from_vec(features, shape, crate::get_f32_backend().device()).unwrap().into_inner();
        Self { count, order, proposals: Proposals { features, objects: filled.iter().map(proposal).collect(), scenes } }
    }

    /// Maps one of the authors' slot indices to ours.
    pub fn map_slot(&self, scene: usize, slot: usize) -> usize {
        self.order[scene].iter().position(|&other| other == slot).unwrap()
    }

    /// Iterates over the scene index and the authors' slot index of each proposal.
    pub fn iter_occupied_slots(&self) -> impl Iterator<Item = (usize, usize)> {
        let scenes = self.proposals.scenes.iter().enumerate();
        scenes.flat_map(move |(scene, rows)| self.order[scene][..rows.len()].iter().map(move |&slot| (scene, slot)))
    }

    /// Gathers each proposal's values from a `tensor` of `[scenes, slots, ..]`.
    pub fn gather_proposals(&self, tensor: &Tensor) -> Vec<f32> {
        let rows = self.iter_occupied_slots().map(|(scene, slot)| scene * self.count + slot);
        gather_rows(tensor, 2, rows)
    }

    /// Reorders `scores` of `[texts, slots]` to our slot order. Every scene must have the same number of texts.
    pub fn reorder_scores(&self, scores: &Tensor) -> Vec<f32> {
        let rows = scores.to_vec2::<f32>().unwrap();
        let scene = |text: usize| text * self.order.len() / rows.len();
        rows.iter().enumerate().flat_map(|(text, row)| self.order[scene(text)].iter().map(|&slot| row[slot])).collect()
    }

    /// The authors' code stores edges by proposal rank, but looks them up by slot index in training.
    pub fn create_subject(&self, scene: usize, slot: usize) -> Subject {
        let rows = &self.proposals.scenes[scene];
        Subject { proposal: rows.start + self.map_slot(scene, slot), edges_of: rows.clone().nth(slot) }
    }

    pub fn check_gradient(&self, golden: &Golden, name: &str, gradients: &GradStore) {
        assert_gradient_close(
            name,
            &to_flat_vec(gradients.get(&self.proposals.features).unwrap()),
            &self.gather_proposals(golden.get(name)),
        );
    }
}
