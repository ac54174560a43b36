//! Tests of the glTF and GLB reader.

use std::io::Cursor;

use base64::Engine;
use groundcap_formats::{ScanFile, read_mesh, read_scan};
use groundcap_scene::Scan;
use serde_json::{Value, json};

use crate::{assert_near, assert_rejected, parse_scan, with_file};

/// The texels of the 2 x 2 test image, row by row from the top.
const TEXELS: [[u8; 3]; 4] = [[200, 10, 10], [10, 200, 10], [10, 10, 200], [90, 90, 90]];
const WALL_POSITIONS: [[f32; 3]; 4] = [[0.0, 0.0, 0.0], [2.0, 0.0, 0.0], [2.0, 1.0, 0.0], [0.0, 1.0, 0.0]];
const WALL_UVS: [[f32; 2]; 4] = [[0.0, 1.0], [1.0, 1.0], [1.0, 0.0], [0.0, 0.0]];

#[derive(Clone)]
struct Asset {
    document: Value,
    buffer: Vec<u8>,
}

impl Asset {
    /// Returns a textured wall, 2 m along x and 1 m high, facing +z.
    fn create_wall() -> Self {
        let document = json!({
            "asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}],
            "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "indices": 2, "material": 0}]}],
            "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
            "textures": [{"source": 0}], "buffers": [{}], "bufferViews": [], "accessors": [],
        });
        let mut asset = Self { document, buffer: Vec::new() };
        asset.add_f32_accessor(&WALL_POSITIONS);
        asset.add_f32_accessor(&WALL_UVS);
        asset.add_accessor(&[0, 1, 2, 0, 2, 3], json!({"componentType": 5121, "type": "SCALAR", "count": 6}));
        asset.document["images"] = json!([{"bufferView": asset.add_view(&encode_png())}]);
        asset
    }

    fn append_item(&mut self, array_name: &str, item: Value) -> usize {
        let array = self.document[array_name].as_array_mut().unwrap();
        array.push(item);
        array.len() - 1
    }

    fn add_view(&mut self, bytes: &[u8]) -> usize {
        let view = json!({"buffer": 0, "byteOffset": self.buffer.len(), "byteLength": bytes.len()});
        self.buffer.extend(bytes);
        self.append_item("bufferViews", view)
    }

    fn add_accessor(&mut self, bytes: &[u8], mut accessor: Value) -> usize {
        accessor["bufferView"] = self.add_view(bytes).into();
        self.append_item("accessors", accessor)
    }

    fn add_f32_accessor<const N: usize>(&mut self, elements: &[[f32; N]]) -> usize {
        let bytes: Vec<u8> = elements.as_flattened().iter().flat_map(|value| value.to_le_bytes()).collect();
        self.add_accessor(&bytes, json!({"componentType": 5126, "type": format!("VEC{N}"), "count": elements.len()}))
    }

    fn set_primitives(&mut self, primitives: Value) {
        self.document["meshes"][0]["primitives"] = primitives;
    }

    fn encode_glb(&self) -> Vec<u8> {
        let text = self.document.to_string();
        let encode_length = |length: usize| (length as u32).to_le_bytes();
        let json_chunk = [&encode_length(text.len()), b"JSON".as_slice(), text.as_bytes()].concat();
        let binary_chunk = [&encode_length(self.buffer.len()), b"BIN\0".as_slice(), &self.buffer].concat();
        let total_length = encode_length(12 + json_chunk.len() + binary_chunk.len());
        [b"glTF\x02\0\0\0".as_slice(), &total_length, &json_chunk, &binary_chunk].concat()
    }

    fn read_vertices(&self) -> Scan {
        with_file("glb", self.encode_glb(), |path| ScanFile::read(path)).unwrap().scan
    }
}

fn encode_png() -> Vec<u8> {
    let (image, mut png) = (image::RgbImage::from_raw(2, 2, TEXELS.concat()).unwrap(), Cursor::new(Vec::new()));
    image.write_to(&mut png, image::ImageFormat::Png).unwrap();
    png.into_inner()
}

#[test]
fn textured_mesh_is_sampled_with_z_up() {
    let cloud = parse_scan("glb", Asset::create_wall().encode_glb()).unwrap().into_cloud();
    assert!(cloud.len().abs_diff(5000) < 10, "{}", cloud.len());
    for (&[x, y, z], colour) in cloud.positions.iter().zip(cloud.colours.unwrap()) {
        assert!((0.0..=2.0).contains(&x) && y == 0.0 && (0.0..=1.0).contains(&z));
        if (x - 1.0).abs() > 1e-3 && (z - 0.5).abs() > 1e-3 {
            assert_eq!(colour, TEXELS[usize::from(x > 1.0) + 2 * usize::from(z < 0.5)], "at {x}, {z}");
        }
    }
}

