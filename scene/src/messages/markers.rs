//! `visualization_msgs`.

use super::{ColorRgba, CompressedImage, Header, Pose, Time, Vector3};

messages! {
    Marker {
        header: Header,
        ns: String,
        id: i32,
        #[serde(rename = "type")]
        kind: i32,
        action: i32,
        pose: Pose,
        scale: Vector3,
        color: ColorRgba,
        lifetime: Time,
        frame_locked: bool,
        points: Vec<Vector3>,
        colors: Vec<ColorRgba>,
        texture_resource: String,
        texture: CompressedImage,
        uv_coordinates: Vec<[f32; 2]>,
        text: String,
        mesh_resource: String,
        mesh_file: MeshFile,
        mesh_use_embedded_materials: bool,
    }

    MeshFile {
        filename: String,
        data: Vec<u8>,
    }

    MarkerArray = "visualization_msgs/msg/MarkerArray" {
        markers: Vec<Marker>,
    }
}

impl Marker {
    pub const ARROW: i32 = 0;
    pub const CUBE: i32 = 1;
    pub const LINE_LIST: i32 = 5;
    pub const TEXT_VIEW_FACING: i32 = 9;

    pub const ADD: i32 = 0;
    pub const DELETEALL: i32 = 3;
}
