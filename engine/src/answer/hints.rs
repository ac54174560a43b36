//! Phrases that distinguish the options of an `ambiguous` answer.

use groundcap_scene::messages::Object;

use super::wording::{get_short_description, to_noun};

/// `MAX_ANCHOR_DISTANCE` bounds the distance from an anchor to its option. Every other option must be farther by
/// `ANCHOR_MARGIN`. Both are in metres.
const MAX_ANCHOR_DISTANCE: f64 = 1.0;
const ANCHOR_MARGIN: f64 = 0.5;
/// The minimum volume ratio of a size hint, and the minimum height difference in metres of a height hint.
const MIN_VOLUME_RATIO: f64 = 1.6;
const MIN_HEIGHT_DIFFERENCE: f64 = 0.4;

/// Returns, for each of the first `spoken_count` options, a phrase that matches no other option: its class, an anchor,
/// its description if that `is_unique`, its size or height, or its distance from an anchor. The list ends before the
/// first option without such a phrase.
pub fn find_hints(
    options: &[&Object],
    spoken_count: usize,
    anchors: &[&Object],
    is_unique: impl Fn(&Object) -> bool,
) -> Vec<String> {
    let list_others = |option: &Object| Vec::from_iter(options.iter().copied().filter(|other| other.id != option.id));
    let find_anchor = |option: &Object| find_near_anchor(option, &list_others(option), anchors);
    let find_hint = |option: &&Object| {
        let others = list_others(option);
        let mut other_anchors = others.iter().take(spoken_count).filter_map(|other| find_anchor(other));
        let is_distinct =
            |phrase: &String| !other_anchors.any(|anchor| phrase.contains(&anchor.label)) && is_unique(option);
        describe_by_class(option, &others)
            .or_else(|| find_anchor(option).map(|anchor| format!("the one by the {}", to_noun(&anchor.label))))
            .or_else(|| describe_by_caption(option, &others).filter(is_distinct))
            .or_else(|| describe_by_size(option, &others))
            .or_else(|| describe_by_distance(option, &others, anchors))
    };
    options.iter().take(spoken_count).map_while(find_hint).collect()
}

fn has_specific_label(object: &Object) -> bool {
    to_noun(&object.label) != "object"
}

fn compute_distance(option: &Object, anchor: &Object) -> f64 {
    anchor.bounds().compute_xy_distance([option.center[0], option.center[1]])
}

fn describe_by_class(option: &Object, others: &[&Object]) -> Option<String> {
    let is_only_one = has_specific_label(option) && others.iter().all(|other| other.label != option.label);
    is_only_one.then(|| format!("the {}", to_noun(&option.label)))
}

fn find_near_anchor<'a>(option: &Object, others: &[&Object], anchors: &[&'a Object]) -> Option<&'a Object> {
    let is_distinctive = |anchor: &Object| {
        let iter_same_class = || anchors.iter().filter(|other| other.label == anchor.label);
        let min_distance = compute_distance(option, anchor) + ANCHOR_MARGIN;
        let is_farther = |other| iter_same_class().all(|same| compute_distance(other, same) > min_distance);
        option.label != anchor.label && others.iter().all(|other| other.label != anchor.label && is_farther(other))
    };
    let near = anchors
        .iter()
        .copied()
        .filter(|anchor| compute_distance(option, anchor) < MAX_ANCHOR_DISTANCE && has_specific_label(anchor));
    near.filter(|anchor| is_distinctive(anchor))
        .min_by(|a, b| compute_distance(option, a).total_cmp(&compute_distance(option, b)))
}

/// Returns the description of `option`, unless it is contained in that of one of `others`.
fn describe_by_caption(option: &Object, others: &[&Object]) -> Option<String> {
    let phrase = get_short_description(option)?;
    others.iter().all(|other| !other.description.contains(phrase)).then(|| format!("the {phrase}"))
}

