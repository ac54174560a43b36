//! Items as sets of surfels, and the primitives they are built from.

use std::f32::consts::TAU;

use crate::colour::Rgb;
use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::{SharedRng, compute_value_noise};
use crate::space::{Bounds, Pose, V3, v3};

/// The maximum distance between neighbouring surfels, in metres.
pub const SPACING: f32 = 0.034;

#[derive(Clone, Copy)]
pub struct Surfel {
    pub position: V3,
    pub normal: V3,
    pub colour: Rgb,
    /// The fraction of the surface for which a depth camera returns depth, from 0 to 1.
    pub response: f32,
    pub two_sided: bool,
    pub wooden: bool,
}

impl Surfel {
    pub fn from_material(position: V3, normal: V3, two_sided: bool, material: &Material) -> Self {
        let colour = material.sample_colour(position);
        Self { position, normal, colour, response: material.response, two_sided, wooden: material.wooden }
    }
}

/// An item in its local frame: its base is at z = 0, it is centred on the z axis, and it faces +y.
#[derive(Clone, Default)]
pub struct Shape {
    pub kind: Kind,
    pub surfels: Vec<Surfel>,
}

/// Returns the midpoints of equal steps of at most [`SPACING`], as fractions of `length`.
fn compute_sample_fractions(length: f32) -> impl Iterator<Item = f32> + Clone {
    let count = (length.abs() / SPACING) as usize + 1;
    (0..count).map(move |step| (step as f32 + 0.5) / count as f32)
}

impl Shape {
    pub fn new(kind: Kind) -> Self {
        Self { kind, surfels: Vec::new() }
    }

    pub fn bounds(&self) -> Bounds {
        Bounds::from_points(self.surfels.iter().map(|surfel| surfel.position))
    }

    pub fn size(&self) -> V3 {
        self.bounds().size()
    }

    /// Whether the shape's footprint is an ellipse.
    pub fn is_round(&self) -> bool {
        let half = self.size().xy() / 2.0;
        self.surfels.iter().all(|surfel| surfel.position.xy().component_div(&half).norm() < 1.12)
    }

    /// Adds a parallelogram that faces along `across` × `up`.
    pub fn add_face(&mut self, corner: V3, across: V3, up: V3, material: Material) {
        let Some(normal) = across.cross(&up).try_normalize(1e-9) else { return };
        let columns = compute_sample_fractions(across.norm());
        for row in compute_sample_fractions(up.norm()) {
            let build_surfel =
                |column| Surfel::from_material(corner + across * column + up * row, normal, false, &material);
            self.surfels.extend(columns.clone().map(build_surfel));
        }
    }

    /// Adds a vertical rectangle that faces +y. `[x, y, z]` is the midpoint of its lower edge.
    pub fn add_panel(&mut self, [x, y, z]: [f32; 3], [width, height]: [f32; 2], material: Material) {
        self.add_face(v3(x + width / 2.0, y, z), V3::x() * -width, V3::z() * height, material);
    }

    /// Adds a box of `size` whose bottom face is centred on `base`.
    pub fn add_cuboid(&mut self, base: [f32; 3], size: [f32; 3], material: Material) {
        let low = V3::from(base) - v3(size[0], size[1], 0.0) / 2.0;
        let edges = [V3::x() * size[0], V3::y() * size[1], V3::z() * size[2]];
        for axis in 0..3 {
            let (across, up) = (edges[(axis + 1) % 3], edges[(axis + 2) % 3]);
            self.add_face(low + edges[axis], across, up, material);
            // Omits the bottom face near the floor, where no camera observes it.
            if axis < 2 || base[2] > 0.9 || base[2] < 0.0 {
                self.add_face(low, up, across, material);
            }
        }
    }

    /// Adds a box of `size` at `base`, with edges rounded to `radius`.
    pub fn add_rounded_box(&mut self, base: [f32; 3], size: [f32; 3], radius: f32, material: Material) {
        let half = V3::from(size) / 2.0;
        let radii = half.map(|side| side.min(radius));
        let core = half - radii;
        let first = self.surfels.len();
        self.add_cuboid([0.0, 0.0, -half.z], size, material);
        for surfel in &mut self.surfels[first..] {
            let inner = surfel.position.zip_map(&core, |value, limit| value.min(limit).max(-limit));
            let outward = (surfel.position - inner).component_div(&radii).normalize();
            surfel.normal = outward.component_div(&radii).normalize();
            surfel.position = V3::from(base) + V3::z() * half.z + inner + outward.component_mul(&radii);
        }
    }

    /// Adds a cylinder of `radius` between `from` and `to`. A smaller `radius` lowers its depth response.
    pub fn add_rod(&mut self, from: [f32; 3], to: [f32; 3], radius: f32, material: Material) {
        let along = V3::from(to) - V3::from(from);
        let Some(across) = along.cross(&v3(0.53, 0.81, 0.25)).try_normalize(1e-6) else { return };
        let other = along.normalize().cross(&across);
        let material = material.with_response(material.response.min(0.35 + radius * 26.0));
        for turn in compute_sample_fractions((TAU * radius).max(SPACING * 2.5)) {
            let normal = across * (turn * TAU).cos() + other * (turn * TAU).sin();
            let build_surfel =
                |step| Surfel::from_material(V3::from(from) + along * step + normal * radius, normal, false, &material);
            self.surfels.extend(compute_sample_fractions(along.norm()).map(build_surfel));
        }
    }

