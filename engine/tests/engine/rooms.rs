//! Generates synthetic rooms from rectangles.

use groundcap_engine::{Goal, Object, Parameters};
use groundcap_scene::{Cloud, Scan};
use nalgebra::{Isometry3, Point3};

use crate::fake_grounder::HEIGHTS;

pub const WIDTH: f64 = 6.0;
pub const DEPTH: f64 = 5.0;
/// The spacing of a building's rooms, which leaves walls 15 cm thick.
pub const PITCH: [f64; 2] = [WIDTH + 0.15, DEPTH + 0.15];
pub const TABLE: [f64; 2] = [1.5, 1.3];
pub const SOFA: [f64; 2] = [4.4, 4.1];
pub const CHAIR_BY_TABLE: [f64; 2] = [2.8, 1.3];
pub const CHAIR_BY_SOFA: [f64; 2] = [2.8, 4.1];
const SPACING: f64 = 0.04;

pub type Change = fn([f64; 3]) -> [f64; 3];

#[derive(Clone, Default)]
pub struct Site {
    pub points: Vec<[f64; 3]>,
}

impl Site {
    /// Returns a four-walled room with a table, a sofa, and one chair next to each.
    pub fn make_room() -> Self {
        let room = Self::default().with_floor([0.0; 2], [WIDTH, DEPTH]).with_walls([0.0; 2], [WIDTH, DEPTH], 2.4);
        let room = room.with_object("table", TABLE, [1.4, 0.8]).with_object("sofa", SOFA, [1.9, 0.9]);
        room.with_object("chair", CHAIR_BY_TABLE, [0.45; 2]).with_object("chair", CHAIR_BY_SOFA, [0.45; 2])
    }

    pub fn make_building(columns: u32, rows: u32) -> Self {
        let get_pose = |index: u32| {
            Isometry3::translation(f64::from(index % columns) * PITCH[0], f64::from(index / columns) * PITCH[1], 0.0)
        };
        Self {
            points: (0..columns * rows)
                .flat_map(|index| Self::make_room().transform_by(&get_pose(index)).points)
                .collect(),
        }
    }

    pub fn with_floor(self, [x0, y0]: [f64; 2], [x1, y1]: [f64; 2]) -> Self {
        self.with_rectangle([x0, y0, 0.0], [x1, y1, 0.0])
    }

    pub fn with_walls(self, [x0, y0]: [f64; 2], [x1, y1]: [f64; 2], height: f64) -> Self {
        let site = self.with_rectangle([x0, y0, 0.0], [x1, y0, height]).with_rectangle([x0, y1, 0.0], [x1, y1, height]);
        site.with_rectangle([x0, y0, 0.0], [x0, y1, height]).with_rectangle([x1, y0, 0.0], [x1, y1, height])
    }

    pub fn with_object(self, class: &str, [x, y]: [f64; 2], [width, depth]: [f64; 2]) -> Self {
        let height = HEIGHTS.iter().find(|entry| entry.0 == class).unwrap().1;
        let ([x0, y0], [x1, y1]) = ([x - width / 2.0, y - depth / 2.0], [x + width / 2.0, y + depth / 2.0]);
        self.with_walls([x0, y0], [x1, y1], height).with_rectangle([x0, y0, height], [x1, y1, height])
    }

    pub fn with_rectangle(mut self, low: [f64; 3], high: [f64; 3]) -> Self {
        let steps = |axis: usize| {
            let count = ((high[axis] - low[axis]) / SPACING).ceil();
            (0..=count as u32).map(move |step| low[axis] + (high[axis] - low[axis]) * f64::from(step) / count.max(1.0))
        };
        self.points.extend(steps(0).flat_map(|x| steps(1).flat_map(move |y| steps(2).map(move |z| [x, y, z]))));
        self
    }

    pub fn map(self, change: impl FnMut([f64; 3]) -> [f64; 3]) -> Self {
        Self { points: self.points.into_iter().map(change).collect() }
    }

    pub fn transform_by(self, pose: &Isometry3<f64>) -> Self {
        self.map(|point| (pose * Point3::from(point)).into())
    }

    pub fn without_points(mut self, is_removed: impl Fn([f64; 3]) -> bool) -> Self {
        self.points.retain(|&point| !is_removed(point));
        self
    }

    /// Colours each point by its height.
    pub fn to_scan(&self) -> Scan {
        let colours = self.points.iter().map(|point| [(point[2].rem_euclid(8.0) * 30.0) as u8, 90, 90]).collect();
        Scan::from_doubles(&self.points, Some(colours))
    }

    pub fn to_colourless_scan(&self) -> Scan {
        Cloud { colours: None, ..self.to_scan().into_cloud() }.into()
    }
}

pub fn is_at(object: &Object, [x, y]: [f64; 2]) -> bool {
    (object.center[0] - x).hypot(object.center[1] - y) < 0.08
}

/// Asserts that `goal` is on the floor of `scan`, is collision-free, and faces `object`.
pub fn assert_goal_is_safe(goal: &Goal, object: &Object, scan: &Scan) {
    let Parameters { robot_radius, robot_height, .. } = Parameters::default();
    let [x, y, z] = goal.position;
    let under = scan.positions().filter(|point| (point[0] - x).hypot(point[1] - y) < robot_radius);
    let heights: Vec<f64> = under.map(|point| point[2] - z).collect();
    assert!(heights.iter().any(|height| height.abs() < 0.1), "{goal:?} is not on floor");
    assert!(!heights.iter().any(|height| (0.15..robot_height).contains(height)), "{goal:?} is in an obstacle");
    let direction = (object.center[1] - y).atan2(object.center[0] - x);
    assert!((direction - goal.yaw).cos() > 0.99, "{goal:?} does not face {object:?}");
}
