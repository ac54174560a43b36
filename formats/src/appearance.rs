//! The base colour of a mesh's surface: materials, textures and vertex colours.

use std::sync::{Arc, LazyLock};

use image::{DynamicImage, GenericImageView};

use crate::mesh::interpolate;

/// `uvs`, `vertex_colours` and `material_indices` have one entry per vertex.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Appearance {
    /// Texture coordinates, with (0, 0) at the top left corner of the image.
    pub uvs: Vec<[f32; 2]>,
    /// Linear RGB. White where the file has no vertex colours.
    pub vertex_colours: Vec<[f32; 3]>,
    /// Indices into `materials`. The three vertices of a triangle have the same index.
    pub material_indices: Vec<u32>,
    pub materials: Vec<Material>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Material {
    pub name: String,
    /// Linear RGBA factor.
    pub base_colour: [f32; 4],
    /// Whether alpha is ignored.
    pub is_opaque: bool,
    /// The fraction of light that passes through the surface, as in glass.
    pub transmission: f32,
    pub texture: Option<Texture>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Texture {
    /// The texels, in sRGB.
    pub image: Arc<DynamicImage>,
    /// The wrap modes of u and v.
    pub wrap_modes: [WrapMode; 2],
}

/// How a texture coordinate outside [0, 1] maps to the image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WrapMode {
    Repeat,
    MirroredRepeat,
    ClampToEdge,
}

impl Default for Material {
    fn default() -> Self {
        Self { name: String::new(), base_colour: [1.0; 4], is_opaque: true, transmission: 0.0, texture: None }
    }
}

impl Appearance {
    /// Returns the sRGB colour and the alpha at the barycentric coordinates `weights` of `triangle`.
    pub fn sample_colour(&self, triangle: [u32; 3], weights: [f32; 3]) -> [u8; 4] {
        let vertices = triangle.map(|vertex| vertex as usize);
        let material = &self.materials[self.material_indices[vertices[0]] as usize];
        let uv = interpolate(vertices.map(|vertex| self.uvs[vertex]), weights);
        let texel = material.texture.as_ref().map_or([u8::MAX; 4], |texture| texture.sample_nearest(uv));
        let vertex_colour = interpolate(vertices.map(|vertex| self.vertex_colours[vertex]), weights);
        let [red, green, blue] = [0, 1, 2].map(|channel| {
            encode_srgb(decode_srgb(texel[channel]) * material.base_colour[channel] * vertex_colour[channel])
        });
        let alpha = if material.is_opaque { u8::MAX } else { (f32::from(texel[3]) * material.base_colour[3]) as u8 };
        [red, green, blue, alpha]
    }

    pub(crate) fn sample_rgb(&self, triangle: [u32; 3], weights: [f32; 3]) -> [u8; 3] {
        let [rgb @ .., _] = self.sample_colour(triangle, weights);
        rgb
    }
}

impl Texture {
    fn sample_nearest(&self, uv: [f32; 2]) -> [u8; 4] {
        let size = [self.image.width(), self.image.height()];
        let [x, y] = [0, 1].map(|axis| {
            let coordinate = match self.wrap_modes[axis] {
                // A vertex at exactly 1 belongs to the last texel, not to the first one of the next repetition.
                WrapMode::Repeat if uv[axis] != 1.0 => uv[axis].rem_euclid(1.0),
                WrapMode::MirroredRepeat => 1.0 - (uv[axis].rem_euclid(2.0) - 1.0).abs(),
                _ => uv[axis],
            };
            ((coordinate * size[axis] as f32) as u32).min(size[axis].saturating_sub(1))
        });
        if self.image.in_bounds(x, y) { self.image.get_pixel(x, y).0 } else { [u8::MAX; 4] }
    }
}

/// Converts an 8-bit sRGB channel to linear intensity.
pub fn decode_srgb(channel: u8) -> f32 {
    static TABLE: LazyLock<[f32; 256]> = LazyLock::new(|| {
        std::array::from_fn(|channel| match channel as f32 / 255.0 {
            value @ ..=0.04045 => value / 12.92,
            value => ((value + 0.055) / 1.055).powf(2.4),
        })
    });
    TABLE[usize::from(channel)]
}

fn encode_srgb(intensity: f32) -> u8 {
    let value = if intensity <= 0.003_130_8 { intensity * 12.92 } else { 1.055 * intensity.powf(1.0 / 2.4) - 0.055 };
    (value * 255.0).round() as u8
}
