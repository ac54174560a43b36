//! Farthest point sampling. Each sample updates only the k-d tree nodes whose distances it can reduce.

use super::tree::KdTree;
use super::{fast_min, squared_distance};

const LEAF_SIZE: usize = 64;
const INITIAL_DISTANCE: f32 = 1e10;

/// Selects point 0, then repeatedly the point farthest from all selected ones, until there are `count`. An empty input
/// gives an empty result.
///
/// Ties are broken as in the reduction tree of the CUDA kernel that 3DGCTR was trained with: by the smallest
/// bit-reversal of the index modulo the block size, then by the smallest index. Once every distinct position is
/// selected, point 0 repeats.
pub fn sample_farthest_points(points: &[[f32; 3]], count: usize) -> Vec<u32> {
    if points.is_empty() {
        return Vec::new();
    }
    let tree = KdTree::new(points, LEAF_SIZE);
    let mut sampler = Sampler {
        ties: TieOrder { block_bits: points.len().ilog2().min(10) },
        distances: vec![INITIAL_DISTANCE; points.len()],
        farthest: vec![Candidate { distance_bits: f32::INFINITY.to_bits(), priority: 0 }; tree.nodes.len()],
        tree: &tree,
    };
    let next = |&sample: &u32| {
        let farthest_candidate = sampler.update(0, points[sample as usize]);
        // A non-finite first sample is infinitely far from every point, so it updates no distance.
        Some(if farthest_candidate.distance_bits == f32::INFINITY.to_bits() {
            0
        } else {
            sampler.ties.to_index(farthest_candidate.priority)
        })
    };
    std::iter::successors(Some(0), next).take(count).collect()
}

/// A bijection between point indices and tie-breaking priorities; a tie selects the highest priority.
#[derive(Clone, Copy)]
struct TieOrder {
    block_bits: u32,
}

impl TieOrder {
    fn to_priority(self, index: u32) -> u32 {
        !((index % (1 << self.block_bits)).reverse_bits() | index >> self.block_bits)
    }

    fn to_index(self, priority: u32) -> u32 {
        ((!priority).reverse_bits() % (1 << self.block_bits)) | !priority << self.block_bits
    }
}

/// Ordered by distance, then by priority. The bits of a non-negative f32 sort like its value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    distance_bits: u32,
    priority: u32,
}

struct Sampler<'a> {
    tree: &'a KdTree,
    ties: TieOrder,
    /// Squared distance from each tree item to its nearest sample.
    distances: Vec<f32>,
    /// Farthest candidate in each node's subtree.
    farthest: Vec<Candidate>,
}

impl Sampler<'_> {
    /// Updates the distances for a new `sample`, and returns the farthest candidate under `node`.
    fn update(&mut self, node: usize, sample: [f32; 3]) -> Candidate {
        if self.tree.nodes[node].bounds.squared_distance(sample).to_bits() < self.farthest[node].distance_bits {
            self.farthest[node] = match self.tree.get_children(node) {
                Some([first, second]) => self.update(first, sample).max(self.update(second, sample)),
                None => self.update_leaf(node, sample),
            };
        }
        self.farthest[node]
    }

    fn update_leaf(&mut self, node: usize, sample: [f32; 3]) -> Candidate {
        let span = self.tree.nodes[node].item_range();
        let (items, distances) = (&self.tree.items[span.clone()], &mut self.distances[span]);
        let mut distance_bits = 0;
        for (item, distance) in items.iter().zip(distances.iter_mut()) {
            *distance = fast_min(squared_distance(item.position, sample), *distance);
            distance_bits = distance_bits.max(distance.to_bits());
        }
        let tied = items.iter().zip(distances.iter()).filter(|(_, distance)| distance.to_bits() == distance_bits);
        Candidate { distance_bits, priority: tied.map(|(item, _)| self.ties.to_priority(item.index)).fold(0, u32::max) }
    }
}