fn describe_by_size(option: &Object, others: &[&Object]) -> Option<String> {
    let get_log_volume =
        |object: &Object| object.size.iter().map(|side| side.max(0.1).ln()).sum::<f64>() / MIN_VOLUME_RATIO.ln();
    let get_height = |object: &Object| object.center[2] / MIN_HEIGHT_DIFFERENCE;
    let is_extreme = |measure: &dyn Fn(&Object) -> f64, sign: f64| {
        others.iter().all(|other| sign * (measure(option) - measure(other)) > 1.0)
    };
    let adjectives = [
        (is_extreme(&get_height, 1.0), "upper"),
        (is_extreme(&get_height, -1.0), "lower"),
        (is_extreme(&get_log_volume, 1.0), "big"),
        (is_extreme(&get_log_volume, -1.0), "small"),
    ];
    adjectives.iter().find(|(applies, _)| *applies).map(|(_, adjective)| format!("the {adjective} one"))
}

/// Uses the first anchor that is the only one of its class, and to which `option` is clearly the closest or farthest.
fn describe_by_distance(option: &Object, others: &[&Object], anchors: &[&Object]) -> Option<String> {
    let is_usable = |anchor: &Object| {
        let is_option = others.iter().chain([&option]).any(|option| option.label == anchor.label);
        !is_option
            && has_specific_label(anchor)
            && anchors.iter().filter(|other| other.label == anchor.label).count() == 1
    };
    [(1.0, "closest to"), (-1.0, "farthest from")].into_iter().find_map(|(sign, relation)| {
        let is_extreme = |anchor: &Object| {
            others.iter().all(|other| {
                sign * (compute_distance(other, anchor) - compute_distance(option, anchor)) > ANCHOR_MARGIN
            })
        };
        let anchor = anchors.iter().find(|anchor| is_extreme(anchor) && is_usable(anchor))?;
        Some(format!("the one {relation} the {}", to_noun(&anchor.label)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_object(id: u32, label: &str, description: &str, center: [f64; 3], side: f64) -> Object {
        Object {
            id,
            label: label.into(),
            description: description.into(),
            center,
            size: [side; 3],
            ..Object::default()
        }
    }

    /// Each option is a label, a description, a side length and a height.
    fn find_pair_hints(options: [(&str, &str, f64, f64); 2]) -> Vec<String> {
        let [first, second] = [0, 1].map(|index| {
            let (label, description, side, z) = options[index];
            make_object(index as u32, label, description, [0.0, 0.0, z], side)
        });
        find_hints(&[&first, &second], 2, &[], |option| !option.description.contains("table"))
    }

    #[test]
    fn hints_exclude_descriptions_with_another_options_anchor() {
        let small = make_object(1, "table", "a table", [0.5, 0.0, 0.3], 0.5);
        let large = make_object(2, "table", "a table near the lamp", [2.0, 0.0, 0.3], 1.0);
        let lamp = make_object(3, "lamp", "", [0.0; 3], 0.3);
        assert_eq!(find_hints(&[&small, &large], 2, &[&lamp], |_| true), ["the one by the lamp", "the big one"]);
    }

    #[test]
    fn identical_options_are_distinguished_by_their_distance_from_an_anchor() {
        let [near, far] = [3, 5].map(|x| make_object(x, "chair", "a chair", [x.into(), 0.0, 0.4], 0.5));
        let hints = find_hints(&[&near, &far], 2, &[&make_object(1, "door", "", [0.0; 3], 0.5)], |_| true);
        assert_eq!(hints, ["the one closest to the door", "the one farthest from the door"]);
    }

    #[test]
    fn hints_use_the_attribute_that_differs() {
        let chair = ("chair", "a chair", 0.5, 0.4);
        assert_eq!(find_pair_hints([chair, ("stool", "a stool", 0.5, 0.4)]), ["the chair", "the stool"]);
        let coloured = [("chair", "a red chair", 0.5, 0.4), ("chair", "an orange chair", 0.5, 0.4)];
        assert_eq!(find_pair_hints(coloured), ["the red chair", "the orange chair"]);
        assert_eq!(find_pair_hints([chair, ("chair", "a chair", 0.8, 0.4)]), ["the small one", "the big one"]);
        assert_eq!(find_pair_hints([("chair", "a chair", 0.5, 1.5), chair]), ["the upper one", "the lower one"]);
        assert!(find_pair_hints([chair, chair]).is_empty());
        assert!(find_pair_hints([("chair", "a chair at the table", 0.5, 0.4), chair]).is_empty());
    }
}
