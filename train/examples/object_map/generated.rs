//! Computes object-map metrics on generated homes and halls.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context as _, Result};
use groundcap_engine::{Map, Object, RobotPose, Status};
use groundcap_model::AnyModel;
use groundcap_scene::labels::LabelledObject;
use groundcap_scene::{Cloud, OrientedBox};
use groundcap_synth::{CLASSES, Catalogue, Home, generate_home};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::{Context, Tally, to_detections};

const FIRST_SEED: u64 = 7000;
const ROOMS_PER_HOME: usize = 5;
const HALL_LENGTHS: [f64; 4] = [10.0, 16.0, 24.0, 40.0];
const HALLS_PER_LENGTH: u64 = 5;
const HALL_WIDTH: f64 = 7.0;
const HALL_CHAIR_COUNT: usize = 6;
/// The minimum distance margin in metres between a superlative's expected answer and the next candidate.
const MIN_MARGIN: f64 = 0.5;
const BUILDING_OBJECT_COUNT: usize = 5000;
const TIMED_COMMANDS: [&str; 16] = [
    "go to the sofa",
    "go to a chair",
    "go to the nearest trash can",
    "go to the chair next to the window",
    "find the lamp on the nightstand",
    "go to the brown table",
    "go to the picture farthest from the door",
    "go to the mug on the table",
    "go to the kitchen sink",
    "go to the bedroom",
    "go to the chair",
    "where is the piano",
    "what is on the nearest table",
    "is there a mug on a desk",
    "how many chairs are there",
    "go to the big cabinet between the door and the desk",
];

pub fn measure_homes(context: &Context, home_count: u64) -> Result<()> {
    let (catalogue, mut orders) = (Catalogue::procedural(), <[Tally; 2]>::default());
    let (mut wrong_goal_count, mut questions) = (0, BTreeMap::<&str, Tally>::new());
    for seed in FIRST_SEED..FIRST_SEED + home_count {
        let home = generate_home(&catalogue, seed, ROOMS_PER_HOME);
        let maps = context.build_maps(&home.cloud.clone().into(), [&to_detections(&home.labels.objects)])?;
        for (index, (map, tally)) in maps.iter().zip(&mut orders).enumerate() {
            for room in &home.rooms[1..] {
                let answer = map.ground(&format!("go to the {}", room.name), None);
                let is_inside =
                    room.bounds.compute_xy_distance([answer.goal.position[0], answer.goal.position[1]]) == 0.0;
                wrong_goal_count += usize::from(index == 0 && answer.should_move && !is_inside);
                let details = format_args!("home {seed}, map {index}, {}: {}", room.name, answer.reply);
                context.record_result(tally, answer.should_move && is_inside, details);
            }
        }
        for (kind, text, is_true) in evaluate_questions(&home, &maps[1], seed) {
            context.record_result(questions.entry(kind).or_default(), is_true, format_args!("home {seed}: {text}"));
            questions.entry("all").or_default().add(is_true);
        }
    }
    println!(
        "orders to a room that end in it: {}, and {wrong_goal_count} goals elsewhere\n  with true boxes: {}",
        orders[0], orders[1]
    );
    questions.iter().for_each(|(kind, tally)| println!("true answers, {kind}: {tally}"));
    Ok(())
}

