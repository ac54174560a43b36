//! Placement of baths, basins and toilets.

use super::Plan;
use crate::furniture::{fixtures, plumbing, storage};
use crate::kinds::Kind;
use crate::shape::Shape;
use crate::space::v3;

impl Plan<'_> {
    pub(super) fn add_bathroom(&mut self) {
        let rng = self.rng;
        if rng.bernoulli(0.75) {
            self.add_bath();
        }
        for _ in 0..if self.size.x * self.size.y > 9.0 { rng.uniform_integer(1, 2) } else { 1 } {
            let toilet = self.sample_shape(Kind::Toilet);
            (0..3).find_map(|_| self.place_at_wall(&toilet, 0.45));
        }
        (0..4).find_map(|_| self.add_basins());
        for _ in 0..rng.choose(&[0, 0, 0, 0, 1, 2]) {
            self.add_item(Kind::Urinal);
        }
    }

    /// Adds a bath or a shower, with a high probability of a curtain.
    fn add_bath(&mut self) -> Option<()> {
        let rng = self.rng;
        let bath = self.sample_shape(rng.choose_between(0.45, Kind::Shower, Kind::Bathtub));
        let size = bath.size();
        let pose = (0..3).find_map(|_| self.find_wall_pose(v3(size.x, size.y, 2.0), 0.0, 0.4))?;
        self.place_item(&bath, pose);
        if rng.bernoulli(if bath.kind == Kind::Shower { 0.25 } else { 0.7 }) {
            let (width, hem) = (size.x * rng.uniform(0.3, 1.0), rng.uniform(0.12, 0.45));
            let cloth = rng.choose_weighted(&[
                (2.0, rng.sample_white_material()),
                (2.0, rng.sample_fabric()),
                (1.0, rng.sample_artwork()),
            ]);
            let curtain = Shape {
                kind: Kind::ShowerCurtain,
                ..fixtures::build_curtain(rng, [width, rng.uniform(1.85, 2.05) - hem], cloth)
            };
            self.place_item(
                &curtain,
                pose.translated(rng.choose(&[-0.5, 0.5]) * (size.x - width), size.y / 2.0 + 0.03, hem),
            );
        }
        Some(())
    }

    /// Adds a vanity unit or a basin on the wall, under a mirror or a cabinet.
    fn add_basins(&mut self) -> Option<()> {
        let (rng, height) = (self.rng, self.rng.uniform(0.76, 0.86));
        let wall = if rng.bernoulli(0.55) {
            let (width, depth) = (rng.uniform(0.6, 1.7), rng.uniform(0.48, 0.58));
            let pose = self.find_wall_pose(v3(width, depth, 1.0), 0.0, 0.5)?;
            if rng.bernoulli(0.85) {
                let mut vanity =
                    storage::build_cabinet(rng, Kind::Vanity, [width, depth - 0.03, height], rng.sample_board_finish());
                vanity.remove_region(|point| point.z > height - 0.001);
                self.place_item(&vanity, pose);
            }
            let basin = [rng.uniform(0.42, 0.54), depth - 0.14];
            let sinks = if width > 1.4 {
                vec![(-width / 4.0, basin), (width / 4.0, basin)]
            } else {
                vec![(rng.uniform_symmetric(width / 2.0 - 0.3), basin)]
            };
            let top = self.add_counter(
                pose.translated(0.0, 0.0, height),
                [width, depth],
                rng.choose_between(0.4, rng.sample_white_material(), rng.sample_stone()),
                &sinks,
                false,
            );
            if width < 0.85 {
                self.items[top].shape.kind = Kind::Clutter;
            }
            pose.translated(0.0, -depth / 2.0, 0.0)
        } else {
            let basin = self.sample_shape(Kind::Sink);
            let size = basin.size();
            let pose = self.find_wall_pose(v3(size.x, size.y, 1.0), 0.0, 0.5)?;
            let (mut pedestal, radius) = (Shape::default(), rng.choose(&[0.025, 0.09]));
            pedestal.add_cylinder([0.0, -0.06, 0.0], radius, height - 0.18, rng.sample_white_material());
            self.place_item(&pedestal, pose);
            self.mount_on_wall(&basin, pose.translated(0.0, 0.0, height - 0.18));
            self.place_item(&plumbing::build_tap(rng, 0.11), pose.translated(0.0, 0.04 - size.y / 2.0, height));
            pose.translated(0.0, -size.y / 2.0, 0.0)
        };
        let above = self.sample_shape(rng.choose_between(0.2, Kind::WallCabinet, Kind::Mirror));
        let mirror_pose = wall.translated(0.0, above.size().y / 2.0, rng.uniform(1.08, 1.25));
        if self.is_free(above.size(), mirror_pose) {
            self.mount_on_wall(&above, mirror_pose);
        }
        Some(())
    }
}
