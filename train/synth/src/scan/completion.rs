//! Fills the small gaps that the few low-resolution simulated views leave. A real scan with thousands of frames has no
//! such gaps.

use rustc_hash::FxHashMap;

use super::visibility::Observation;
use crate::rng::{SharedRng, compute_cell};
use crate::shape::Surfel;
use crate::space::V3;

/// The extent of a patch along its normal, in metres. Parallel surfaces beyond this distance remain unobserved.
const PATCH_THICKNESS: f32 = 0.03;

/// Identifies the patch that contains `surfel`: a flat grid cell, and the axis direction nearest to the normal.
fn compute_patch_key(surfel: &Surfel, origin: V3, patch_width: f32) -> u64 {
    let axis = surfel.normal.iamax();
    let mut scale = V3::repeat(1.0 / patch_width);
    scale[axis] = 1.0 / PATCH_THICKNESS;
    let direction = axis * 2 + usize::from(surfel.normal[axis] > 0.0 && !surfel.two_sided);
    let cell = compute_cell((surfel.position - origin).component_mul(&scale));
    cell.into_iter().fold(direction as u64, |key, coordinate| key << 16 | u64::from(coordinate as u16))
}

/// Copies to each unobserved surfel the observation of another surfel in its patch of `patch_width` metres.
pub fn fill_gaps(rng: &SharedRng, surfels: &[&Surfel], observations: &mut [Observation], patch_width: f32) {
    let origin = rng.uniform_vector(patch_width);
    let compute_key = |index: usize| compute_patch_key(surfels[index], origin, patch_width);
    let observed_indices = (0..surfels.len()).step_by(2).filter(|&index| observations[index].quality > 0.0);
    let patches: FxHashMap<u64, u32> = observed_indices.map(|index| (compute_key(index), index as u32)).collect();
    for index in 0..surfels.len() {
        if observations[index].quality == 0.0
            && let Some(&source) = patches.get(&compute_key(index))
        {
            observations[index] = observations[source as usize];
            observations[index].colour_source = index as u32;
        }
    }
}
