//! Non-maximum suppression and IoU matching, for every network.

use groundcap_scene::OrientedBox;

/// Greedy non-maximum suppression. Returns one group of indices per kept item, by descending score: the kept item,
/// then those that it suppresses. Ties go to the lowest index.
pub(crate) fn non_max_suppression<T>(
    items: &[T],
    get_score: impl Fn(&T) -> f32,
    is_duplicate: impl Fn(&T, &T) -> bool,
) -> Vec<Vec<usize>> {
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by(|&a, &b| get_score(&items[b]).total_cmp(&get_score(&items[a])));
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for index in order {
        match groups.iter_mut().find(|group| is_duplicate(&items[group[0]], &items[index])) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}

/// Returns the index and IoU of the box of `others` with the highest IoU with `bounds`. Ties go to the first.
pub fn find_best_overlap<'a>(
    bounds: &OrientedBox,
    others: impl Iterator<Item = (usize, &'a OrientedBox)>,
) -> Option<(usize, f64)> {
    others.map(|(index, other)| (index, other.compute_hull_iou(bounds))).min_by(|a, b| b.1.total_cmp(&a.1))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_kept_items_suppress_others() {
        let scores_and_positions = [(0.5, 1_i32), (0.9, 0), (0.4, 2), (0.9, 9)];
        let groups = super::non_max_suppression(&scores_and_positions, |item| item.0, |a, b| (a.1 - b.1).abs() <= 1);
        assert_eq!(groups, [vec![1, 0], vec![3], vec![2]]);
    }
}
