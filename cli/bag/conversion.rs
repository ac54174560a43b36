//! How to convert other 3D message types to `sensor_msgs/msg/PointCloud2`.

use groundcap_formats::bag::Topic;

/// A substring of a lower-case type name, and the conversion for that type. The first match applies.
const CONVERSIONS: [(&str, &str); 10] = [
    ("custommsg", "record it again with the Livox driver's xfer_format set to 0, which publishes PointCloud2"),
    ("velodynescan", "play the bag through velodyne_pointcloud's transform node, and record its output"),
    ("ouster", "play the bag through ouster_ros's replay launch file, and record its points topic"),
    ("packet", "play the bag through the lidar's driver, and record its PointCloud2 topic"),
    ("octomap", "record octomap_server's topic octomap_point_cloud_centers"),
    ("rtabmap_msgs/msg/map", "record RTAB-Map's topic cloud_map"),
    ("nvblox_msgs/msg/mesh", "save the mesh with nvblox's save_ply service, and pass that file to groundcap ground"),
    ("sensor_msgs/msg/pointcloud2 (in ", "only CDR is read; convert a ROS 1 recording with rosbags-convert"),
    ("sensor_msgs/msg/pointcloud", "convert it with sensor_msgs::convertPointCloudToPointCloud2"),
    ("pointcloud", "republish it as PointCloud2, and record that topic"),
];

/// Returns the conversion for a topic that holds 3D data in a type other than PointCloud2.
pub fn describe_conversion(topic: &Topic) -> Option<String> {
    let Topic { name, type_name, .. } = topic;
    let lowercase_type = type_name.to_lowercase();
    let conversion = if lowercase_type.ends_with("/compressedpointcloud2") {
        // point_cloud_transport publishes on BASE_TOPIC/TRANSPORT.
        let transport = super::get_base_name(topic);
        format!(
            "play the bag, decompress it with \"ros2 run point_cloud_transport republish --ros-args -p \
             in_transport:={transport} -p out_transport:=raw -r in/{transport}:={name} -r out:=/cloud\", and record /cloud"
        )
    } else if lowercase_type.ends_with("image") && name.contains("depth") {
        "play the bag through depth_image_proc's point cloud node, and record its output".into()
    } else {
        CONVERSIONS.iter().find(|(pattern, _)| lowercase_type.contains(pattern))?.1.into()
    };
    Some(format!("{name} has the type {type_name}: {conversion}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversion_names_the_type_and_the_tool() {
        for (name, type_name, expected) in [
            ("/points/draco", "point_cloud_interfaces/msg/CompressedPointCloud2", Some("in/draco:=/points/draco")),
            ("/livox/lidar", "livox_ros_driver2/msg/CustomMsg", Some("xfer_format")),
            ("/lidar_packets", "ouster_sensor_msgs/msg/PacketMsg", Some("ouster_ros")),
            ("/points", "sensor_msgs/msg/PointCloud", Some("convertPointCloudToPointCloud2")),
            ("/camera/depth/image_raw", "sensor_msgs/msg/Image", Some("depth_image_proc")),
            ("/camera/color/image_raw", "sensor_msgs/msg/Image", None),
            ("/command", "std_msgs/msg/String", None),
        ] {
            let topic = Topic { name: name.into(), type_name: type_name.into(), is_latched: false, messages: 1 };
            match (describe_conversion(&topic), expected) {
                (Some(text), Some(tool)) => assert!(text.contains(type_name) && text.contains(tool), "{text}"),
                (text, expected) => assert_eq!(text.as_deref(), expected),
            }
        }
    }
}
