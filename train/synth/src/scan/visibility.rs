//! Computes the surfels that are visible to each camera, by splatting them into a depth image.

use std::array::from_fn;

use super::camera::Camera;
use crate::shape::{SPACING, Surfel};
use crate::space::{Bounds, V3};

const WIDTH: usize = 96;
const HEIGHT: usize = 80;
/// The focal length in pixels.
const FOCAL_LENGTH: f32 = 52.0;
const MIN_DEPTH: f32 = 0.2;
/// Surfaces whose normal has a smaller cosine with the line of sight return no depth.
const MIN_COSINE: f32 = 0.12;
/// The minimum depth difference between adjacent pixels that is a discontinuity rather than a slope.
const MIN_STEP: f32 = 0.06;
const BLOCK_SIZE: usize = 32;

/// The observation of one surfel.
#[derive(Clone, Copy, Default)]
pub struct Observation {
    /// The observation quality, or zero if the surfel is not visible. Near, frontal views contribute most.
    pub quality: f32,
    best_quality: f32,
    /// The sum of the views' exposures, weighted by their quality.
    pub exposure_sum: f32,
    /// The index of the surfel that supplies the colour in the best view. At an edge, it is on another surface.
    pub colour_source: u32,
    /// The camera with the best view.
    pub camera: u8,
    /// A second camera that observed the surfel, if any.
    pub second_camera: Option<u8>,
}

/// Consecutive surfels as a structure of arrays, so that their projection vectorises.
struct Block {
    positions: [[f32; BLOCK_SIZE]; 3],
    normals: [[f32; BLOCK_SIZE]; 3],
    /// -1 for two-sided surfels, otherwise 0: a back face's cosine is multiplied by it.
    back_face_factors: [f32; BLOCK_SIZE],
    surfel_count: usize,
    centre: V3,
    radius: f32,
}

/// The depth in the high bits and the surfel index in the low bits, so that the minimum is the nearest surfel.
#[derive(Clone, Copy)]
struct Pixel(u64);

impl Pixel {
    const EMPTY: Self = Self::new(f32::MAX, u32::MAX);

    const fn new(depth: f32, surfel: u32) -> Self {
        Self((depth.to_bits() as u64) << 32 | surfel as u64)
    }

    fn get_depth(self) -> f32 {
        f32::from_bits((self.0 >> 32) as u32)
    }

    fn get_surfel(self) -> u32 {
        self.0 as u32
    }
}

#[derive(Default)]
struct ProjectedBlock {
    columns: [f32; BLOCK_SIZE],
    rows: [f32; BLOCK_SIZE],
    depths: [f32; BLOCK_SIZE],
    /// The cosine between the normal and the line of sight. Zero for a back face.
    cosines: [f32; BLOCK_SIZE],
    /// The splat radius, in pixels.
    spreads: [f32; BLOCK_SIZE],
    tolerances: [f32; BLOCK_SIZE],
    qualities: [f32; BLOCK_SIZE],
}

struct Projection {
    surfel: u32,
    pixel_index: u32,
    /// The surfel is occluded if its pixel's depth is less than this.
    occlusion_depth: f32,
    quality: f32,
}

impl Block {
    fn new(surfels: &[&Surfel]) -> Self {
        let get_surfel = |lane: usize| surfels[lane.min(surfels.len() - 1)];
        let bounds = Bounds::from_points(surfels.iter().map(|surfel| surfel.position));
        Self {
            positions: from_fn(|axis| from_fn(|lane| get_surfel(lane).position[axis])),
            normals: from_fn(|axis| from_fn(|lane| get_surfel(lane).normal[axis])),
            back_face_factors: from_fn(|lane| -f32::from(get_surfel(lane).two_sided)),
            surfel_count: surfels.len(),
            centre: bounds.centre(),
            radius: bounds.size().norm() / 2.0,
        }
    }

    fn intersects_frustum(&self, camera: &Camera) -> bool {
        let ([x, y, depth], radius) = (camera.axes.map(|axis| axis.dot(&(self.centre - camera.position))), self.radius);
        let get_limit = |side: usize| (depth + radius) * (side as f32 / 2.0 / FOCAL_LENGTH) + radius;
        depth + radius > MIN_DEPTH
            && depth - radius < camera.range
            && x.abs() < get_limit(WIDTH)
            && y.abs() < get_limit(HEIGHT)
    }

    /// The loop has no branches and the function is not inlined, so that the compiler vectorises it.
    #[inline(never)]
    fn project(&self, camera: &Camera) -> ProjectedBlock {
        let mut projected = ProjectedBlock::default();
        let [right, up, forward] = camera.axes.map(|axis| [axis.x, axis.y, axis.z]);
        let origin = [camera.position.x, camera.position.y, camera.position.z];
        for lane in 0..BLOCK_SIZE {
            let x = self.positions[0][lane] - origin[0];
            let y = self.positions[1][lane] - origin[1];
            let z = self.positions[2][lane] - origin[2];
            let depth = forward[0] * x + forward[1] * y + forward[2] * z;
            let scale = FOCAL_LENGTH / depth;
            let along_normal = self.normals[0][lane] * x + self.normals[1][lane] * y + self.normals[2][lane] * z;
            let signed_cosine = -along_normal / (x * x + y * y + z * z).sqrt();
            let cosine = signed_cosine.max(signed_cosine * self.back_face_factors[lane]);
            // The depth of a slanted surface varies within one pixel, so it requires a larger tolerance.
            let slope = (1.0 - cosine * cosine).abs().sqrt() / cosine;
            projected.columns[lane] = (right[0] * x + right[1] * y + right[2] * z) * scale + WIDTH as f32 / 2.0;
            projected.rows[lane] = (up[0] * x + up[1] * y + up[2] * z) * scale + HEIGHT as f32 / 2.0;
            projected.depths[lane] = depth;
            projected.cosines[lane] = cosine;
            projected.spreads[lane] = SPACING * 0.7 * scale - 0.5;
            projected.tolerances[lane] = 0.03 + (depth * (1.0 / FOCAL_LENGTH) + SPACING) * slope * 0.9;
            projected.qualities[lane] = cosine / (0.5 + depth * depth * 0.25);
        }
        projected
    }

