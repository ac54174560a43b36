//! A point cloud with a double-precision origin, as read from a file or a message.

use crate::Cloud;

/// Origins are multiples of this many metres, so a scan near zero has the origin zero.
const ORIGIN_STEP: f64 = 1024.0;
const SAMPLE_SIZE: usize = 4096;

/// The finite points of a file or message, in their stored order. Their coordinates may be large.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scan {
    /// The offset from `cloud.positions` to the source's coordinates.
    pub origin: [f64; 3],
    pub cloud: Cloud,
    /// The source's point count, including non-finite points.
    pub stored_points: usize,
}

impl Scan {
    /// Converts finite positions to f32 offsets from their median, which keeps millimetre precision in UTM coordinates.
    pub fn from_doubles(positions: &[[f64; 3]], colours: Option<Vec<[u8; 3]>>) -> Self {
        let origin = [0, 1, 2].map(|axis| {
            let median = select_quantile(&mut sample_values(positions, |position| position[axis]), 0.5);
            (median / ORIGIN_STEP).round() * ORIGIN_STEP
        });
        let convert_position = |position: &[f64; 3]| {
            [0, 1, 2].map(|axis| ((position[axis] - origin[axis]) as f32).clamp(f32::MIN, f32::MAX))
        };
        let cloud = Cloud { positions: positions.iter().map(convert_position).collect(), colours };
        Self { origin, stored_points: cloud.len(), cloud }
    }

    /// Returns the positions in the source's coordinates.
    pub fn positions(&self) -> impl ExactSizeIterator<Item = [f64; 3]> {
        self.cloud.positions.iter().map(|position| [0, 1, 2].map(|axis| self.origin[axis] + f64::from(position[axis])))
    }

    /// Converts to a cloud in the source's coordinates, which loses precision far from the origin.
    pub fn into_cloud(self) -> Cloud {
        if self.origin == [0.0; 3] {
            return self.cloud;
        }
        let positions = self.positions().map(|position| position.map(|value| value as f32)).collect();
        Cloud { positions, colours: self.cloud.colours }
    }

    /// Applies a linear map, such as a change of units or of axes, to every point.
    pub fn apply_linear_map(&mut self, map: impl Fn([f64; 3]) -> [f64; 3]) {
        self.origin = map(self.origin);
        for position in &mut self.cloud.positions {
            *position = map(position.map(f64::from)).map(|value| value as f32);
        }
    }
}

impl From<Cloud> for Scan {
    fn from(cloud: Cloud) -> Self {
        Self { origin: [0.0; 3], stored_points: cloud.len(), cloud }
    }
}

fn sample_values<T>(items: &[T], value: impl Fn(&T) -> f64) -> Vec<f64> {
    items.iter().step_by(items.len() / SAMPLE_SIZE + 1).map(value).collect()
}

/// Returns the `fraction` quantile of `values`, or zero if it is empty. Reorders `values`.
pub fn select_quantile(values: &mut [f64], fraction: f64) -> f64 {
    match (values.len() as f64 * fraction) as usize {
        rank if rank < values.len() => *values.select_nth_unstable_by(rank, f64::total_cmp).1,
        _ => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utm_coordinates_keep_millimetre_precision_despite_an_outlier() {
        let points = [[0.0; 3], [500_000.001, 4_649_776.002, 31.5], [500_003.004, 4_649_770.007, 30.25]];
        let scan = Scan::from_doubles(&points, None);
        for (read, written) in scan.positions().zip(points).skip(1) {
            assert!((0..3).all(|axis| (read[axis] - written[axis]).abs() < 1e-4), "{read:?}");
        }
    }
}
