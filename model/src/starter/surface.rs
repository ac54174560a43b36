//! Measures the colours, the shape and the wall distances of any box from the points of a scene.

use std::collections::HashMap;
use std::f32::consts::TAU;

use groundcap_scene::{Attributes, COLOURS, OrientedBox};

use super::Bounds;

/// The quantisation step of stored point coordinates, in metres.
const RESOLUTION: f32 = 0.01;
/// The side in metres of the floor plan's cells.
const CELL_SIZE: f32 = 0.1;
/// Minimum number of occupied layers of `LAYER_HEIGHT` metres in a wall cell, excluding the floor layer.
const MIN_WALL_LAYERS: u32 = 5;
const LAYER_HEIGHT: f32 = 0.2;
/// The maximum length of a ray, in cells.
const MAX_RAY_CELLS: usize = 100;
/// The minimum side in metres, and the minimum point count, of a box whose shape is measured.
const MIN_SHAPE_SIDE: f64 = 0.3;
const MIN_SHAPE_POINTS: usize = 24;
const DIRECTION_COUNT: usize = 48;

/// Points sorted by x, each with a value.
struct PointTable<T>(Vec<([i16; 3], T)>);

impl<T> PointTable<T> {
    fn new(points: impl Iterator<Item = ([f32; 3], T)>) -> Self {
        let mut rows: Vec<_> = points
            .map(|(position, value)| (position.map(|metres| (metres / RESOLUTION).round() as i16), value))
            .collect();
        rows.sort_by_key(|(position, _)| position[0]);
        Self(rows)
    }

    /// Yields the points within `margin` of `bounds`, in the box's frame.
    fn iter_points_in_box(&self, bounds: &OrientedBox, margin: f32) -> impl Iterator<Item = ([f32; 3], &T)> {
        let (hull, (sin, cos)) = (Bounds::from(*bounds), (bounds.yaw as f32).sin_cos());
        let [start, end] = [hull.low[0] - margin, hull.high[0] + margin]
            .map(|limit| self.0.partition_point(|(position, _)| f32::from(position[0]) * RESOLUTION < limit));
        let (centre, half_size) = (hull.centre(), bounds.size.map(|side| side as f32 / 2.0 + margin));
        self.0[start..end.max(start)].iter().filter_map(move |(position, value)| {
            let [x, y, z] = [0, 1, 2].map(|axis| f32::from(position[axis]) * RESOLUTION - centre[axis]);
            let local = [x * cos + y * sin, y * cos - x * sin, z];
            (0..3).all(|axis| local[axis].abs() <= half_size[axis]).then_some((local, value))
        })
    }
}

pub(super) struct Surface {
    points: PointTable<()>,
    /// Probabilities in units of 1/255. Empty for a cloud without colour.
    colours: PointTable<[u8; COLOURS.len()]>,
    /// For each occupied cell, a bit mask of its occupied layers.
    cells: HashMap<[i32; 2], u16>,
}

fn to_cell(x: f32, y: f32) -> [i32; 2] {
    [x, y].map(|metres| (metres / CELL_SIZE).floor() as i32)
}

impl Surface {
    pub fn new(positions: &[[f32; 3]], colours: impl Iterator<Item = ([f32; 3], [f32; COLOURS.len()])>) -> Self {
        let mut cells = HashMap::new();
        for &[x, y, z] in positions {
            *cells.entry(to_cell(x, y)).or_default() |= 1 << ((z / LAYER_HEIGHT) as u32).min(15);
        }
        let quantise = |probabilities: [f32; COLOURS.len()]| probabilities.map(|value| (255.0 * value).round() as u8);
        Self {
            points: PointTable::new(positions.iter().map(|&position| (position, ()))),
            colours: PointTable::new(colours.map(|(position, probabilities)| (position, quantise(probabilities)))),
            cells,
        }
    }

    pub fn measure_box(&self, bounds: &OrientedBox) -> Attributes {
        let is_large = bounds.size[0].min(bounds.size[1]) >= MIN_SHAPE_SIDE;
        // Points on and near the floor, such as furniture legs, do not indicate the footprint's shape.
        let min_z = (0.15 - bounds.size[2] as f32 / 2.0).min(0.0);
        let inside = self.points.iter_points_in_box(bounds, 0.03).map(|(position, ())| position);
        let points: Vec<_> = inside.take_while(|_| is_large).filter(|position| position[2] > min_z).collect();
        Attributes {
            colours: self.measure_colours(bounds),
            roundness: measure_roundness(&points),
            concavity: measure_concavity(&points, bounds.size.map(|side| side as f32)),
            wall_distances: Some(
                [0, 1, 2, 3].map(|direction| self.measure_wall_distance(Bounds::from(*bounds), direction)),
            ),
            ..Attributes::default()
        }
    }

    fn measure_colours(&self, bounds: &OrientedBox) -> Option<[f32; COLOURS.len()]> {
        // A small box may contain no points. The points at its bottom belong to the supporting surface.
        [0.02, 0.07].into_iter().find_map(|margin| {
            let mut sums = [0.0; COLOURS.len()];
            for (position, probabilities) in self.colours.iter_points_in_box(bounds, margin) {
                let weight = if position[2] + (bounds.size[2] as f32) / 2.0 < 0.06 { 0.15 } else { 1.0 };
                sums.iter_mut()
                    .zip(probabilities)
                    .for_each(|(sum, &probability)| *sum += weight * f32::from(probability));
            }
            let total: f32 = sums.iter().sum();
            (total > 0.0).then(|| sums.map(|sum| sum / total))
        })
    }

