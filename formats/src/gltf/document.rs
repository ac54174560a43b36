//! The subset of the glTF 2.0 JSON schema that defines geometry and base colour.
//!
//! The `gltf` crate is not used: it panics on out-of-range accessors, cannot read `KHR_mesh_quantization`, and rounds
//! node transforms to f32, which shifts georeferenced meshes by up to 0.25 m.

use std::collections::HashMap;

use nalgebra::{Affine2, Matrix3, Matrix4, Quaternion, UnitQuaternion};
use serde::Deserialize;

use crate::ErrorKind;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Document {
    pub extensions_required: Vec<String>,
    pub scene: usize,
    pub scenes: Vec<Scene>,
    pub nodes: Vec<Node>,
    pub meshes: Vec<Mesh>,
    pub accessors: Vec<Accessor>,
    pub buffer_views: Vec<BufferView>,
    pub buffers: Vec<Resource>,
    pub materials: Vec<Material>,
    pub textures: Vec<Texture>,
    pub samplers: Vec<Sampler>,
    pub images: Vec<Resource>,
}

#[derive(Deserialize)]
pub struct Scene {
    #[serde(default)]
    pub nodes: Vec<usize>,
}

#[derive(Deserialize)]
pub struct Node {
    #[serde(default)]
    pub children: Vec<usize>,
    pub mesh: Option<usize>,
    matrix: Option<[f64; 16]>,
    translation: Option<[f64; 3]>,
    rotation: Option<[f64; 4]>,
    scale: Option<[f64; 3]>,
}

#[derive(Deserialize)]
pub struct Mesh {
    pub primitives: Vec<Primitive>,
}

#[derive(Deserialize)]
pub struct Primitive {
    /// Accessor indices by semantic, such as `POSITION`.
    pub attributes: HashMap<String, usize>,
    pub indices: Option<usize>,
    pub material: Option<usize>,
    pub mode: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Accessor {
    pub buffer_view: Option<usize>,
    #[serde(default)]
    pub byte_offset: usize,
    pub component_type: u32,
    #[serde(default)]
    pub normalized: bool,
    pub count: usize,
    #[serde(rename = "type")]
    pub element_type: String,
    pub sparse: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BufferView {
    pub buffer: usize,
    #[serde(default)]
    pub byte_offset: usize,
    pub byte_length: usize,
    pub byte_stride: Option<usize>,
}

/// A buffer or an image.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub uri: Option<String>,
    pub buffer_view: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Material {
    pub name: String,
    pub alpha_mode: Option<String>,
    pbr_metallic_roughness: BaseColour,
    pub extensions: MaterialExtensions,
}

#[derive(Default, Deserialize)]
pub struct MaterialExtensions {
    #[serde(rename = "KHR_materials_pbrSpecularGlossiness")]
    specular_glossiness: Option<BaseColour>,
    #[serde(default, rename = "KHR_materials_transmission")]
    pub transmission: Transmission,
}

#[derive(Default, Deserialize)]
pub struct Transmission {
    #[serde(default, rename = "transmissionFactor")]
    pub factor: f32,
}

#[derive(Default, Deserialize)]
pub struct BaseColour {
    #[serde(rename = "baseColorFactor", alias = "diffuseFactor")]
    pub factor: Option<[f32; 4]>,
    #[serde(rename = "baseColorTexture", alias = "diffuseTexture")]
    pub texture: Option<TextureInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TextureInfo {
    pub index: usize,
    #[serde(default)]
    tex_coord: u32,
    #[serde(default)]
    extensions: TextureInfoExtensions,
}

#[derive(Default, Deserialize)]
struct TextureInfoExtensions {
    #[serde(default, rename = "KHR_texture_transform")]
    transform: TextureTransform,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TextureTransform {
    offset: [f64; 2],
    rotation: f64,
    scale: Option<[f64; 2]>,
    tex_coord: Option<u32>,
}

#[derive(Deserialize)]
pub struct Texture {
    pub source: Option<usize>,
    pub sampler: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sampler {
    pub wrap_s: Option<u32>,
    pub wrap_t: Option<u32>,
}

impl Node {
    /// Returns the transform from this node's frame to its parent's.
    pub fn compute_transform(&self) -> Matrix4<f64> {
        if let Some(matrix) = &self.matrix {
            return Matrix4::from_column_slice(matrix);
        }
        let [x, y, z, w] = self.rotation.unwrap_or([0.0, 0.0, 0.0, 1.0]);
        Matrix4::new_translation(&self.translation.unwrap_or_default().into())
            * UnitQuaternion::from_quaternion(Quaternion::new(w, x, y, z)).to_homogeneous()
            * Matrix4::new_nonuniform_scaling(&self.scale.unwrap_or([1.0; 3]).into())
    }
}

impl Material {
    pub fn base_colour(&self) -> &BaseColour {
        self.extensions.specular_glossiness.as_ref().unwrap_or(&self.pbr_metallic_roughness)
    }
}

impl TextureInfo {
    /// Returns the name of the vertex attribute that holds this texture's coordinates.
    pub fn get_uv_attribute(&self) -> String {
        format!("TEXCOORD_{}", self.extensions.transform.tex_coord.unwrap_or(self.tex_coord))
    }

    pub fn compute_uv_transform(&self) -> Affine2<f64> {
        let TextureTransform { offset, rotation, scale, .. } = self.extensions.transform;
        // The rotation is counter-clockwise in an image whose v axis points down.
        Affine2::from_matrix_unchecked(
            Matrix3::new_translation(&offset.into())
                * Matrix3::new_rotation(-rotation)
                * Matrix3::new_nonuniform_scaling(&scale.unwrap_or([1.0; 2]).into()),
        )
    }
}

/// Returns `array[index]`, or an error that names the array and the index.
pub fn get_item<'a, T>(array: &'a [T], array_name: &str, index: usize) -> Result<&'a T, ErrorKind> {
    array.get(index).ok_or_else(|| ErrorKind::Gltf(format!("{array_name}[{index}] is referenced but does not exist")))
}
