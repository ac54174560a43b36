//! Shape augmentation, so that a model cannot identify a class by the exact geometry of one mesh or builder.

use super::get_palette;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{V3, v3};

/// Replaces the part of `shape` below a random height with that of `donor`, scaled to the same bounds.
pub fn splice_shapes(rng: &SharedRng, shape: &mut Shape, mut donor: Shape) {
    let size = shape.size();
    let factors = size.component_div(&donor.size());
    // Stronger stretching would leave gaps between the surfels.
    if factors.max() < 1.3 && factors.min() > 0.5 {
        let height = size.z * if shape.kind.is_table() { 0.85 } else { rng.uniform(0.3, 0.5) };
        donor.scale(factors);
        donor.remove_region(|point| point.z >= height);
        shape.remove_region(|point| point.z < height);
        shape.surfels.append(&mut donor.surfels);
    }
}

/// Changes the proportions within the bounds of a centred shape, and tapers and mirrors it.
fn warp_shape(rng: &SharedRng, shape: &mut Shape) {
    let scale = v3(2.0, 2.0, 1.0).component_div(&shape.size().sup(&V3::repeat(0.01)));
    let (bulge, taper) = (rng.uniform_vector(0.2), rng.choose_between(0.25, rng.uniform_symmetric(0.12), 0.0));
    let mirror = v3(if shape.kind.has_front() { rng.choose(&[-1.0, 1.0]) } else { 1.0 }, 1.0, 1.0);
    for surfel in &mut shape.surfels {
        let normalised = surfel.position.component_mul(&scale);
        let mut factors = normalised.zip_map(&bulge, |value, bulge| 1.0 + bulge * (1.0 - value.abs()));
        factors.x *= 1.0 + taper * (normalised.z - 0.5);
        surfel.position.component_mul_assign(&factors.component_mul(&mirror));
        surfel.normal.component_mul_assign(&mirror);
    }
}

/// Rescales and warps the centred `shape`, and randomly displaces its surface, recolours a band or lowers its depth
/// response.
pub fn randomise_shape(rng: &SharedRng, shape: &mut Shape) {
    shape.scale(v3(rng.uniform(0.9, 1.1), rng.uniform(0.9, 1.1), rng.uniform(0.94, 1.06)));
    if rng.bernoulli(0.6) {
        warp_shape(rng, shape);
    }
    if rng.bernoulli(0.3) && shape.size().min() > 0.1 {
        shape.displace_surface(rng, rng.uniform(0.005, 0.03), rng.uniform(3.0, 12.0));
    }
    if rng.bernoulli(0.1) && get_palette(shape.kind).is_some() {
        let (axis, bounds) = (rng.uniform_integer(0, 2), shape.bounds());
        let [middle, half_width] =
            [rng.uniform(0.0, 1.0), rng.uniform(0.08, 0.25)].map(|fraction| fraction * bounds.size()[axis]);
        shape.set_material(rng.sample_any_finish(), |point| {
            (point[axis] - bounds.low[axis] - middle).abs() < half_width
        });
    }
    // Wire, cane, glossy surfaces and black cloth have a low depth response.
    if rng.bernoulli(if shape.kind.is_seat() { 0.2 } else { 0.07 }) {
        let response = rng.uniform(0.6, 0.9);
        shape.surfels.iter_mut().for_each(|surfel| surfel.response *= response);
    }
}