    /// Returns the median length of three parallel rays. Each ends at a wall, or else at its last occupied cell.
    fn measure_wall_distance(&self, hull: Bounds, direction: usize) -> f32 {
        let (axis, sign) = (direction % 2, if direction < 2 { 1.0 } else { -1.0 });
        let mut distances = [-1.0, 0.0, 1.0].map(|side| {
            let (mut position, mut distance) = (hull.centre(), 0.0);
            position[1 - axis] += side * (0.3 * hull.size()[1 - axis]).max(CELL_SIZE);
            // The first step skips the object's own surface.
            position[axis] += sign * (hull.size()[axis] + CELL_SIZE) / 2.0;
            for step in 1..=MAX_RAY_CELLS {
                position[axis] += sign * CELL_SIZE;
                let Some(layers) = self.cells.get(&to_cell(position[0], position[1])) else { continue };
                distance = step as f32 * CELL_SIZE;
                if (layers >> 1).count_ones() >= MIN_WALL_LAYERS {
                    break;
                }
            }
            distance
        });
        distances.sort_by(f32::total_cmp);
        distances[1]
    }
}

/// Returns a roundness score: the convex hull area of the densest horizontal slice of `points`, relative to its
/// minimum-area bounding rectangle.
fn measure_roundness(points: &[[f32; 3]]) -> Option<f32> {
    let mut heights: Vec<f32> = points.iter().map(|point| point[2]).collect();
    heights.sort_by(f32::total_cmp);
    let count_slice = |&index: &usize| heights[index..].partition_point(|&height| height < heights[index] + 0.08);
    let start =
        (0..heights.len()).step_by(4).max_by_key(count_slice).filter(|index| count_slice(index) >= MIN_SHAPE_POINTS)?;
    let slice: Vec<_> = points.iter().filter(|point| (0.0..0.08).contains(&(point[2] - heights[start]))).collect();
    let step = TAU / DIRECTION_COUNT as f32;
    let supports: [f32; DIRECTION_COUNT] = std::array::from_fn(|index| {
        let (sin, cos) = (index as f32 * step).sin_cos();
        slice.iter().map(|point| point[0] * cos + point[1] * sin).fold(f32::MIN, f32::max)
    });
    let get_support = |index: usize| supports[index % DIRECTION_COUNT];
    let get_width = |index: usize| get_support(index) + get_support(index + DIRECTION_COUNT / 2);
    let get_side = |index: usize| {
        (get_support(index - 1) + get_support(index + 1) - 2.0 * get_support(index) * step.cos()) / step.sin()
    };
    let hull_area: f32 = (1..=DIRECTION_COUNT).map(|index| get_support(index) * get_side(index) / 2.0).sum();
    let rectangle_areas =
        (0..DIRECTION_COUNT / 4).map(|index| get_width(index) * get_width(index + DIRECTION_COUNT / 4));
    // The area ratio is 0.785 for a disc, and about 0.95 for a scanned rectangle.
    let fill = hull_area / rectangle_areas.fold(f32::MAX, f32::min).max(1e-4);
    Some(((0.94 - fill) / 0.13).clamp(0.0, 1.0))
}

/// Returns a concavity score from the counts of `points` in the two least occupied corners of a box of `size`.
fn measure_concavity(points: &[[f32; 3]], size: [f32; 3]) -> Option<f32> {
    let mut counts = [0usize; 4];
    for point in points.iter().filter(|point| (0..2).all(|axis| point[axis].abs() > 0.12 * size[axis])) {
        counts[usize::from(point[0] > 0.0) + 2 * usize::from(point[1] > 0.0)] += 1;
    }
    counts.sort_unstable();
    (points.len() >= MIN_SHAPE_POINTS).then(|| (1.0 - 1.5 * (counts[0] + 3) as f32 / (counts[1] + 3) as f32).max(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Computes the attributes of a 1.2 m table top with the footprint `contains`, 0.4 m from a wall at x = 1, on a 6 m
    /// floor.
    fn measure_table_attributes(contains: fn(f32, f32) -> bool) -> Attributes {
        let iter_grid = |count: i32| {
            (-count..=count).flat_map(move |x| (-count..=count).map(move |y| [x, y].map(|step| 0.05 * step as f32)))
        };
        let top = iter_grid(12).filter(|&[x, y]| contains(x, y)).map(|[x, y]| [x, y, 0.7]);
        let floor = iter_grid(60).map(|[x, y]| [x, y, 0.0]);
        let wall = iter_grid(40).map(|[y, z]| [1.02, y, z.abs()]);
        let red = COLOURS.map(|name| f32::from(name == "red"));
        let positions: Vec<_> = top.clone().chain(floor).chain(wall).collect();
        Surface::new(&positions, top.map(|position| (position, red)))
            .measure_box(&OrientedBox::axis_aligned([0.0, 0.0, 0.36], [1.2, 1.2, 0.72]))
    }

    #[test]
    fn round_and_l_shaped_tops_differ_from_a_square_one() {
        let footprints: [fn(f32, f32) -> bool; 3] = [|_, _| true, |x, y| x.hypot(y) < 0.61, |x, y| x < 0.0 || y < 0.0];
        let [square, round, l_shaped] = footprints.map(measure_table_attributes);
        assert!(square.roundness < Some(0.2) && round.roundness > Some(0.8), "{square:?} {round:?}");
        assert!(round.concavity < Some(0.2) && l_shaped.concavity > Some(0.8), "{round:?} {l_shaped:?}");
    }

    #[test]
    fn a_ray_ends_at_a_wall_or_at_the_end_of_the_floor() {
        let attributes = measure_table_attributes(|_, _| true);
        let mut pairs = attributes.wall_distances.unwrap().into_iter().zip([0.4, 2.4, 2.4, 2.4]);
        assert!(pairs.all(|(actual, expected)| (actual - expected).abs() < 0.15), "{attributes:?}");
        assert_eq!(attributes.find_majority_colour(), Some("red"));
    }
}
