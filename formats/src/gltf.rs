//! glTF 2.0 files, as `.glb` or `.gltf`: the triangles and points of the default scene, with their base colour.

mod buffers;
mod document;
mod materials;

use std::io::Read;
use std::path::Path;

use buffers::{Buffers, GLB_MAGIC};
use document::{Document, Primitive, get_item};
use groundcap_scene::Scan;
use nalgebra::Matrix4;

use crate::appearance::{Appearance, decode_srgb};
use crate::source::{Source, check_point_limit};
use crate::{ErrorKind, ScanFile};

/// Prefixes of the extensions that are implemented, or that affect neither geometry nor base colour.
const SUPPORTED_EXTENSIONS: [&str; 4] =
    ["KHR_mesh_quantization", "KHR_texture_transform", "KHR_materials_", "KHR_lights_"];

const POINTS: u32 = 0;
const TRIANGLES: u32 = 4;
const TRIANGLE_STRIP: u32 = 5;
const TRIANGLE_FAN: u32 = 6;

/// Reads a glTF file whose external buffers and images are in `directory`.
pub fn read_gltf(source: &mut Source, directory: &Path) -> Result<ScanFile, ErrorKind> {
    source.check_not_empty()?;
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    let (json, binary_chunk) =
        if bytes.starts_with(GLB_MAGIC) { buffers::split_glb(&bytes)? } else { (&bytes[..], &[][..]) };
    // Some exporters pad the JSON chunk with zeros instead of spaces.
    let document: Document = serde_json::from_str(String::from_utf8_lossy(json).trim_end_matches('\0'))
        .map_err(|error| ErrorKind::Gltf(error.to_string()))?;
    let is_supported = |name: &&String| SUPPORTED_EXTENSIONS.iter().any(|prefix| name.starts_with(prefix));
    if let Some(name) = document.extensions_required.iter().find(|name| !is_supported(name)) {
        return Err(ErrorKind::GltfExtension(name.clone()));
    }

    let instances = collect_instances(&document)?;
    let buffers = Buffers::load(&document, binary_chunk, directory)?;
    let materials = materials::load_materials(&document, &buffers, directory)?;
    let mut builder = MeshBuilder {
        document: &document,
        buffers: &buffers,
        positions: Vec::new(),
        triangles: Vec::new(),
        appearance: Appearance { materials, ..Appearance::default() },
        has_colour: false,
    };
    for (mesh, transform) in instances {
        mesh.primitives.iter().try_for_each(|primitive| builder.add_primitive(primitive, &transform))?;
    }
    Ok(builder.finish())
}

/// Returns each mesh instance of the default scene with its world transform, in depth-first order.
fn collect_instances(document: &Document) -> Result<Vec<(&document::Mesh, Matrix4<f64>)>, ErrorKind> {
    let roots = &get_item(&document.scenes, "scenes", document.scene)?.nodes;
    let mut stack: Vec<_> = roots.iter().rev().map(|&index| (index, Matrix4::identity())).collect();
    let (mut instances, mut is_visited) = (Vec::new(), vec![false; document.nodes.len()]);
    // Instancing lets a small file describe any number of vertices, so they are counted before any is read.
    let mut vertex_count = 0_u64;
    while let Some((index, parent_transform)) = stack.pop() {
        let node = get_item(&document.nodes, "nodes", index)?;
        if std::mem::replace(&mut is_visited[index], true) {
            return Err(ErrorKind::Gltf(format!("nodes[{index}] occurs twice in the node hierarchy")));
        }
        let transform = parent_transform * node.compute_transform();
        stack.extend(node.children.iter().rev().map(|&child| (child, transform)));
        let Some(mesh_index) = node.mesh else { continue };
        let mesh = get_item(&document.meshes, "meshes", mesh_index)?;
        for primitive in &mesh.primitives {
            vertex_count = vertex_count.saturating_add(count_vertices(document, primitive)?.max(1) as u64);
            check_point_limit(vertex_count)?;
        }
        instances.push((mesh, transform));
    }
    Ok(instances)
}

/// Estimates the size of a primitive as the greater of its vertex count and its triangle count.
fn count_vertices(document: &Document, primitive: &Primitive) -> Result<usize, ErrorKind> {
    let get_count = |index: Option<usize>| {
        index.map_or(Ok(0), |index| get_item(&document.accessors, "accessors", index).map(|accessor| accessor.count))
    };
    let position_count = get_count(primitive.attributes.get("POSITION").copied())?;
    let index_count = get_count(primitive.indices)?;
    Ok(if primitive.indices.is_some() { position_count.min(index_count).max(index_count / 3) } else { position_count })
}

/// Concatenates primitives into one mesh in world coordinates.
struct MeshBuilder<'a> {
    document: &'a Document,
    buffers: &'a Buffers<'a>,
    positions: Vec<[f64; 3]>,
    triangles: Vec<[u32; 3]>,
    appearance: Appearance,
    has_colour: bool,
}