/// Returns the type of each question, its text with the reply, and whether the reply matches the labels.
fn evaluate_questions(home: &Home, map: &Map<AnyModel>, seed: u64) -> Vec<(&'static str, String, bool)> {
    let (objects, mut rng, mut results) = (&home.labels.objects, Pcg64Mcg::seed_from_u64(seed), Vec::new());
    let count_class = |class: &str| objects.iter().filter(|object| object.class == class).count();
    let mut ask = |kind: &'static str, text: String, is_true: &dyn Fn(Status, &str, &[Object]) -> bool| {
        let answer = map.ground(&text, None);
        let is_true = !answer.should_move && is_true(answer.status, &answer.reply, &answer.candidates);
        results.push((kind, format!("{text}: {}", answer.reply), is_true));
    };
    let named: Vec<&LabelledObject> = objects.iter().filter(|object| object.class != "object").collect();
    for _ in 0..4 {
        let class = &named[rng.random_range(0..named.len())].class;
        let plural =
            class.strip_suffix("lf").map_or(format!("{}s", class.trim_end_matches('s')), |stem| format!("{stem}lves"));
        let prefix = format!("I see {} ", count_class(class));
        ask("how many", format!("how many {plural} are there?"), &|_, reply, _| reply.starts_with(&prefix));
        let room = &home.rooms[rng.random_range(1..home.rooms.len())];
        let is_in_room = |object: &&&LabelledObject| {
            object.class == *class
                && room.bounds.compute_xy_distance([object.bounds.center[0], object.bounds.center[1]]) < 0.1
        };
        let prefix = match named.iter().filter(is_in_room).count() {
            0 => "I see no ".into(),
            count => format!("I see {count} "),
        };
        let text = format!("how many {plural} are in the {}?", room.name);
        ask("how many in a room", text, &|_, reply, _| reply.starts_with(&prefix));
        let class = CLASSES[rng.random_range(0..CLASSES.len() - 1)];
        ask("is there", format!("is there a {class}?"), &|_, reply, _| {
            reply.starts_with("Yes") == (count_class(class) > 0)
        });
    }
    let get_gap = |a: &OrientedBox, b: &OrientedBox| {
        let (a, b) = (a.hull(), b.hull());
        [0, 1, 2].map(|axis| ((a.center[axis] - b.center[axis]).abs() - (a.size[axis] + b.size[axis]) / 2.0).max(0.0))
    };
    let get_bottom = |object: &LabelledObject| object.bounds.center[2] - object.bounds.size[2] / 2.0;
    for subject in named.iter().filter(|object| count_class(&object.class) == 1).take(4) {
        let LabelledObject { class, bounds, .. } = subject;
        let position = [bounds.center[0], bounds.center[1]];
        if let Some(colour) = &subject.colour {
            ask("what colour", format!("what colour is the {class}?"), &|_, reply, _| {
                reply.starts_with("The ") && reply.split([' ', '.']).any(|word| word == colour)
            });
        }
        if let Some(room) = home.rooms.iter().find(|room| room.bounds.compute_xy_distance(position) == 0.0) {
            ask("where is", format!("where is the {class}?"), &|status, reply, candidates| {
                let is_room_true = reply.contains(room.name) || !reply.contains(" in the ");
                status == Status::Found && subject.is_matched_by(&candidates[0].bounds()) && is_room_true
            });
        }
        // Each returned object must match a label that satisfies the loose predicate (such as `is_on`). The answer may
        // be empty only if no label satisfies the strict predicate (such as `is_clearly_on`).
        let others = || objects.iter().filter(|other| other.id != subject.id);
        let is_on = |other: &LabelledObject| {
            let [x, y, _] = other.bounds.center;
            bounds.compute_xy_distance([x, y]) < 0.1
                && get_gap(bounds, &other.bounds)[2] < 0.15
                && get_bottom(other) > get_bottom(subject)
        };
        let is_clearly_on = |other: &LabelledObject| {
            is_on(other) && (get_bottom(other) - get_bottom(subject) - bounds.size[2]).abs() < 0.05
        };
        let is_within =
            |other: &LabelledObject, gap: f64| get_gap(bounds, &other.bounds).iter().all(|&value| value <= gap);
        let is_near = |other: &LabelledObject| is_within(other, 1.0);
        let is_clearly_beside =
            |other: &LabelledObject| is_within(other, 0.15) && get_bottom(other).max(get_bottom(subject)) < 0.1;
        let is_class_absent = |other: &&LabelledObject| !others().any(|same| same.class == other.class && is_on(same));
        let present = named.iter().copied().find(|other| other.id != subject.id && is_clearly_on(other));
        let absent = named.iter().copied().filter(|other| other.id != subject.id).filter(is_class_absent);
        let absent = absent.min_by_key(|other| !is_near(other));
        for (other, is_expected) in [(present, true), (absent, false)] {
            if let Some(other) = other {
                let text = format!("is there a {} on the {class}?", other.class);
                ask("is there one on", text, &|_, reply, _| reply.starts_with("Yes") == is_expected);
            }
        }
        type Predicate<'a> = &'a dyn Fn(&LabelledObject) -> bool;
        let relations: [(&str, &str, Predicate, Predicate); 2] = [
            ("what is on", "on", &is_on, &is_clearly_on),
            ("what is next to", "next to", &is_near, &is_clearly_beside),
        ];
        for (kind, preposition, is_allowed, is_required) in relations {
            ask(kind, format!("what is {preposition} the {class}?"), &|status, reply, candidates| match status {
                Status::Found => candidates
                    .iter()
                    .all(|found| others().any(|other| is_allowed(other) && other.is_matched_by(&found.bounds()))),
                _ => reply.starts_with("I see nothing") && !others().any(is_required),
            });
        }
    }
    results
}

