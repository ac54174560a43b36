//! Tests list grounding, external detections, rooms and questions on a static map.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use groundcap_engine::{DetectionError, Intent, Map, Mapper, Object, Parameters, RobotPose, Status};

use crate::fake_grounder::FakeGrounder;
use crate::rooms::*;

pub const MUG: [f64; 3] = [TABLE[0] + 0.3, TABLE[1], 0.76];

pub fn make_box(label: &str, center: [f64; 3], size: [f64; 3]) -> Object {
    Object { label: label.into(), score: 0.95, center, size, ..Object::default() }
}

fn make_floor_box(label: &str, [x, y]: [f64; 2], height: f64) -> Object {
    make_box(label, [x, y, height / 2.0], [0.5, 0.5, height])
}

fn build_map(model: FakeGrounder, site: &Site, detections: &[Object]) -> Arc<Map<FakeGrounder>> {
    let mut mapper = Mapper::new(Arc::new(model), &Parameters::default());
    mapper.add_detections(detections).unwrap();
    mapper.build_scan(&site.to_scan()).unwrap()
}

fn list_models() -> [FakeGrounder; 2] {
    [FakeGrounder::default(), FakeGrounder::with_list_interface()]
}

/// Returns a living room, and beside it two empty rooms in a row, joined by doorways.
pub fn make_apartment() -> Site {
    let add_room = |site: Site, x: f64| {
        site.with_floor([x - 0.15, 0.0], [x + 4.0, DEPTH]).with_walls([x, 0.0], [x + 4.0, DEPTH], 2.4)
    };
    let flat = add_room(add_room(Site::make_room(), 6.15), 10.3);
    let is_doorway = |x: f64| (5.9..6.3).contains(&x) || (10.05..10.4).contains(&x);
    flat.without_points(|[x, y, z]| is_doorway(x) && (2.2..3.1).contains(&y) && (0.01..2.05).contains(&z))
}

/// Returns the fittings of a kitchen in the second room of the flat, and of a bathroom in the third.
pub fn list_room_fixtures() -> Vec<Object> {
    let fittings = [("stove", [7.0, 0.4]), ("sink", [9.6, 0.4]), ("toilet", [13.5, 0.4]), ("sink", [10.8, 0.4])];
    fittings.map(|(label, position)| make_floor_box(label, position, 0.85)).into()
}

#[test]
fn any_label_of_another_detector_can_be_a_target_or_an_anchor() {
    let detections = [
        make_box("Coffee_Mug", MUG, [0.1; 3]),
        make_box("coffee mug", [SOFA[0], SOFA[1], 0.5], [0.1; 3]),
        make_floor_box("toy truck", [5.0, 1.0], 0.3),
    ];
    for model in list_models() {
        let map = build_map(model, &Site::make_room(), &detections);
        for (text, position) in [
            ("go to the toy truck", [5.0, 1.0]),
            ("go to the truck", [5.0, 1.0]),
            ("go to the coffee mug on the table", [MUG[0], MUG[1]]),
        ] {
            let answer = map.ground(text, None);
            assert!(answer.should_move && is_at(&answer.candidates[0], position), "{answer:?}");
        }
        assert_eq!(map.ground("go to the mug", None).status, Status::Ambiguous);
        assert_eq!(map.ground("go to the bucket", None).status, Status::NotFound);
    }
}

#[test]
fn boxes_of_two_detectors_merge_and_a_disputed_label_needs_confirmation() {
    let detections = [
        make_box("couch", [SOFA[0], SOFA[1], 0.25], [1.8, 0.9, 0.5]),
        make_box("crate", [TABLE[0], TABLE[1], 0.35], [1.4, 0.8, 0.7]),
    ];
    let map = build_map(FakeGrounder::default(), &Site::make_room(), &detections);
    let mut labels: Vec<String> = map.objects().unwrap().into_iter().map(|object| object.label).collect();
    labels.sort();
    assert_eq!(labels, ["chair", "chair", "couch", "crate"]);
    assert!(map.ground("go to the sofa", None).should_move && map.ground("go to the crate", None).should_move);
    assert_eq!(map.ground("go to the table", None).reply, "Do you mean the crate?");
}

