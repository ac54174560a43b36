//! `sensor_msgs`.

use super::Header;

messages! {
    PointField {
        name: String,
        offset: u32,
        datatype: u8,
        count: u32,
    }

    PointCloud2 = "sensor_msgs/msg/PointCloud2" {
        header: Header,
        height: u32,
        width: u32,
        fields: Vec<PointField>,
        is_bigendian: bool,
        point_step: u32,
        row_step: u32,
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
        is_dense: bool,
    }

    CompressedImage {
        header: Header,
        format: String,
        data: Vec<u8>,
    }
}

impl PointField {
    pub const INT8: u8 = 1;
    pub const UINT8: u8 = 2;
    pub const INT16: u8 = 3;
    pub const UINT16: u8 = 4;
    pub const INT32: u8 = 5;
    pub const UINT32: u8 = 6;
    pub const FLOAT32: u8 = 7;
    pub const FLOAT64: u8 = 8;
}
