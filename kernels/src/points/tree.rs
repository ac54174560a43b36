//! A balanced k-d tree. Median splits bound its depth regardless of duplicates and outliers.

use std::ops::Range;

use super::{compute_bounds, fast_max, squared_norm};

/// Subtrees with more points than this are built in parallel.
const PARALLEL_POINTS: usize = 4096;

/// A point and its index in the input slice.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub position: [f32; 3],
    pub index: u32,
}

/// An axis-aligned bounding box.
#[derive(Clone, Copy, Default)]
pub(super) struct Bounds {
    pub low: [f32; 3],
    high: [f32; 3],
}

impl Bounds {
    pub fn from_points(positions: impl Iterator<Item = [f32; 3]>) -> Self {
        let [low, high] = compute_bounds(positions);
        Self { low, high }
    }

    /// Returns a lower bound of the squared distance from (`x`, `y`, `z`) to any point in the box, even after rounding.
    #[inline(always)]
    pub fn squared_distance(&self, [x, y, z]: [f32; 3]) -> f32 {
        squared_norm([
            self.compute_axis_distance(0, x),
            self.compute_axis_distance(1, y),
            self.compute_axis_distance(2, z),
        ])
    }

    #[inline(always)]
    fn compute_axis_distance(&self, axis: usize, value: f32) -> f32 {
        fast_max(fast_max(self.low[axis] - value, value - self.high[axis]), 0.0)
    }

    fn find_longest_axis(&self) -> usize {
        let side = |axis: usize| self.high[axis] - self.low[axis];
        (1..3).fold(0, |longest, axis| if side(axis) > side(longest) { axis } else { longest })
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Node {
    pub bounds: Bounds,
    start: u32,
    end: u32,
    /// Offset from this node to its second child, or 0 in a leaf. The first child is at offset 1.
    second_child: u32,
}

impl Node {
    /// Returns this node's range in [`KdTree::items`].
    #[inline(always)]
    pub fn item_range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Node 0 is the root. Every leaf except the last holds `leaf_size` points.
pub(super) struct KdTree {
    pub items: Vec<Item>,
    pub nodes: Vec<Node>,
}

impl KdTree {
    pub fn new(points: &[[f32; 3]], leaf_size: usize) -> Self {
        let mut items: Vec<Item> = points.iter().zip(0..).map(|(&position, index)| Item { position, index }).collect();
        let mut nodes = vec![Node::default(); 2 * points.len().div_ceil(leaf_size).max(1) - 1];
        build_subtree(&mut items, 0, &mut nodes, leaf_size);
        Self { items, nodes }
    }

    #[inline(always)]
    pub fn get_children(&self, node: usize) -> Option<[usize; 2]> {
        match self.nodes[node].second_child {
            0 => None,
            offset => Some([node + 1, node + offset as usize]),
        }
    }
}

fn build_subtree(items: &mut [Item], start: usize, nodes: &mut [Node], leaf_size: usize) {
    let bounds = Bounds::from_points(items.iter().map(|item| item.position));
    let (count, first_leaves) = (items.len(), items.len().div_ceil(leaf_size) / 2);
    nodes[0] = Node { bounds, start: start as u32, end: (start + count) as u32, second_child: 2 * first_leaves as u32 };
    if first_leaves == 0 {
        return;
    }
    let middle = first_leaves * leaf_size;
    match bounds.find_longest_axis() {
        0 => partition_at_median::<0>(items, middle),
        1 => partition_at_median::<1>(items, middle),
        _ => partition_at_median::<2>(items, middle),
    }
    let (first_items, second_items) = items.split_at_mut(middle);
    let (first_nodes, second_nodes) = nodes[1..].split_at_mut(2 * first_leaves - 1);
    let mut first = || build_subtree(first_items, start, first_nodes, leaf_size);
    let mut second = || build_subtree(second_items, start + middle, second_nodes, leaf_size);
    if count > PARALLEL_POINTS {
        rayon::join(first, second);
    } else {
        first();
        second();
    }
}

fn partition_at_median<const AXIS: usize>(items: &mut [Item], middle: usize) {
    items.select_nth_unstable_by(middle, |a, b| a.position[AXIS].total_cmp(&b.position[AXIS]));
}