#[test]
fn invalid_boxes_are_rejected() {
    let mut mapper = Mapper::new(Arc::new(FakeGrounder::default()), &Parameters::default());
    let mut add = |label: &str, x: f64, side: f64| mapper.add_detections(&[make_box(label, [x, 0.0, 0.0], [side; 3])]);
    assert_eq!(add("41", 0.0, 1.0), Err(DetectionError::NumericLabel("41".into())));
    for label in ["", "mug\u{1b}[2J", &"a".repeat(65), &"İ".repeat(40)] {
        assert_eq!(add(label, 0.0, 1.0), Err(DetectionError::InvalidLabel(label.into())));
    }
    for (x, side) in [(f64::NAN, 1.0), (0.0, 0.0), (0.0, -1.0), (0.0, 300.0)] {
        assert_eq!(add("mug", x, side), Err(DetectionError::InvalidBox("mug".into())));
    }
}

#[test]
fn closest_and_farthest_span_the_tiles_of_a_hall() {
    let mut hall = Site::default().with_floor([0.0; 2], [24.0, 5.0]).with_walls([0.0; 2], [24.0, 5.0], 2.4);
    hall = [3.0, 9.0, 15.0, 22.0].into_iter().fold(hall, |hall, x| hall.with_object("chair", [x, 1.0], [0.45; 2]));
    hall = hall.with_object("sofa", [17.0, 4.0], [1.9, 0.9]);
    for model in list_models() {
        let map = build_map(model, &hall, &[]);
        assert!(map.tile_count() > 2);
        for (text, x) in [
            ("go to the chair farthest from the sofa", 3.0),
            ("go to the chair that is furthest away from the couch", 3.0),
            ("go to the closest chair to the sofa", 15.0),
        ] {
            let answer = map.ground(text, None);
            assert!(answer.should_move && is_at(&answer.candidates[0], [x, 1.0]), "{answer:?}");
        }
    }
}

#[test]
fn preselected_list_is_bounded_and_contains_the_target() {
    let make_stool = |index: u32| make_floor_box("stool", [10.0 + f64::from(index % 70), f64::from(index / 70)], 0.5);
    let mut detections: Vec<Object> = (0..4900).map(make_stool).collect();
    detections.push(make_box("guitar", [50.4, 33.0, 0.5], [0.2, 0.2, 1.0]));
    let model = FakeGrounder::with_list_interface();
    let probe = model.probe.clone();
    let map = build_map(model, &Site::make_room(), &detections);
    for text in ["the stool closest to the guitar", "the stool by the guitar"] {
        let answer = map.ground(text, None);
        assert!(is_at(&answer.candidates[0], [50.0, 33.0]), "{answer:?}");
    }
    let answer = map.ground("the nearest stool", Some(RobotPose { position: [70.2, 60.6, 0.0], yaw: 0.0 }));
    assert!(is_at(&answer.candidates[0], [70.0, 61.0]), "{answer:?}");
    assert!(map.ground("go to the stool", None).reply.starts_with("I see at least 24 stools that fit"));
    assert_eq!(map.ground("how many stools are there?", None).reply, "I see 4900 stools.");
    assert!((1..=192).contains(&probe.max_list_length.load(SeqCst)));
}

#[test]
fn rooms_are_named_by_their_objects_and_scope_a_phrase() {
    let flat = make_apartment();
    for model in list_models() {
        let map = build_map(model, &flat, &list_room_fixtures());
        let mut rooms = map.list_rooms();
        rooms.sort_by(|a, b| a.center[0].total_cmp(&b.center[0]));
        assert_eq!(
            Vec::from_iter(rooms.iter().map(|room| room.label.as_str())),
            ["living room", "kitchen", "bathroom"]
        );
        for (text, range) in [
            ("go to the kitchen", 6.4..9.9),
            ("Go into the restroom.", 10.5..14.0),
            ("enter the living room", 0.2..5.8),
            ("go through the kitchen into the bathroom", 10.5..14.0),
        ] {
            let answer = map.ground(text, None);
            assert!(answer.should_move && range.contains(&answer.goal.position[0]), "{answer:?}");
        }
        for (text, x) in [
            ("go to the kitchen sink", 9.6),
            ("go to the kitchen's sink", 9.6),
            ("go to the sink in the bathroom", 10.8),
        ] {
            let answer = map.ground(text, None);
            assert!(answer.should_move && is_at(&answer.candidates[0], [x, 0.4]), "{answer:?}");
        }
        for (text, reply) in [
            ("go to the bedroom", "I cannot find the bedroom, so I am not moving."),
            ("go to the sofa in the kitchen", "I cannot find the sofa in the kitchen, so I am not moving."),
            ("go to the bedroom sofa", "Do you mean the sofa (I see no bedroom)?"),
            (
                "go to the kitchen if I call",
                "I found the kitchen, but I am not going there, as the order may be conditional or for later.",
            ),
        ] {
            assert_eq!(map.ground(text, None).reply, reply);
        }
        let (_, question) = map.ground_in_dialogue("go to the sink", None, None);
        let mut replies = question.as_ref().unwrap().list_replies();
        replies.sort_unstable();
        assert_eq!(replies, ["the one in the bathroom", "the one in the kitchen"]);
        let (answer, _) = map.ground_in_dialogue("in the kitchen", None, question.as_ref());
        assert!(answer.should_move && is_at(&answer.candidates[0], [9.6, 0.4]), "{answer:?}");
    }
}

