//! Reads the glTF models of Poly Haven that `scripts/fetch-poly-haven` downloads.

use std::path::Path;

use serde::Deserialize;

use super::BoxedError;
use super::sampling::{PackedSurfel, Sampler};
use crate::kinds::Kind;
use crate::space::{Bounds, V3, v3};

pub const TABLE: &str = include_str!("../../data/poly_haven.csv");

#[derive(Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub model: String,
}

impl Entry {
    pub fn sample_mesh(&self, directory: &Path) -> Result<Vec<PackedSurfel>, BoxedError> {
        let mesh = groundcap_formats::read_mesh(directory.join(format!("{0}/1k/{0}_1k.gltf", self.model)))?;
        // The reader returns models that face -y.
        let vertices: Vec<V3> = mesh.positions.iter().map(|&[x, y, z]| v3(-x, -y, z)).collect();
        let bounds = Bounds::from_points(vertices.iter().copied());
        let origin = v3(bounds.centre().x, bounds.centre().y, bounds.low.z);
        let mut sampler = Sampler::new();
        for &triangle in &mesh.triangles {
            let material = mesh.appearance.material_indices[triangle[0] as usize] as usize;
            let is_glass = mesh.appearance.materials[material].name.to_lowercase().contains("glass");
            sampler.add_triangle(
                triangle.map(|vertex| vertices[vertex as usize] - origin),
                material,
                is_glass,
                |weights| {
                    let [red, green, blue, _] = mesh.appearance.sample_colour(triangle, weights).map(f32::from);
                    v3(red, green, blue) / 255.0
                },
            );
        }
        Ok(sampler.surfels)
    }
}
