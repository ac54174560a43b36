//! Random augmentation of a stored scan's points and boxes.

use std::f32::consts::FRAC_PI_2;

use groundcap_scene::{Cloud, OrientedBox};
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use super::pose::{PoseTransform, Rotation};
use crate::config_check::{CheckResult, check_range};

/// Each number is the maximum magnitude of a uniform sample. The default is the identity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Augmentation {
    /// Whether scans are flipped and rotated by right angles, unless a sentence is view-dependent.
    pub mirror: bool,
    /// The rotation about z, in degrees. `tilt` is that about x and y.
    pub turn: f32,
    pub tilt: f32,
    /// Per-coordinate noise, in metres. `shift` translates the whole scan.
    pub jitter: f32,
    pub shift: [f32; 3],
    /// Relative noise on the scan's scale, on each colour value, and on each component of a box's centre and size.
    pub scale: f32,
    pub colour: f32,
    pub boxes: f32,
}

fn sample_symmetric(max_magnitude: f32, rng: &mut impl Rng) -> f32 {
    max_magnitude * (2.0 * rng.random::<f32>() - 1.0)
}

impl Augmentation {
    pub(crate) fn validate(&self) -> CheckResult {
        check_range("task.augment.turn", [self.turn], 0.0..=180.0)?;
        check_range("task.augment.tilt", [self.tilt], 0.0..=180.0)?;
        check_range("task.augment.shift", self.shift, 0.0..=100.0)?;
        [("jitter", self.jitter), ("scale", self.scale), ("colour", self.colour), ("boxes", self.boxes)]
            .into_iter()
            .try_for_each(|(key, value)| check_range(&format!("task.augment.{key}"), [value], 0.0..=0.5))
    }

    pub(crate) fn augment_cloud(&self, cloud: &mut Cloud, is_view_dependent: bool, rng: &mut impl Rng) {
        let mirrors = self.mirror && !is_view_dependent;
        let [sign_x, sign_y] = [(); 2].map(|()| if mirrors && rng.random() { -1.0 } else { 1.0 });
        let right_angles = if mirrors { f32::from(rng.random_range(0_u8..4)) } else { 0.0 };
        let [turn, roll, pitch] =
            [self.turn, self.tilt, self.tilt].map(|max_magnitude| sample_symmetric(max_magnitude, rng).to_radians());
        let transform = PoseTransform {
            pivot: [0.0; 3],
            axis_scales: [sign_x, sign_y, 1.0],
            slope: [0.0; 2],
            rotations: [turn + right_angles * FRAC_PI_2, roll, pitch].map(Rotation::new),
            translation: self.shift.map(|max_magnitude| sample_symmetric(max_magnitude, rng)),
            scale: 1.0 + sample_symmetric(self.scale, rng),
        };
        for position in &mut cloud.positions {
            *position = transform.transform_point(*position, [(); 3].map(|()| self.jitter * rng.random::<f32>()));
        }
        for value in cloud.colours.iter_mut().flatten().flatten() {
            *value = (f32::from(*value) * (1.0 + sample_symmetric(self.colour, rng)) + 0.5) as u8;
        }
    }

    /// Returns the jittered centre and size.
    pub(crate) fn augment_box(&self, bounds: &OrientedBox, rng: &mut impl Rng) -> [f32; 6] {
        let ([x, y, z], [width, depth, height]) = (bounds.center, bounds.size);
        [x, y, z, width, depth, height].map(|value| value as f32 * (1.0 + sample_symmetric(self.boxes, rng)))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn make_unit_axes() -> Cloud {
        Cloud {
            positions: vec![[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
            colours: Some(vec![[0, 9, 255]; 3]),
        }
    }

    /// Returns the unit axes after augmentation with each of 40 seeds.
    fn augment_unit_axes(augmentation: Augmentation, is_view_dependent: bool) -> impl Iterator<Item = Cloud> {
        (0..40).map(move |seed| {
            let mut cloud = make_unit_axes();
            augmentation.augment_cloud(&mut cloud, is_view_dependent, &mut rand_pcg::Pcg64Mcg::seed_from_u64(seed));
            cloud
        })
    }

    #[test]
    fn default_is_the_identity() {
        assert!(augment_unit_axes(Augmentation::default(), false).all(|cloud| cloud == make_unit_axes()));
    }

    #[test]
    fn view_dependent_scans_are_not_flipped() {
        let augmentation = Augmentation { mirror: true, turn: 5.0, tilt: 2.5, ..Augmentation::default() };
        let keeps = |cloud: &Cloud, axis: usize| cloud.positions[axis][axis] > 0.99;
        assert!(
            augment_unit_axes(augmentation, true)
                .all(|cloud| (0..3).all(|axis| keeps(&cloud, axis)) && cloud != make_unit_axes())
        );
        assert!(augment_unit_axes(augmentation, false).all(|cloud| keeps(&cloud, 2)));
        assert!(augment_unit_axes(augmentation, false).filter(|cloud| !keeps(cloud, 0)).count() > 20);
    }
}