#[test]
fn gaps_in_outer_walls_and_tall_furniture_do_not_change_the_rooms() {
    // Adds points behind the long wall, and gaps in that wall in the first and the last room.
    let site = make_apartment().with_floor([0.0, DEPTH], [14.3, DEPTH + 0.15]);
    let is_gap = |x: f64| (1.0..1.3).contains(&x) || (12.0..12.3).contains(&x);
    let site = site.without_points(|[x, y, z]| is_gap(x) && y > DEPTH - 0.05 && z > 0.0);
    // Adds shelves across the kitchen, and a pillar in the bathroom.
    let site = site.with_walls([6.2, 1.8], [9.1, 2.0], 1.6).with_walls([11.9, 2.2], [12.7, 2.8], 2.4);
    let mut rooms = build_map(FakeGrounder::default(), &site, &list_room_fixtures()).list_rooms();
    rooms.sort_by(|a, b| a.center[0].total_cmp(&b.center[0]));
    assert_eq!(rooms.len(), 3, "{rooms:?}");
    for (room, x) in rooms.iter().zip([3.0, 8.15, 12.3]) {
        assert!((room.center[0] - x).abs() < 0.4 && (room.center[1] - DEPTH / 2.0).abs() < 0.3, "{room:?}");
    }
}

#[test]
fn one_toilet_in_a_living_room_makes_no_bathroom() {
    let toilet = Object { score: 0.6, ..make_floor_box("toilet", [5.0, 1.0], 0.85) };
    let map = build_map(FakeGrounder::default(), &Site::make_room(), &[toilet]);
    assert_eq!(map.ground("go to the bathroom", None).status, Status::NotFound);
}

#[test]
fn object_missed_by_another_detector_is_reported_as_uncertain() {
    let count_chairs = |detections: &[Object]| {
        build_map(FakeGrounder::default(), &Site::make_room(), detections).ground("how many chairs", None).reply
    };
    let chair = make_floor_box("chair", CHAIR_BY_SOFA, 0.9);
    let mug = make_box("mug", MUG, [0.1; 3]);
    assert_eq!(count_chairs(std::slice::from_ref(&chair)), "I see 2 chairs.");
    assert_eq!(count_chairs(std::slice::from_ref(&mug)), "I see 2 chairs.");
    assert_eq!(count_chairs(&[chair, mug]), "I see 1 chair, and possibly 1 more.");
}

#[test]
fn detector_label_spellings_are_normalised() {
    for (label, expected) in [
        ("mouse_(computer_equipment)", "mouse"),
        ("mug (blue)", "mug (blue)"),
        ("\u{feff}Cafe\u{301}\u{a0}Mug ", "café mug"),
    ] {
        let map = build_map(FakeGrounder::default(), &Site::make_room(), &[make_box(label, MUG, [0.1; 3])]);
        assert!(map.iter_detections().any(|object| object.label == expected), "{label}");
    }
}

