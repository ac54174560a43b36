//! Selects the side of an object on which a goal lies: the side that the command specifies, or else the front.

use std::f64::consts::{FRAC_PI_2, PI};

use groundcap_scene::OrientedBox;

use super::search::{Criteria, GoalSearch};
use crate::speech::{Approach, Side};

/// The minimum ratio of a box's sides at which long sides and ends are distinguished.
const MIN_ELONGATION: f64 = 1.3;
const UNKNOWN_SIDE: &str = "I cannot tell which side that is";

/// Returns the goal position for `approach`, and a reply note if it may not be on the requested side. `viewpoint` is
/// the robot's position.
pub fn find_approach_position(
    search: &GoalSearch,
    criteria: Criteria,
    approach: Approach,
    viewpoint: Option<[f64; 2]>,
) -> (Option<[f64; 2]>, Option<&'static str>) {
    let (long_sides, ends) = list_face_directions(&search.target);
    let front = criteria.front.or_else(|| infer_front(search, &long_sides));
    let find_position = |side| search.find_position(&Criteria { side, front, ..criteria });
    let side = match approach {
        Approach::Any => return (find_position(None), None),
        Approach::Unsupported => return (find_position(None), Some(UNKNOWN_SIDE)),
        Approach::Side(side) => side,
    };
    let [x, y, _] = search.target.center;
    let to_robot = viewpoint.map(|position| (position[1] - y).atan2(position[0] - x));
    let sort_by_view = |mut directions: Vec<f64>| {
        let get_key = |direction: &f64| -(direction - to_robot.unwrap_or(0.0)).cos();
        directions.sort_by(|a, b| get_key(a).total_cmp(&get_key(b)));
        directions
    };
    let offset = match side {
        Side::Back => PI,
        Side::Left => -FRAC_PI_2,
        Side::Right => FRAC_PI_2,
        Side::Front | Side::End => 0.0,
    };
    let (directions, note) = match front {
        _ if side == Side::End => (sort_by_view(ends), None),
        Some(front) => (vec![front + offset], None),
        None if to_robot.is_some() => {
            (vec![sort_by_view([long_sides, ends].concat())[0] + offset], Some("I take its sides as seen from here"))
        }
        None => return (find_position(None), Some(UNKNOWN_SIDE)),
    };
    match directions.into_iter().find_map(|direction| find_position(Some(direction))) {
        Some(position) => (Some(position), note),
        None => (find_position(None), Some("I see no free floor on that side, so my goal is on another")),
    }
}

/// Returns the direction of the only one of `faces` that has free floor in front of it and none behind it, as furniture
/// stands with its back to a wall. `faces` holds pairs of opposite directions.
fn infer_front(search: &GoalSearch, faces: &[f64]) -> Option<f64> {
    let is_open = |&face: &f64| search.find_position(&Criteria { side: Some(face), ..Criteria::ANY }).is_some();
    let mut fronts = faces.chunks(2).filter_map(|pair| match (is_open(&pair[0]), is_open(&pair[1])) {
        (true, false) => Some(pair[0]),
        (false, true) => Some(pair[1]),
        _ => None,
    });
    fronts.next().filter(|_| fronts.next().is_none())
}

/// Returns the outward directions of a box's long sides, and of its ends. A square box has four of each.
fn list_face_directions(&OrientedBox { size: [width, depth, _], yaw, .. }: &OrientedBox) -> (Vec<f64>, Vec<f64>) {
    let (along_x, along_y) = (vec![yaw, yaw + PI], vec![yaw + FRAC_PI_2, yaw - FRAC_PI_2]);
    match width / depth {
        ratio if ratio >= MIN_ELONGATION => (along_y, along_x),
        ratio if ratio <= MIN_ELONGATION.recip() => (along_x, along_y),
        _ => ([&along_x[..], &along_y].concat(), [along_x, along_y].concat()),
    }
}
