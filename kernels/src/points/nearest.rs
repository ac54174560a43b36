//! k-nearest-neighbour search. Nearby queries traverse a k-d tree together, one per SIMD lane.

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::tree::{Bounds, Item, KdTree};
use super::{NONE, fast_max, fast_min, squared_distance};

const LANES: usize = 16;
/// Maximum point count of a subtree in which all lanes share one traversal order. In a larger subtree, each lane visits
/// its nearer child first.
const MAX_SHARED_ORDER_POINTS: usize = 8 * LANES;

type Lanes<T> = [T; LANES];

/// Returns each point's `k` nearest points as `[points, k]`: itself, then by ascending distance, padded with [`NONE`].
pub fn find_nearest_neighbours(points: &[[f32; 3]], k: usize) -> Vec<u32> {
    let tree = KdTree::new(points, LANES);
    let mut lists = search_tree(&tree, &tree.items, k);
    for (list, index) in lists.chunks_exact_mut(k.max(1)).zip(0..) {
        // With duplicate positions, the point itself may be at a later rank, or absent.
        if list[0] != index {
            let rank = list.iter().position(|&neighbour| neighbour == index).unwrap_or(0);
            list[rank] = list[0];
            list[0] = index;
        }
    }
    lists
}

/// Returns the `k` points nearest to each centre as `[centres, k]`, by ascending distance, padded with [`NONE`].
pub fn query_nearest_neighbours(points: &[[f32; 3]], centres: &[[f32; 3]], k: usize) -> Vec<u32> {
    search_tree(&KdTree::new(points, LANES), &KdTree::new(centres, LANES).items, k)
}

/// `queries` must be in tree order, so that each group of `LANES` queries is spatially compact.
fn search_tree(tree: &KdTree, queries: &[Item], k: usize) -> Vec<u32> {
    if k == 0 {
        return Vec::new();
    }
    let arch = Arch::new();
    let mut ranked = vec![[NONE; LANES]; queries.len().div_ceil(LANES) * k];
    ranked.par_chunks_mut(k).zip(queries.par_chunks(LANES)).with_min_len(16).for_each_init(
        || (Vec::new(), vec![[0.0; LANES]; k]),
        |(pending, distances), (indices, group)| {
            distances.fill([f32::INFINITY; LANES]);
            let axis = |axis: usize| std::array::from_fn(|lane| group[lane.min(group.len() - 1)].position[axis]);
            arch.dispatch(Traversal { tree, queries: [axis(0), axis(1), axis(2)], pending, distances, indices });
        },
    );
    let mut lists = vec![NONE; queries.len() * k];
    for (group, ranks) in queries.chunks(LANES).zip(ranked.chunks(k)) {
        for (lane, query) in group.iter().enumerate() {
            for (slot, rank) in lists[query.index as usize * k..][..k].iter_mut().zip(ranks) {
                *slot = rank[lane];
            }
        }
    }
    lists
}

/// A node on the traversal stack.
struct PendingNode {
    node: usize,
    /// Lower bound of each lane's squared distance to the node's points. Infinite for lanes that skip the node.
    min_distance: Lanes<f32>,
}

/// The search state of one group of queries. `distances` and `indices` hold each lane's nearest points so far, by rank.
struct Traversal<'a> {
    tree: &'a KdTree,
    queries: [Lanes<f32>; 3],
    pending: &'a mut Vec<PendingNode>,
    distances: &'a mut [Lanes<f32>],
    indices: &'a mut [Lanes<u32>],
}

impl WithSimd for Traversal<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        self.pending.push(PendingNode { node: 0, min_distance: [0.0; LANES] });
        while let Some(visit) = self.pending.pop() {
            if !self.can_improve_neighbours(simd, &visit.min_distance) {
                continue;
            }
            match self.tree.get_children(visit.node) {
                Some(children) => self.push_children(simd, &visit, children),
                None => self.scan_leaf(simd, &visit),
            }
        }
    }
}

