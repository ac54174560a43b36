//! The ball query of 3DGCTR.

use rayon::prelude::*;

use super::tree::KdTree;
use super::{NONE, squared_distance};

const LEAF_SIZE: usize = 32;

/// A point's index and its squared distance from the query centre.
type Member = (u32, f32);

/// Returns two points strictly within `radius` of each centre, as `[centres, 2]`, padded with [`NONE`].
///
/// They are not the two nearest. Checkpoints depend on the released model's selection: the first and the middle point
/// after the extraction phase of a heapsort, run on the points in index order without heapifying them.
pub fn ball_query(points: &[[f32; 3]], centres: &[[f32; 3]], radius: f32) -> Vec<u32> {
    let tree = KdTree::new(points, LEAF_SIZE);
    let mut pairs = vec![NONE; 2 * centres.len()];
    pairs.par_chunks_mut(2).zip(centres).with_min_len(128).for_each_init(Vec::new, |members, (pair, &centre)| {
        members.clear();
        collect_members(&tree, 0, centre, radius * radius, members);
        members.sort_unstable_by_key(|&(index, _)| index);
        run_heap_extraction(members);
        for (slot, rank) in pair.iter_mut().zip([0, (members.len() / 2).max(1)]) {
            *slot = members.get(rank).map_or(NONE, |&(index, _)| index);
        }
    });
    pairs
}

fn collect_members(tree: &KdTree, node: usize, centre: [f32; 3], squared_radius: f32, members: &mut Vec<Member>) {
    if tree.nodes[node].bounds.squared_distance(centre) >= squared_radius {
        return;
    }
    match tree.get_children(node) {
        Some(children) => {
            children.into_iter().for_each(|child| collect_members(tree, child, centre, squared_radius, members))
        }
        None => members.extend(
            tree.items[tree.nodes[node].item_range()]
                .iter()
                .map(|item| (item.index, squared_distance(item.position, centre)))
                .filter(|&(_, distance)| distance < squared_radius),
        ),
    }
}

fn run_heap_extraction(members: &mut [Member]) {
    for end in (1..members.len()).rev() {
        members.swap(0, end);
        let (mut parent, mut child) = (0, 1);
        while child < end {
            child += usize::from(child + 1 < end && members[child + 1].1 > members[child].1);
            if members[parent].1 > members[child].1 {
                break;
            }
            members.swap(parent, child);
            (parent, child) = (child, 2 * child + 1);
        }
    }
}