    /// Adds a surface of revolution about a vertical axis. `profile` has pairs of radius and height.
    pub fn add_revolution(&mut self, base: [f32; 3], profile: &[[f32; 2]], material: Material) {
        for pair in profile.windows(2) {
            let (outward, upward) = (pair[1][0] - pair[0][0], pair[1][1] - pair[0][1]);
            let length = outward.hypot(upward).max(1e-6);
            for step in compute_sample_fractions(length) {
                let (radius, height) = (pair[0][0] + outward * step, pair[0][1] + upward * step);
                self.surfels.extend(compute_sample_fractions(TAU * radius).map(|turn| {
                    let (sin, cos) = (turn * TAU).sin_cos();
                    let position = V3::from(base) + v3(cos * radius, sin * radius, height);
                    Surfel::from_material(position, v3(cos * upward, sin * upward, -outward) / length, true, &material)
                }));
            }
        }
    }

    /// Adds a vertical cylinder of `radius` and `height` at `base`, with a closed top.
    pub fn add_cylinder(&mut self, base: [f32; 3], radius: f32, height: f32, material: Material) {
        self.add_revolution(base, &[[radius, 0.0], [radius, height], [0.0, height]], material);
    }

    /// Adds a two-sided parametric surface of about `[width, height]`. `get_position` takes two parameters in 0..1.
    pub fn add_surface(
        &mut self,
        [width, height]: [f32; 2],
        material: Material,
        get_position: impl Fn(f32, f32) -> V3,
    ) {
        for row in compute_sample_fractions(height) {
            for column in compute_sample_fractions(width) {
                let position = get_position(column, row);
                let normal = (get_position(column + 0.002, row) - position)
                    .cross(&(get_position(column, row + 0.002) - position));
                let normal = normal.try_normalize(1e-12).unwrap_or(V3::z());
                self.surfels.push(Surfel::from_material(position, normal, true, &material));
            }
        }
    }

    /// Adds four legs of `radius` and `height` under the corners of a `width` by `depth` rectangle, offset outwards by
    /// `splay` at the floor.
    pub fn add_legs(&mut self, [width, depth, height]: [f32; 3], radius: f32, splay: f32, material: Material) {
        for [x, y] in [[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]] {
            let top = [x * (width / 2.0 - radius), y * (depth / 2.0 - radius), height];
            self.add_rod([top[0] + x * splay, top[1] + y * splay, 0.0], top, radius, material);
        }
    }

    pub fn add(&mut self, part: &Shape, pose: Pose) {
        self.surfels.extend(part.surfels.iter().map(|surfel| Surfel {
            position: pose.to_world(surfel.position),
            normal: pose.rotate(surfel.normal),
            ..*surfel
        }));
    }

    /// Applies `transform` to every position. Normals are unchanged, so it must be close to a translation.
    pub fn map_positions(&mut self, transform: impl Fn(V3) -> V3) {
        for surfel in &mut self.surfels {
            surfel.position = transform(surfel.position);
        }
    }

    pub fn scale(&mut self, factors: V3) {
        self.map_positions(|position| position.component_mul(&factors));
    }

    /// Rotates about the x axis by `angle`, which moves the top towards -y.
    pub fn tilt(&mut self, angle: f32) {
        let (sin, cos) = angle.sin_cos();
        let turn = |vector: V3| v3(vector.x, vector.y * cos - vector.z * sin, vector.y * sin + vector.z * cos);
        for surfel in &mut self.surfels {
            (surfel.position, surfel.normal) = (turn(surfel.position), turn(surfel.normal));
        }
    }

    /// Displaces surfels along their normals by up to `depth`, with noise of `density` features per metre.
    pub fn displace_surface(&mut self, rng: &SharedRng, depth: f32, density: f32) {
        let seed = rng.sample_seed();
        for surfel in &mut self.surfels {
            let bulge = compute_value_noise(surfel.position * density, seed) * 2.0 - 1.0;
            surfel.position += surfel.normal * (bulge * depth);
            surfel.colour *= 1.0 + bulge * (depth * 3.0).min(0.2);
        }
    }

    pub fn remove_region(&mut self, hole: impl Fn(V3) -> bool) {
        self.surfels.retain(|surfel| !hole(surfel.position));
    }

    pub fn set_material(&mut self, material: Material, region: impl Fn(V3) -> bool) {
        for surfel in self.surfels.iter_mut().filter(|surfel| region(surfel.position)) {
            *surfel = Surfel::from_material(surfel.position, surfel.normal, surfel.two_sided, &material);
        }
    }

    /// Returns the shape translated so that the bottom face of its bounds is centred on the origin.
    pub fn into_centred(mut self) -> Self {
        let bounds = self.bounds();
        let base = v3(bounds.centre().x, bounds.centre().y, bounds.low.z);
        self.map_positions(|position| position - base);
        self
    }
}