    /// Splats the surfels into `image`, and appends those that could be measured to `projections`.
    fn render(&self, first_surfel: usize, camera: &Camera, image: &mut [Pixel], projections: &mut Vec<Projection>) {
        let ProjectedBlock { columns, rows, depths, cosines, spreads, tolerances, qualities } = &self.project(camera);
        for lane in 0..self.surfel_count {
            let (x, y, depth, spread) = (columns[lane], rows[lane], depths[lane], spreads[lane].max(0.0));
            let is_in_image = (x >= 0.0) & (y >= 0.0) & (x < WIDTH as f32) & (y < HEIGHT as f32);
            if !(is_in_image & (cosines[lane] > 0.0) & (depth > MIN_DEPTH) & (depth < camera.range)) {
                continue;
            }
            let surfel = (first_surfel + lane) as u32;
            let (pixel_index, pixel) = (y as u32 * WIDTH as u32 + x as u32, Pixel::new(depth, surfel));
            let mut splat = |index: usize| image[index].0 = image[index].0.min(pixel.0);
            if spread == 0.0 {
                splat(pixel_index as usize);
            } else {
                let get_span = |middle: f32, side: usize| {
                    [(middle - spread) as u32 as usize, ((middle + spread) as u32 as usize).min(side - 1)]
                };
                let ([left, right], [bottom, top]) = (get_span(x, WIDTH), get_span(y, HEIGHT));
                if spread <= 0.5 {
                    // Writes at most 2 x 2 pixels, without a variable-length loop and its branch mispredictions.
                    for index in
                        [bottom * WIDTH + left, bottom * WIDTH + right, top * WIDTH + left, top * WIDTH + right]
                    {
                        splat(index);
                    }
                } else {
                    (bottom..top + 1).for_each(|row| (left..right + 1).for_each(|column| splat(row * WIDTH + column)));
                }
            }
            if cosines[lane] > MIN_COSINE {
                projections.push(Projection {
                    surfel,
                    pixel_index,
                    occlusion_depth: depth - tolerances[lane],
                    quality: qualities[lane],
                });
            }
        }
    }
}

/// Returns each surfel's observation, and the near and far surfel indices of each bridged depth discontinuity.
pub fn observe_surfels(cameras: &[Camera], surfels: &[&Surfel]) -> (Vec<Observation>, Vec<[usize; 2]>) {
    let blocks: Vec<Block> = surfels.chunks(BLOCK_SIZE).map(Block::new).collect();
    let mut observations = vec![Observation::default(); surfels.len()];
    let (mut projections, mut steps, mut image) = (Vec::new(), Vec::new(), vec![Pixel::EMPTY; WIDTH * HEIGHT]);
    for (camera, camera_index) in cameras.iter().zip(0..=u8::MAX) {
        image.fill(Pixel::EMPTY);
        projections.clear();
        for (index, block) in blocks.iter().enumerate().filter(|(_, block)| block.intersects_frustum(camera)) {
            block.render(index * BLOCK_SIZE, camera, &mut image, &mut projections);
        }
        let colour_offset = camera.colour_shift[1] * WIDTH as i32 + camera.colour_shift[0];
        for &Projection { surfel, pixel_index, occlusion_depth, quality } in &projections {
            if image[pixel_index as usize].get_depth() < occlusion_depth {
                continue;
            }
            let observation = &mut observations[surfel as usize];
            let is_best = quality > observation.best_quality;
            observation.second_camera =
                (observation.quality > 0.0).then_some(if is_best { observation.camera } else { camera_index });
            observation.quality += quality;
            observation.exposure_sum += quality * camera.exposure.y;
            if is_best {
                let shifted = image.get(pixel_index.wrapping_add_signed(colour_offset) as usize);
                let source = shifted.map(|pixel| pixel.get_surfel()).filter(|&source| source != u32::MAX);
                (observation.best_quality, observation.camera, observation.colour_source) =
                    (quality, camera_index, source.unwrap_or(surfel));
            }
        }
        if camera.max_bridged_step > 0.0 {
            let neighbours = image.iter().zip(&image[1..]).chain(image.iter().zip(&image[WIDTH..]));
            let bridged = neighbours
                .filter(|(a, b)| (MIN_STEP..camera.max_bridged_step).contains(&(a.get_depth() - b.get_depth()).abs()));
            steps.extend(
                bridged.map(|(a, b)| [a.0.min(b.0), a.0.max(b.0)].map(|bits| Pixel(bits).get_surfel() as usize)),
            );
        }
    }
    (observations, steps)
}