#[test]
fn external_and_embedded_resources_equal_glb() {
    let (mut asset, directory) = (Asset::create_wall(), tempfile::tempdir().unwrap());
    let expected = parse_scan("glb", asset.encode_glb()).unwrap();
    let data_uri =
        format!("data:application/octet-stream;base64,{}", base64::prelude::BASE64_STANDARD.encode(&asset.buffer));
    asset.document["buffers"] = json!([{"uri": data_uri}]);
    asset.document["images"] = json!([{"uri": "wall%20paint.png"}]);
    let path = directory.path().join("wall.gltf");
    std::fs::write(&path, format!("\u{feff}{}", asset.document)).unwrap();
    assert!(read_scan(&path).unwrap_err().to_string().contains("wall paint.png: No such file"));
    std::fs::write(directory.path().join("wall paint.png"), encode_png()).unwrap();
    assert!(read_scan(&path).unwrap() == expected);
}

#[test]
fn node_transforms_compose_in_double_precision() {
    let mut asset = Asset::create_wall();
    let half_sqrt = std::f64::consts::FRAC_1_SQRT_2;
    asset.document["nodes"] = json!([
        {"children": [1, 2], "matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 500_000.001, 30, -4_649_776.002, 1]},
        {"mesh": 0, "translation": [1, 0, 0], "rotation": [0, half_sqrt, 0, half_sqrt], "scale": [3, 2, 1]},
        {"mesh": 0},
        {"mesh": 0, "name": "not in the scene"},
    ]);
    let scan = parse_scan("glb", asset.encode_glb()).unwrap();
    let positions: Vec<_> = scan.positions().collect();
    assert_eq!(scan.stored_points, 8);
    assert_near(positions[2], [500_001.001, 4_649_782.002, 32.0], 1e-4);
    assert_near(positions[6], [500_002.001, 4_649_776.002, 31.0], 1e-4);
}

#[test]
fn point_colours_are_converted_to_srgb_unless_they_are_copied_bytes() {
    let mut asset = Asset::create_wall();
    let bytes =
        asset.add_accessor(&[128, 64, 3, 255].repeat(4), json!({"componentType": 5121, "type": "VEC4", "count": 4}));
    let copied_bytes = asset.add_f32_accessor(&[[128.0 / 255.0, 64.0 / 255.0, 3.0 / 255.0]; 4]);
    let linear = asset.add_f32_accessor(&[[0.215_861, 0.051_269, 0.000_911]; 4]);
    for accessor in [bytes, copied_bytes, linear] {
        asset.set_primitives(json!([{"attributes": {"POSITION": 0, "COLOR_0": accessor}, "mode": 0}]));
        assert_eq!(parse_scan("glb", asset.encode_glb()).unwrap().cloud.colours.unwrap(), [[128, 64, 3]; 4]);
    }
    asset.set_primitives(
        json!([{"attributes": {"POSITION": 0}, "mode": 0}, {"attributes": {"POSITION": 0}, "mode": 1}]),
    );
    let cloud = asset.read_vertices().cloud;
    assert_eq!((cloud.len(), cloud.colours), (4, None));
}

#[test]
fn primitives_that_share_vertices_keep_their_own_material() {
    let mut asset = Asset::create_wall();
    let indices = [[0, 1, 2], [0, 2, 3]]
        .map(|triangle| asset.add_accessor(&triangle, json!({"componentType": 5121, "type": "SCALAR", "count": 3})));
    asset.document["materials"] = json!([
        {"pbrMetallicRoughness": {"baseColorFactor": [0.215_861, 0, 1, 1]}},
        {"extensions": {"KHR_materials_pbrSpecularGlossiness": {"diffuseFactor": [0, 1, 0, 1]}}},
    ]);
    let create_primitive =
        |index: usize| json!({"attributes": {"POSITION": 0}, "indices": indices[index], "material": index});
    asset.set_primitives(json!([create_primitive(0), create_primitive(1)]));
    assert_eq!(asset.read_vertices().cloud.colours.unwrap(), [[[128, 0, 255]; 3], [[0, 255, 0]; 3]].concat());
}

#[test]
fn quantized_interleaved_attributes_and_texture_transforms_are_applied() {
    let mut asset = Asset::create_wall();
    let vertices = [[0, 0, 0, 0, 0, 255], [200, 0, 0, 0, 255, 255], [200, 100, 0, 0, 255, 0], [0, 100, 0, 0, 0, 0]];
    let view = asset.add_view(vertices.as_flattened());
    let document = &mut asset.document;
    document["bufferViews"][view]["byteStride"] = 6.into();
    document["accessors"][0] = json!({"bufferView": view, "componentType": 5121, "type": "VEC3", "count": 4});
    document["accessors"][1] = json!({
        "bufferView": view, "byteOffset": 4, "componentType": 5121, "normalized": true, "type": "VEC2", "count": 4
    });
    document["nodes"][0]["scale"] = json!([0.01, 0.01, 0.01]);
    document["extensionsRequired"] = json!(["KHR_mesh_quantization", "KHR_texture_transform", "KHR_materials_unlit"]);
    assert_eq!(asset.read_vertices(), Asset::create_wall().read_vertices());

    // This is the example of the extension's specification: the lower left quadrant, rotated by 90 degrees.
    let transform = json!({"offset": [0, 1], "rotation": std::f64::consts::FRAC_PI_2, "scale": [0.5, 0.5]});
    asset.document["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"]["extensions"] =
        json!({"KHR_texture_transform": transform});
    let mesh = with_file("glb", asset.encode_glb(), |path| read_mesh(path)).unwrap();
    assert_eq!(mesh.appearance.sample_colour(mesh.triangles[0], [0.3, 0.4, 0.3])[..3], TEXELS[2]);
}

#[test]
fn strips_fans_and_mirrored_nodes_stay_counter_clockwise() {
    let mut asset = Asset::create_wall();
    let strip = asset.add_accessor(&[0, 1, 3, 2], json!({"componentType": 5121, "type": "SCALAR", "count": 4}));
    asset.set_primitives(json!([
        {"attributes": {"POSITION": 0}, "mode": 5, "indices": strip},
        {"attributes": {"POSITION": 0}, "mode": 6},
    ]));
    for x_scale in [1, -1] {
        asset.document["nodes"][0]["scale"] = json!([x_scale, 1, 1]);
        let mesh = with_file("glb", asset.encode_glb(), |path| read_mesh(path)).unwrap();
        assert_eq!(mesh.triangles.len(), 4);
        for triangle in mesh.triangles {
            let [a, b, c] = triangle.map(|vertex| nalgebra::Vector3::from(mesh.positions[vertex as usize]));
            assert_eq!(<[f32; 3]>::from((b - a).cross(&(c - a))), [0.0, -2.0, 0.0]);
        }
    }
}

#[test]
fn errors_name_the_extension_or_the_invalid_item() {
    for (pointer, key, value, expected) in [
        (
            "",
            "extensionsRequired",
            json!(["KHR_draco_mesh_compression"]),
            "KHR_draco_mesh_compression is not supported",
        ),
        ("/nodes/0", "children", json!([0]), "nodes[0] occurs twice"),
        ("/nodes/0", "mesh", json!(7), "meshes[7] is referenced but does not exist"),
        ("/accessors/0", "count", json!(5), "accessors[0] has 5 elements, which exceed bufferViews[0]"),
        ("/accessors/0", "count", json!(3), "references vertex 3, but the vertex count is 3"),
        ("/accessors/2", "count", json!(3_000_000_000_u64), "exceeds the limit"),
        ("/images/0", "bufferView", json!(0), "cannot decode images[0]"),
        ("/buffers/0", "uri", json!("../other/scan.bin"), "outside the file's directory"),
    ] {
        let mut asset = Asset::create_wall();
        asset.document.pointer_mut(pointer).unwrap()[key] = value;
        assert_rejected("glb", asset.encode_glb(), expected);
    }
}

#[test]
fn truncated_glb_is_rejected_and_corrupt_glb_never_panics() {
    let bytes = Asset::create_wall().encode_glb();
    for offset in 0..bytes.len() {
        assert!(parse_scan("glb", &bytes[..offset]).is_err(), "{offset}");
        let corrupt = [&bytes[..offset], b"9", &bytes[offset + 1..]].concat();
        let result = with_file("glb", corrupt, |path| ScanFile::read(path));
        assert!(result.map_or(true, |file| file.scan.cloud.len() <= 4));
    }
}
