//! Reads the OBJ models in Sweet Home 3D's `.sh3f` archives.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use image::RgbImage;
use nalgebra::Matrix3;
use serde::Deserialize;
use zip::ZipArchive;

use super::sampling::{PackedSurfel, Sampler};
use super::{Archive, BoxedError};
use crate::colour::Rgb;
use crate::kinds::Kind;
use crate::space::{Bounds, V3, v3};

pub const TABLE: &str = include_str!("../../data/meshes.csv");

#[derive(Deserialize)]
pub struct Entry {
    pub kind: Kind,
    archive: String,
    pub model: String,
    width: f32,
    depth: f32,
    height: f32,
    rotation: String,
}

fn read_entry(archive: &mut Archive, name: &str) -> Result<Vec<u8>, BoxedError> {
    let mut bytes = Vec::new();
    archive.by_name(name)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Entry {
    pub fn sample_mesh(&self, directory: &Path) -> Result<Vec<PackedSurfel>, BoxedError> {
        let archive = RefCell::new(ZipArchive::new(BufReader::new(File::open(directory.join(&self.archive))?))?);
        let model_directory = self.model.rsplit_once('/').map_or("", |(model_directory, _)| model_directory);
        let read_sibling = |name: &str| read_entry(&mut archive.borrow_mut(), &format!("{model_directory}/{name}"));
        let text = read_entry(&mut archive.borrow_mut(), &self.model)?;
        let options = tobj::LoadOptions { single_index: false, ..tobj::GPU_LOAD_OPTIONS };
        let (models, materials) =
            tobj::load_obj_buf(&mut String::from_utf8_lossy(&text).as_bytes(), &options, |name| {
                let bytes = read_sibling(&name.to_string_lossy()).map_err(|_| tobj::LoadError::OpenFileFailed)?;
                tobj::load_mtl_buf(&mut bytes.as_slice())
            })?;
        // Some models have no materials, or reference missing textures; those parts are untextured.
        let materials = materials.unwrap_or_default();
        let texture = |material: &tobj::Material| {
            Some(image::load_from_memory(&read_sibling(material.diffuse_texture.as_ref()?).ok()?).ok()?.into_rgb8())
        };
        let textures: Vec<_> = materials.iter().map(texture).collect();

        let mut sampler = Sampler::new();
        for (model, vertices) in models.iter().zip(self.compute_vertices(&models)?) {
            let index = model.mesh.material_id.unwrap_or(usize::MAX).min(materials.len());
            let material = materials.get(index);
            let is_glass = material.and_then(|material| material.dissolve).is_some_and(|opacity| opacity < 0.7);
            let diffuse: Rgb = material.and_then(|material| material.diffuse).unwrap_or([0.8; 3]).into();
            let texture = textures.get(index).and_then(Option::as_ref);
            for (triangle, corners) in model.mesh.indices.as_chunks().0.iter().enumerate() {
                sampler.add_triangle(corners.map(|corner| vertices[corner as usize]), index, is_glass, |weights| {
                    texture
                        .and_then(|texture| sample_texture(&model.mesh, triangle, weights, texture))
                        .unwrap_or(diffuse)
                });
            }
        }
        Ok(sampler.surfels)
    }

    /// Returns the vertices of each of `models`, rotated upright and scaled to the catalogue's size.
    fn compute_vertices(&self, models: &[tobj::Model]) -> Result<Vec<Vec<V3>>, BoxedError> {
        let rotation: Vec<f32> = self.rotation.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let rotation = if rotation.is_empty() { Matrix3::identity() } else { Matrix3::from_row_slice(&rotation) };
        let upright = |vertex: &[f32; 3]| {
            let turned = rotation * V3::from_row_slice(vertex);
            v3(-turned.x, turned.z, turned.y)
        };
        let mut vertices: Vec<Vec<V3>> =
            models.iter().map(|model| model.mesh.positions.as_chunks().0.iter().map(upright).collect()).collect();
        let raw = Bounds::from_points(vertices.iter().flatten().copied());
        let real = Bounds::from_size(v3(self.width, self.depth, self.height));
        for vertex in vertices.iter_mut().flatten() {
            *vertex = real.low + (*vertex - raw.low).component_div(&raw.size()).component_mul(&real.size());
        }
        Ok(vertices)
    }
}

/// Returns the texel at barycentric `weights` of a triangle, if the triangle has texture coordinates.
fn sample_texture(mesh: &tobj::Mesh, triangle: usize, weights: [f32; 3], texture: &RgbImage) -> Option<Rgb> {
    let corners = mesh.texcoord_indices.get(triangle * 3..triangle * 3 + 3)?;
    let [u, v] = [0, 1].map(|axis| {
        let get_coordinate = |corner: usize| mesh.texcoords.get(corners[corner] as usize * 2 + axis).unwrap_or(&0.0);
        (0..3).map(|corner| get_coordinate(corner) * weights[corner]).sum::<f32>().rem_euclid(1.0)
    });
    let (x, y) = (u * (texture.width() - 1) as f32, (1.0 - v) * (texture.height() - 1) as f32);
    Some(texture.get_pixel(x as u32, y as u32).0.map(|level| f32::from(level) / 255.0).into())
}