#[test]
fn questions_are_answered_and_never_move_the_robot() {
    let detections = [list_room_fixtures(), vec![make_box("mug", MUG, [0.1; 3])]].concat();
    let map = build_map(FakeGrounder::with_list_interface(), &make_apartment(), &detections);
    let robot = Some(RobotPose { position: [4.4, 2.6, 0.0], yaw: 0.0 });
    for (text, status, reply) in [
        ("How many chairs are there?", Status::Found, "I see 2 chairs."),
        ("can you tell me how many sinks there are in the kitchen", Status::Found, "I see 1 sink in the kitchen."),
        ("how many chairs are next to the sofa", Status::Found, "I see 1 chair next to the sofa."),
        ("how many chairs and tables are there", Status::Found, "I see 2 chairs and 1 table."),
        ("how many things are on the table", Status::Found, "I see 1 mug on the table."),
        ("how many chairs are in the garage", Status::NotFound, "I see no garage."),
        ("is there a mug on the table?", Status::Found, "Yes, I see 1 mug on the table."),
        ("is there a mug on a chair?", Status::NotFound, "No, I see no mug on a chair."),
        ("is there a mug on the piano?", Status::NotFound, "I see no piano."),
        ("is there a sofa or a bed", Status::Found, "I see 1 sofa."),
        ("is there a piano or a bed", Status::NotFound, "I see no piano or bed."),
        ("are there three chairs?", Status::Found, "I see 2 chairs."),
        ("are there more than 2 chairs?", Status::Found, "I see 2 chairs."),
        ("isn't there a sofa?", Status::Found, "Yes, I see 1 sofa."),
        ("is there anyone here", Status::NotFound, "No, I see no person."),
        ("what is near the mug", Status::Found, "I see 1 chair and 1 table near the mug."),
        ("count the beds", Status::NotFound, "I see no bed."),
        ("how many rooms are there", Status::Found, "I see 1 bathroom, 1 kitchen and 1 living room."),
        ("Is there a couch?", Status::Found, "Yes, I see 1 sofa."),
        ("are there any chairs in the kitchen?", Status::NotFound, "No, I see no chair in the kitchen."),
        ("do you see a kitchen", Status::Found, "Yes, I see 1 kitchen."),
        ("What color is the mug?", Status::Found, "The mug is red."),
        ("what colour is the sofa", Status::Found, "I cannot tell the colour of the sofa."),
        ("what's on the table?", Status::Found, "I see 1 mug on the table."),
        ("what is on the sofa", Status::NotFound, "I see nothing on the sofa."),
        ("what is next to the sofa", Status::Found, "I see 1 chair next to the sofa."),
        ("what is in the kitchen", Status::Found, "I see 1 sink and 1 stove in the kitchen."),
        ("Where is the mug?", Status::Found, "I found the mug in the living room, on the table."),
        ("find all the chairs", Status::Found, "I see 2 chairs."),
        ("describe the thing on your left", Status::Found, "That is a sofa."),
        ("what is on your left?", Status::Found, "That is a sofa."),
        ("where are you", Status::NotACommand, "I am in the living room, near the sofa."),
    ] {
        let answer = map.ground(text, robot);
        assert_eq!((answer.status, answer.reply.as_str(), answer.should_move), (status, reply, false), "{text}");
        let is_search = text.starts_with("Where") || text.starts_with("find");
        assert_eq!(answer.intent, if is_search { Intent::Find } else { Intent::Question }, "{text}");
    }
    let (_, question) = map.ground_in_dialogue("what is next to the chair", robot, None);
    let (answer, _) = map.ground_in_dialogue("the one by the sofa", robot, question.as_ref());
    assert_eq!((answer.reply.as_str(), answer.should_move), ("I see 1 sofa next to the chair.", false));
}

#[test]
fn questions_about_ability_restricted_commands_and_late_stops_do_not_move_the_robot() {
    let map = build_map(FakeGrounder::default(), &Site::make_room(), &[]);
    for text in [
        "Can you reach the sofa?",
        "could you get to the sofa",
        "go to the sofa only with Anna",
        "go to the sofa together with Anna",
    ] {
        assert!(!map.ground(text, None).should_move, "{text}");
    }
    for text in ["Can you go to the sofa?", "can you please get to the sofa", "go to the only sofa"] {
        assert!(map.ground(text, None).should_move, "{text}");
    }
    for (before, after) in [(200, 0), (200, 200), (20_000, 0), (20_000, 20_000)] {
        let text = format!("{} stop {}", "chair ".repeat(before), "chair ".repeat(after));
        assert_eq!(map.ground(&text, None).intent, Intent::Stop);
    }
}
