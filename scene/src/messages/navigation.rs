//! `nav_msgs`.

use super::{Header, Pose, Time};

messages! {
    MapMetaData {
        map_load_time: Time,
        resolution: f32,
        width: u32,
        height: u32,
        origin: Pose,
    }

    OccupancyGrid = "nav_msgs/msg/OccupancyGrid" {
        header: Header,
        info: MapMetaData,
        /// Row-major `int8` values, read as bytes: 0 to 100, or 255 for unknown.
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    }
}