pub fn measure_halls(context: &Context) -> Result<()> {
    let (catalogue, mut tallies) = (Catalogue::procedural(), <[Tally; 2]>::default());
    let mut homes = (FIRST_SEED..).map(|seed| generate_home(&catalogue, seed, ROOMS_PER_HOME));
    for seed in 0..HALLS_PER_LENGTH {
        let find_pair = |home: Home| {
            let find_object = |class: &str| {
                let object = home.labels.objects.iter().find(|object| object.class == class && !object.partial)?;
                Some((object.clone(), crop_object_cloud(&home.cloud, &object.bounds)))
            };
            find_object("refrigerator").zip(find_object("chair"))
        };
        let (refrigerator, chair) = homes.find_map(find_pair).context("no home has a refrigerator and a chair")?;
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        for length in HALL_LENGTHS {
            let (mut cloud, mut objects) = (make_hall(length), Vec::<LabelledObject>::new());
            while objects.len() <= HALL_CHAIR_COUNT {
                let (object, points) = if objects.is_empty() { &refrigerator } else { &chair };
                let [x, y] = [length, HALL_WIDTH].map(|side| rng.random_range(0.7..side - 0.7));
                if objects.iter().all(|other| other.bounds.compute_xy_distance([x, y]) > 1.0) {
                    append_cloud(&mut cloud, points, [x, y]);
                    let bounds = OrientedBox { center: [x, y, object.bounds.center[2]], ..object.bounds };
                    objects.push(LabelledObject { bounds, ..object.clone() });
                }
            }
            let maps = context.build_maps(&cloud.into(), [&to_detections(&objects)])?;
            let anchor = objects.remove(0).bounds.center;
            let get_distance =
                |chair: &LabelledObject| (chair.bounds.center[0] - anchor[0]).hypot(chair.bounds.center[1] - anchor[1]);
            for (relation, sign) in [("closest to", 1.0), ("farthest from", -1.0)] {
                objects.sort_by(|a, b| (sign * get_distance(a)).total_cmp(&(sign * get_distance(b))));
                let is_clear = (get_distance(&objects[0]) - get_distance(&objects[1])).abs() >= MIN_MARGIN;
                for (index, (map, tally)) in maps.iter().zip(&mut tallies).enumerate().filter(|_| is_clear) {
                    let answer = map.ground(&format!("go to the chair {relation} the refrigerator"), None);
                    let is_right =
                        answer.candidates.first().is_some_and(|best| objects[0].is_matched_by(&best.bounds()));
                    context.record_result(
                        tally,
                        is_right,
                        format_args!("{length} m, map {index}, {relation}: {}", answer.reply),
                    );
                }
            }
        }
    }
    println!("closest and farthest in halls: {}\n  with true boxes: {}", tallies[0], tallies[1]);
    Ok(())
}

pub fn measure_latency(context: &Context) -> Result<()> {
    let catalogue = Catalogue::procedural();
    let room = generate_home(&catalogue, FIRST_SEED, 1);
    time_commands(context, "1 room", room.cloud, &to_detections(&room.labels.objects))?;
    let (cloud, boxes) = make_building(&catalogue);
    time_commands(context, "120 rooms", cloud, &boxes)
}

