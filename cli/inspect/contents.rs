//! Counts, bounds and means of points.

use groundcap_scene::Scan;
use serde::{Serialize, Serializer};

use super::Row;
use crate::output;

/// Accumulated statistics of one or more scans. Bounds and means cover the finite points.
#[derive(Default)]
pub struct Contents {
    points: usize,
    pub finite_points: usize,
    bounds: Option<[[f64; 3]; 2]>,
    position_sums: [f64; 3],
    coloured_points: usize,
    colour_sums: [u64; 3],
}

#[derive(Serialize)]
struct Statistics {
    points: usize,
    finite_points: usize,
    min: Option<[f64; 3]>,
    max: Option<[f64; 3]>,
    centroid: Option<[f64; 3]>,
    mean_rgb: Option<[f64; 3]>,
}

impl Contents {
    /// Accumulates `scan`, with `transform` applied to each position.
    pub fn add(&mut self, scan: &Scan, transform: impl Fn([f64; 3]) -> [f64; 3]) {
        let [mut min, mut max] = self.bounds.unwrap_or([[f64::MAX; 3], [f64::MIN; 3]]);
        let mut sums = self.position_sums;
        for position in scan.positions().map(transform) {
            for (axis, value) in position.into_iter().enumerate() {
                min[axis] = if value < min[axis] { value } else { min[axis] };
                max[axis] = if value > max[axis] { value } else { max[axis] };
                sums[axis] += value;
            }
        }
        self.points += scan.stored_points;
        self.finite_points += scan.cloud.len();
        (self.bounds, self.position_sums) = ((self.finite_points > 0).then_some([min, max]), sums);
        let colours = scan.cloud.colours.as_deref().unwrap_or_default();
        self.coloured_points += colours.len();
        let add_colour = |[a, b, c]: [u64; 3], &[red, green, blue]: &[u8; 3]| {
            [a + u64::from(red), b + u64::from(green), c + u64::from(blue)]
        };
        self.colour_sums = colours.iter().fold(self.colour_sums, add_colour);
    }

    pub fn to_rows(&self) -> [Row; 3] {
        let Statistics { points, finite_points, mean_rgb, .. } = self.compute_statistics();
        let colour = mean_rgb.map(|[red, green, blue]| format!("mean red {red:.0}, green {green:.0}, blue {blue:.0}"));
        [
            ("points", Some(format!("{points}, of which {finite_points} are finite"))),
            ("bounds", self.format_bounds()),
            ("colour", Some(colour.unwrap_or("none".into()))),
        ]
    }

    pub fn format_bounds(&self) -> Option<String> {
        self.bounds.map(|[min, max]| format!("{} to {}", output::format_point(min), output::format_point(max)))
    }

    fn compute_statistics(&self) -> Statistics {
        let compute_mean = |sums: [f64; 3], count: usize| (count > 0).then(|| sums.map(|sum| sum / count as f64));
        Statistics {
            points: self.points,
            finite_points: self.finite_points,
            min: self.bounds.map(|[min, _]| min),
            max: self.bounds.map(|[_, max]| max),
            centroid: compute_mean(self.position_sums, self.finite_points),
            mean_rgb: compute_mean(self.colour_sums.map(|sum| sum as f64), self.coloured_points),
        }
    }
}

impl Serialize for Contents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.compute_statistics().serialize(serializer)
    }
}
