//! Generalised IoU of axis-aligned boxes given as centre and raw size.

const MIN_SIZE: f32 = 1e-6;

/// Returns the GIoU, and its gradient with respect to `predicted`.
pub(super) fn compute_giou(predicted: &[f32; 6], target: &[f32; 6]) -> (f32, [f32; 6]) {
    let faces = |bounds: &[f32; 6], axis: usize| {
        let size = bounds[axis + 3].max(MIN_SIZE);
        (bounds[axis] - size / 2.0, bounds[axis] + size / 2.0, size)
    };
    let (extents, other) = ([0, 1, 2].map(|axis| faces(predicted, axis)), [0, 1, 2].map(|axis| faces(target, axis)));
    let sizes = extents.map(|(_, _, size)| size);
    let shared_sides = [0, 1, 2].map(|a| (extents[a].1.min(other[a].1) - extents[a].0.max(other[a].0)).max(0.0));
    let hull_sides = [0, 1, 2].map(|a| extents[a].1.max(other[a].1) - extents[a].0.min(other[a].0));
    let volume = |sides: [f32; 3]| sides[0] * sides[1] * sides[2];
    let (shared, hull) = (volume(shared_sides), volume(hull_sides));
    let union = volume(sizes) + volume(other.map(|(_, _, size)| size)) - shared;

    let grad_union = 1.0 / hull - shared / (union * union);
    let (grad_intersection, grad_hull) = (1.0 / union - grad_union, -union / (hull * hull));
    let mut gradient = [0.0; 6];
    for axis in 0..3 {
        let section = |sides: [f32; 3]| sides[(axis + 1) % 3] * sides[(axis + 2) % 3];
        // A face inside the target's extent bounds the intersection, and one outside it bounds the enclosing box.
        let grad_face = |is_inside: bool| match is_inside {
            true if shared_sides[axis] > 0.0 => grad_intersection * section(shared_sides),
            true => 0.0,
            false => grad_hull * section(hull_sides),
        };
        let (grad_low, grad_high) =
            (-grad_face(extents[axis].0 > other[axis].0), grad_face(extents[axis].1 < other[axis].1));
        gradient[axis] = grad_low + grad_high;
        if predicted[axis + 3] >= MIN_SIZE {
            gradient[axis + 3] = (grad_high - grad_low) / 2.0 + grad_union * section(sizes);
        }
    }
    (shared / union - (hull - union) / hull, gradient)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_pcg::Pcg64Mcg;

    use super::*;

    #[test]
    fn the_gradient_equals_finite_differences() {
        let mut random = Pcg64Mcg::seed_from_u64(1);
        for _ in 0..300 {
            // The offset between the two grids prevents coincident faces, where GIoU is not differentiable. Some
            // predicted sizes are negative.
            let target: [f32; 6] = std::array::from_fn(|_| random.random_range(1..8) as f32 / 4.0);
            let predicted: [f32; 6] = std::array::from_fn(|_| random.random_range(-1..8) as f32 / 4.0 + 0.06);
            for (index, slope) in compute_giou(&predicted, &target).1.into_iter().enumerate() {
                let moved = |step: f32| {
                    let mut moved = predicted;
                    moved[index] += step;
                    compute_giou(&moved, &target).0
                };
                assert!((slope - (moved(1e-3) - moved(-1e-3)) / 2e-3).abs() < 2e-3, "{predicted:?} {target:?}");
            }
        }
    }
}
