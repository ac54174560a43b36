//! Tests of phrase semantics in small scenes with known answers, and of the word lists.

use super::facts::Facts;
use super::nouns::{NOUNS, Noun};
use super::phrase::{Attribute, Condition, Phrase, Relation, Superlative};
use super::wording::{UNKNOWN, WORDING};
use super::{describe_object, list_true_facts};
use crate::colour::COLOURS;
use crate::kinds::{CLASSES, Kind};
use crate::objects::{Appearance, Object};
use crate::space::{Bounds, Pose, V3, v3};

fn get_colour_index(name: &str) -> usize {
    COLOURS.iter().position(|&known| known == name).unwrap()
}

/// Builds a cube on the x axis.
fn build_cube(kind: Kind, x: f32, side: f32, material: &str) -> Object {
    let plausible = COLOURS.iter().map(|&name| f32::from(name == material)).collect();
    Object {
        kind,
        class: kind.class().unwrap(),
        bounds: Bounds::from_size(V3::repeat(side)).transform_by(Pose::from_xyz(x, 0.0, 0.0)),
        oriented_box: Default::default(),
        size: V3::repeat(side),
        front: v3(0.0, 1.0, 0.0),
        round: false,
        mounted: false,
        support: None,
        cluttered: false,
        supports_items: false,
        partial: false,
        points: [0, 0],
        appearance: Appearance { colour: Some(get_colour_index(material)), plausible, wooden: 0.0, lightness: 0.5 },
    }
}

fn parse_phrase(name: &str) -> Phrase {
    Phrase::from_noun(NOUNS.iter().find(|noun| noun.names.trained[0] == name).unwrap())
}

/// Builds a door, two red chairs with a blue one between them, and a desk.
fn build_row() -> [Object; 5] {
    [
        build_cube(Kind::Door, 0.0, 0.8, "white"),
        build_cube(Kind::Chair, 0.9, 0.5, "red"),
        build_cube(Kind::Chair, 4.0, 0.5, "blue"),
        build_cube(Kind::Chair, 7.0, 0.8, "red"),
        build_cube(Kind::Desk, 8.2, 1.0, "brown"),
    ]
}

#[test]
fn conditions_select_the_expected_objects() {
    let objects = build_row();
    let facts = Facts::without_walls(&objects);
    let chairs = |condition| parse_phrase("chair").with_condition(condition).resolve_targets(&facts).unwrap();
    assert_eq!(chairs(Condition::Is(Attribute::Colour(get_colour_index("red")))), [1, 3]);
    assert_eq!(chairs(Condition::IsNot(Attribute::Colour(get_colour_index("red")))), [2]);
    assert_eq!(chairs(Condition::Linked(Relation::NextTo, parse_phrase("door"))), [1]);
    assert_eq!(chairs(Condition::NotLinked(Relation::NextTo, parse_phrase("door"))), [2, 3]);
    assert_eq!(chairs(Condition::Linked(Relation::Farthest, parse_phrase("door"))), [3]);
    assert_eq!(chairs(Condition::Most(Superlative::Big)), [3]);
    assert_eq!(chairs(Condition::Most(Superlative::Central)), [2]);
    assert!(chairs(Condition::Is(Attribute::Colour(get_colour_index("green")))).is_empty());
    assert!(chairs(Condition::Linked(Relation::Near, parse_phrase("sofa"))).is_empty());
}

#[test]
fn nested_anchor_phrase_is_resolved() {
    let objects = build_row();
    let facts = Facts::without_walls(&objects);
    let by_chair = |material| {
        Condition::Linked(
            Relation::NextTo,
            parse_phrase("chair").with_condition(Condition::Is(Attribute::Colour(get_colour_index(material)))),
        )
    };
    assert_eq!(parse_phrase("desk").with_condition(by_chair("red")).resolve_targets(&facts).unwrap(), [4]);
    assert_eq!(parse_phrase("desk").with_condition(by_chair("red")).find_anchors(&facts, Some(4)), [3]);
    assert!(parse_phrase("desk").with_condition(by_chair("blue")).resolve_targets(&facts).unwrap().is_empty());
}