impl Traversal<'_> {
    #[inline(always)]
    fn get_query(&self, lane: usize) -> [f32; 3] {
        [self.queries[0][lane], self.queries[1][lane], self.queries[2][lane]]
    }

    #[inline(always)]
    fn can_improve_neighbours(&self, simd: impl Simd, distance: &Lanes<f32>) -> bool {
        is_any_less(simd, distance, &self.distances[self.distances.len() - 1])
    }

    #[inline(always)]
    fn create_pending_node(&self, node: usize, parent: &PendingNode) -> PendingNode {
        let bounds: Bounds = self.tree.nodes[node].bounds;
        PendingNode {
            node,
            min_distance: map_lanes(|lane| {
                fast_max(bounds.squared_distance(self.get_query(lane)), parent.min_distance[lane])
            }),
        }
    }

    #[inline(always)]
    fn push_children(&mut self, simd: impl Simd, parent: &PendingNode, [first, second]: [usize; 2]) {
        let (mut near, mut far) = (self.create_pending_node(first, parent), self.create_pending_node(second, parent));
        if far.min_distance[LANES / 2] < near.min_distance[LANES / 2]
            || !is_any_less(simd, &near.min_distance, &far.min_distance)
        {
            std::mem::swap(&mut near, &mut far);
        }
        if self.tree.nodes[parent.node].item_range().len() > MAX_SHARED_ORDER_POINTS
            && is_any_less(simd, &far.min_distance, &near.min_distance)
        {
            let deferred = map_lanes(|lane| {
                if far.min_distance[lane] < near.min_distance[lane] { near.min_distance[lane] } else { f32::INFINITY }
            });
            near.min_distance = map_lanes(|lane| {
                if far.min_distance[lane] < near.min_distance[lane] { f32::INFINITY } else { near.min_distance[lane] }
            });
            self.pending.push(PendingNode { node: near.node, min_distance: deferred });
        }
        self.pending.push(far);
        self.pending.push(near);
    }

    #[inline(always)]
    fn scan_leaf(&mut self, simd: impl Simd, leaf: &PendingNode) {
        for item in &self.tree.items[self.tree.nodes[leaf.node].item_range()] {
            let distance = map_lanes(|lane| {
                fast_max(leaf.min_distance[lane], squared_distance(self.get_query(lane), item.position))
            });
            if self.can_improve_neighbours(simd, &distance) {
                insert_neighbour(self.distances, self.indices, distance, item.index);
            }
        }
    }
}

/// Inserts a point into each lane's sorted list, and drops the last element.
#[inline(always)]
fn insert_neighbour(distances: &mut [Lanes<f32>], indices: &mut [Lanes<u32>], distance: Lanes<f32>, index: u32) {
    let (mut carried_distance, mut carried_index) = (distance, [index; LANES]);
    for (rank_distance, rank_index) in distances.iter_mut().zip(indices) {
        let (current_distance, current_index) = (*rank_distance, *rank_index);
        let shift_mask = map_lanes(|lane| u32::from(distance[lane] < current_distance[lane]).wrapping_neg());
        *rank_index =
            map_lanes(|lane| carried_index[lane] & shift_mask[lane] | current_index[lane] & !shift_mask[lane]);
        carried_index = map_lanes(|lane| current_index[lane] & shift_mask[lane] | index & !shift_mask[lane]);
        *rank_distance = map_lanes(|lane| fast_min(carried_distance[lane], current_distance[lane]));
        carried_distance = map_lanes(|lane| fast_max(current_distance[lane], distance[lane]));
    }
}

#[inline(always)]
fn is_any_less<S: Simd>(simd: S, a: &Lanes<f32>, b: &Lanes<f32>) -> bool {
    let mut any = false;
    for (&a, &b) in S::as_simd_f32s(a).0.iter().zip(S::as_simd_f32s(b).0) {
        any |= simd.first_true_m32s(simd.less_than_f32s(a, b)) < S::F32_LANES;
    }
    any
}

/// Like `array::from_fn`, but always inlined, so that it is compiled with the caller's target features.
#[inline(always)]
fn map_lanes<T: Copy + Default>(value: impl Fn(usize) -> T) -> Lanes<T> {
    let mut result = [T::default(); LANES];
    for (lane, slot) in result.iter_mut().enumerate() {
        *slot = value(lane);
    }
    result
}
