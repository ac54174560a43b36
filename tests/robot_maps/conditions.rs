//! Seeded transformations that embed a scanned room in a building.

use groundcap_scene::Cloud;
use rand::{Rng, RngExt};

const SLAB_SPACING: f64 = 0.04;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Plain,
    /// A lower floor area beside the room.
    Landing,
    /// The whole room lies a step above a larger floor.
    RaisedRoom,
    /// A step crosses the room, including any furniture on its line.
    Step,
    /// A 1:12 slope starts in the room or before it.
    Ramp,
    Reflections,
    Outliers,
    Tilt,
    /// Other rooms lie above and below.
    Storeys,
}

type Point = [f64; 3];

pub struct Variant {
    pub cloud: Cloud,
    /// Maps a point of the variant to the coordinates of the unmodified scan.
    pub to_plain: Box<dyn Fn(Point) -> Point>,
}

impl Condition {
    pub const CHANGED: [Self; 8] = [
        Self::Landing,
        Self::RaisedRoom,
        Self::Step,
        Self::Ramp,
        Self::Reflections,
        Self::Outliers,
        Self::Tilt,
        Self::Storeys,
    ];

    /// Applies the condition to `room`, whose floor is at z = 0. `rooms` supplies other storeys.
    pub fn apply(self, room: &Cloud, rooms: &[&Cloud], rng: &mut impl Rng) -> Variant {
        let points: Vec<(Point, [u8; 3])> = list_points(room).collect();
        let axis = rng.random_range(0..2);
        let find_quantile = |axis: usize, fraction: f64| {
            let mut values: Vec<f64> = points.iter().map(|(point, _)| point[axis]).collect();
            values.sort_by(f64::total_cmp);
            values[((values.len() - 1) as f64 * fraction) as usize]
        };
        let make_slab = |gap: f64, side: f64, z: f64| -> Vec<_> {
            let mut corner = [find_quantile(0, 0.02), find_quantile(1, 0.02)];
            corner[axis] = find_quantile(axis, 0.999) + gap;
            let count = (side / SLAB_SPACING) as u32;
            let offsets = (0..count * count)
                .map(|index| [index / count, index % count].map(|step| f64::from(step) * SLAB_SPACING));
            offsets.map(|[x, y]| ([corner[0] + x, corner[1] + y, z], [120; 3])).collect()
        };
        // `lift` maps a coordinate along `axis` to a z offset, `rotation` is a rotation vector, and `extra` holds added
        // points.
        let (mut lift, mut rotation, mut extra): (Box<dyn Fn(f64) -> f64>, Point, _) =
            (Box::new(|_| 0.0), [0.0; 3], Vec::new());
        match self {
            Self::Plain => {}
            Self::Landing => extra = make_slab(0.3, rng.random_range(1.5..3.0), -rng.random_range(0.3..1.5)),
            Self::RaisedRoom => {
                let rise = rng.random_range(0.2..0.6);
                (lift, extra) = (Box::new(move |_| rise), make_slab(0.0, 5.0, 0.0));
            }
            Self::Step => {
                let (edge, rise) = (find_quantile(axis, rng.random_range(0.4..0.6)), rng.random_range(0.2..0.6));
                let is_rising: bool = rng.random();
                lift = Box::new(move |position| if (position > edge) == is_rising { rise } else { 0.0 });
            }
            Self::Ramp => {
                let start = find_quantile(axis, rng.random_range(-0.3..0.5_f64).max(0.0));
                lift = Box::new(move |position| (position - start).max(0.0) / 12.0);
            }
            Self::Reflections => {
                let mirrored = points.iter().filter(|_| rng.random_bool(0.05));
                extra = mirrored.map(|&([x, y, z], colour)| ([x, y, -z], colour)).collect();
            }
            Self::Outliers => {
                let radii = [300.0, 300.0, [300.0, 30.0, 3.0][rng.random_range(0..3)]];
                let sample_outlier = |_| (radii.map(|radius| rng.random_range(-radius..radius)), [200; 3]);
                extra = (0..points.len() * 3 / 100).map(sample_outlier).collect();
            }
            Self::Tilt => {
                let (sin, cos) = rng.random_range(0.0..std::f64::consts::TAU).sin_cos();
                rotation = [cos, sin, 0.0].map(|value| value * 35.0_f64.to_radians());
            }
            Self::Storeys => {
                for sign in [-1.0, 1.0] {
                    let (other, height) = (rooms[rng.random_range(0..rooms.len())], rng.random_range(2.8..3.4));
                    extra.extend(list_points(other).map(|([x, y, z], colour)| ([x, y, z + sign * height], colour)));
                }
            }
        }
        let moved = points.iter().map(|&(point, colour)| {
            (rotate_point([point[0], point[1], point[2] + lift(point[axis])], rotation), colour)
        });
        let (positions, colours) =
            moved.chain(extra).map(|(point, colour)| (point.map(|value| value as f32), colour)).unzip();
        let to_plain = move |point: Point| {
            let point = rotate_point(point, rotation.map(|value| -value));
            [point[0], point[1], point[2] - lift(point[axis])]
        };
        Variant { cloud: Cloud { positions, colours: Some(colours) }, to_plain: Box::new(to_plain) }
    }
}

fn list_points(cloud: &Cloud) -> impl Iterator<Item = (Point, [u8; 3])> {
    cloud.positions.iter().map(|point| point.map(f64::from)).zip(cloud.colours.iter().flatten().copied())
}

fn rotate_point(point: Point, rotation: Point) -> Point {
    (nalgebra::Rotation3::new(rotation.into()) * nalgebra::Vector3::from(point)).into()
}