impl MeshBuilder<'_> {
    fn add_primitive(&mut self, primitive: &Primitive, transform: &Matrix4<f64>) -> Result<(), ErrorKind> {
        let mode = primitive.mode.unwrap_or(TRIANGLES);
        // Lines are annotations, such as measurements and camera paths, and not surfaces.
        let (Some(&position_index), POINTS | TRIANGLES..=TRIANGLE_FAN) = (primitive.attributes.get("POSITION"), mode)
        else {
            return Ok(());
        };
        let positions = self.buffers.get_accessor::<3>(position_index)?;
        let indices: Vec<usize> = match primitive.indices {
            Some(index) => {
                let accessor = self.buffers.get_accessor::<1>(index)?;
                let read_index = |index| accessor.read_element(index).map(|[value]| value as usize);
                (0..accessor.count()).map(read_index).collect::<Result<_, _>>()?
            }
            None => (0..positions.count()).collect(),
        };
        // Primitives with different materials may share one vertex array, so only the referenced vertices are added.
        let mut vertices = indices.clone();
        vertices.sort_unstable();
        vertices.dedup();

        let first_vertex = self.positions.len();
        for &vertex in &vertices {
            self.positions.push(transform.transform_point(&positions.read_element(vertex)?.into()).into());
        }
        let remap_index = |index: usize| (first_vertex + vertices.partition_point(|&vertex| vertex < index)) as u32;
        let is_mirrored = transform.determinant() < 0.0;
        self.triangles.extend(assemble_triangles(mode, &indices).into_iter().map(|[first, second, third]| {
            if is_mirrored { [first, third, second] } else { [first, second, third] }.map(remap_index)
        }));
        self.add_material(primitive, &vertices)?;
        self.add_vertex_colours(primitive, &vertices)
    }

    /// Appends the material index and the texture coordinates of `vertices`.
    fn add_material(&mut self, primitive: &Primitive, vertices: &[usize]) -> Result<(), ErrorKind> {
        let materials = &self.document.materials;
        let material = primitive.material.map(|index| get_item(materials, "materials", index)).transpose()?;
        let base_colour = material.map(document::Material::base_colour);
        let mut material_index = primitive.material.unwrap_or(materials.len());
        self.has_colour |= base_colour.is_some_and(|colour| colour.factor.is_some());
        if let Some(texture) = base_colour.and_then(|colour| colour.texture.as_ref()) {
            if let Some(&index) = primitive.attributes.get(&texture.get_uv_attribute()) {
                let (uvs, transform) = (self.buffers.get_accessor::<2>(index)?, texture.compute_uv_transform());
                for &vertex in vertices {
                    self.appearance
                        .uvs
                        .push(transform.transform_point(&uvs.read_element(vertex)?.into()).cast().into());
                }
                self.has_colour = true;
            } else {
                material_index = materials.len();
            }
        }
        self.appearance.uvs.resize(self.positions.len(), [0.0; 2]);
        self.appearance.material_indices.resize(self.positions.len(), material_index as u32);
        Ok(())
    }

    fn add_vertex_colours(&mut self, primitive: &Primitive, vertices: &[usize]) -> Result<(), ErrorKind> {
        let colours = &mut self.appearance.vertex_colours;
        let first_vertex = colours.len();
        if let Some(&index) = primitive.attributes.get("COLOR_0") {
            let accessor = self.buffers.get_accessor::<3>(index)?.into_normalized();
            for &vertex in vertices {
                colours.push(accessor.read_element(vertex)?.map(|channel| channel as f32));
            }
            // The specification says linear, but point cloud converters copy a scan's 8-bit sRGB values unchanged.
            // Values that were converted to linear are not multiples of 1/255.
            let channels = colours[first_vertex..].as_flattened_mut();
            if channels.iter().all(|channel| (channel * 255.0 - (channel * 255.0).round()).abs() < 1e-3) {
                channels.iter_mut().for_each(|channel| *channel = decode_srgb((*channel * 255.0).round() as u8));
            }
            self.has_colour = true;
        }
        colours.resize(self.positions.len(), [1.0; 3]);
        Ok(())
    }

    fn finish(self) -> ScanFile {
        let Self { mut positions, triangles, appearance, has_colour, .. } = self;
        let stored_points = positions.len();
        let is_finite = |position: &[f64; 3]| position.iter().all(|value| value.is_finite());
        let colours = has_colour.then(|| {
            let finite_vertices = (0..stored_points).filter(|&vertex| is_finite(&positions[vertex]));
            finite_vertices.map(|vertex| appearance.sample_rgb([vertex as u32; 3], [1.0, 0.0, 0.0])).collect()
        });
        positions.retain(is_finite);
        let scan = Scan { stored_points, ..Scan::from_doubles(&positions, colours) };
        ScanFile { is_y_up: true, triangles, appearance: Some(appearance), ..scan.into() }
    }
}

/// Groups `indices` into counter-clockwise triangles. Points yield none.
fn assemble_triangles(mode: u32, indices: &[usize]) -> Vec<[usize; 3]> {
    match mode {
        TRIANGLES => indices.as_chunks().0.to_vec(),
        TRIANGLE_STRIP => (indices.array_windows().enumerate())
            .map(|(index, &[first, second, third])| match index % 2 {
                0 => [first, second, third],
                _ => [first, third, second],
            })
            .collect(),
        TRIANGLE_FAN => crate::mesh::triangulate_fan(indices).collect(),
        _ => Vec::new(),
    }
}