#[test]
fn near_tie_has_no_ground_truth() {
    let near_door = |x| {
        let objects = [
            build_cube(Kind::Door, 0.0, 0.8, "white"),
            build_cube(Kind::Chair, 0.8, 0.5, "red"),
            build_cube(Kind::Chair, x, 0.5, "red"),
        ];
        parse_phrase("chair")
            .with_condition(Condition::Linked(Relation::Near, parse_phrase("door")))
            .resolve_targets(&Facts::without_walls(&objects))
    };
    assert_eq!(near_door(-0.82), Some(vec![1, 2]));
    assert_eq!(near_door(-1.0), None);
    assert_eq!(near_door(-1.5), Some(vec![1]));
}

#[test]
fn table_matches_a_desk_only_without_an_exact_match() {
    let objects = [build_cube(Kind::Desk, 0.0, 1.0, "brown"), build_cube(Kind::Table, 3.0, 1.0, "brown")];
    assert_eq!(parse_phrase("table").resolve_targets(&Facts::without_walls(&objects)).unwrap(), [1]);
    assert_eq!(parse_phrase("table").resolve_targets(&Facts::without_walls(&objects[..1])).unwrap(), [0]);
}

#[test]
fn descriptions_distinguish_distractors() {
    let objects = build_row();
    let facts = Facts::without_walls(&objects);
    assert_eq!(describe_object(&facts, 1)[0], "a red chair next to the door");
    assert_eq!(describe_object(&facts, 3)[0], "a red chair next to the desk");
}

#[test]
fn fact_list_excludes_false_statements() {
    let objects = build_row();
    let sayable = list_true_facts(&Facts::without_walls(&objects), 1);
    let has = |words: &str| sayable.iter().any(|it| it == words);
    assert!(
        ["red", "next to the door", "near the white door", "red chair farthest from the desk"].map(has) == [true; 4]
    );
    assert!(
        ["blue", "next to the desk", "on the door", "chair closest to the desk", "in the corner"].map(has)
            == [false; 5]
    );
}

#[test]
fn left_and_right_use_the_viewpoint_facing_the_anchor() {
    // The picture faces +y, so +x is on the left of a person facing it.
    let picture = Object { mounted: true, ..build_cube(Kind::Picture, 0.0, 0.6, "white") };
    let objects = [picture, build_cube(Kind::Chair, 1.0, 0.5, "red"), build_cube(Kind::Chair, -1.0, 0.5, "red")];
    let chairs = |link| {
        parse_phrase("chair")
            .with_condition(Condition::Linked(link, parse_phrase("picture")))
            .resolve_targets(&Facts::without_walls(&objects))
    };
    assert_eq!([Relation::LeftOf, Relation::RightOf].map(chairs), [Some(vec![1]), Some(vec![2])]);
}

#[test]
fn every_class_has_a_kind_and_every_kind_a_name() {
    for &class in CLASSES {
        assert!(Kind::LABELLED.iter().any(|kind| kind.class() == Some(class)), "{class}");
    }
    for &kind in Kind::LABELLED {
        assert_eq!(Some(Noun::from_kind(kind).names.trained[0]), kind.class());
        let has_noun = NOUNS.iter().any(|noun| !noun.is_purpose() && noun.exact.contains(&kind));
        assert_eq!(has_noun, kind != Kind::Unknown, "{kind:?}");
    }
}

#[test]
fn training_split_excludes_held_out_wording_and_unknown_words_match_no_class() {
    let lists = || WORDING.values().chain(UNKNOWN.iter()).chain(NOUNS.iter().map(|noun| &noun.names));
    for word in lists().flat_map(|list| &list.held_out) {
        assert!(lists().all(|list| !list.trained.contains(word)), "{word}");
    }
    for word in UNKNOWN.iter().flat_map(|list| list.trained.iter().chain(&list.held_out)) {
        assert!(NOUNS.iter().all(|noun| !noun.names.trained.contains(word)), "{word}");
    }
}