/// Returns a grid of 24 homes and their boxes, with small objects added up to `BUILDING_OBJECT_COUNT`.
fn make_building(catalogue: &Catalogue) -> (Cloud, Vec<Object>) {
    let homes: Vec<Home> = (0..4).map(|index| generate_home(catalogue, FIRST_SEED + index, ROOMS_PER_HOME)).collect();
    let (mut cloud, mut boxes, mut rng) = (Cloud::default(), Vec::new(), Pcg64Mcg::seed_from_u64(0));
    for index in 0..24 {
        let (home, offset) = (&homes[index % homes.len()], [22.0 * (index / 6) as f64, 16.0 * (index % 6) as f64]);
        append_cloud(&mut cloud, &home.cloud, offset);
        let shift_box = |object: Object| {
            let [x, y, z] = object.center;
            Object { center: [x + offset[0], y + offset[1], z], ..object }
        };
        boxes.extend(to_detections(&home.labels.objects).into_iter().map(shift_box));
    }
    let furniture_count = boxes.len();
    while boxes.len() < BUILDING_OBJECT_COUNT {
        let Object { center: [x, y, z], size, .. } = boxes[rng.random_range(0..furniture_count)];
        let center = [
            x + rng.random_range(-0.5..0.5) * size[0],
            y + rng.random_range(-0.5..0.5) * size[1],
            z + size[2] / 2.0 + 0.05,
        ];
        let label = ["mug", "bowl", "remote control", "cell phone", "teddy bear"][boxes.len() % 5].into();
        boxes.push(Object { label, score: 0.9, center, size: [0.1; 3], ..Object::default() });
    }
    (cloud, boxes)
}

fn time_commands(context: &Context, name: &str, cloud: Cloud, boxes: &[Object]) -> Result<()> {
    let map = context.build_maps(&cloud.into(), [boxes])?.remove(1);
    // Times the object and room listing that the node runs when it publishes a map.
    let start = Instant::now();
    let (object_count, room_count) = (map.objects()?.len(), map.list_rooms().len());
    let preparation_time = start.elapsed();
    let time_command = |index: usize| {
        let robot = RobotPose { position: [1.0 + 0.01 * index as f64, 0.0, 0.0], yaw: 0.0 };
        let (text, start) = (TIMED_COMMANDS[index % TIMED_COMMANDS.len()], Instant::now());
        map.ground(text, Some(robot));
        (start.elapsed(), text)
    };
    let mut times: Vec<_> = (0..10 * TIMED_COMMANDS.len()).map(time_command).collect();
    times.sort();
    for text in TIMED_COMMANDS.iter().filter(|_| context.is_verbose) {
        let durations: Vec<_> = times.iter().filter(|time| time.1 == *text).map(|time| time.0).collect();
        println!("  {text}: {:.1?} to {:.1?}", durations[0], durations[durations.len() - 1]);
    }
    let [median, percentile] = [50, 95].map(|percent| times[times.len() * percent / 100].0);
    println!(
        "{name} ({room_count} found), {object_count} objects: median {median:.1?}, 95th percentile {percentile:.1?}"
    );
    println!("  describing all objects and segmenting the rooms: {preparation_time:.1?}");
    Ok(())
}

/// Returns the points in `bounds` above the floor, centred on x = y = 0.
fn crop_object_cloud(cloud: &Cloud, bounds: &OrientedBox) -> Cloud {
    let points = cloud.positions.iter().zip(cloud.colours.iter().flatten()).filter(|([x, y, z], _)| {
        bounds.compute_xy_distance([(*x).into(), (*y).into()]) == 0.0
            && (0.04..=bounds.size[2]).contains(&f64::from(*z))
    });
    let [center_x, center_y, _] = bounds.center.map(|value| value as f32);
    let (positions, colours) = points.map(|([x, y, z], colour)| ([x - center_x, y - center_y, *z], *colour)).unzip();
    Cloud { positions, colours: Some(colours) }
}

fn append_cloud(cloud: &mut Cloud, other: &Cloud, [x, y]: [f64; 2]) {
    cloud.positions.extend(other.positions.iter().map(|point| [point[0] + x as f32, point[1] + y as f32, point[2]]));
    cloud.colours.get_or_insert_default().extend(other.colours.iter().flatten());
}

fn make_hall(length: f64) -> Cloud {
    let [x_count, y_count, z_count] = [length, HALL_WIDTH, 2.4].map(|side| (side / 0.04) as u32);
    let mut cloud = Cloud::default();
    for (x, y) in (0..=x_count).flat_map(|x| (0..=y_count).map(move |y| (x, y))) {
        for z in 0..=if x % x_count == 0 || y % y_count == 0 { z_count } else { 0 } {
            cloud.positions.push([x, y, z].map(|index| index as f32 * 0.04));
            cloud.colours.get_or_insert_default().push(if z == 0 { [140, 112, 84] } else { [214, 210, 200] });
        }
    }
    cloud
}
