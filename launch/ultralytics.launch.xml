<!-- Subscribes to YOLO boxes from ultralytics_ros's tracker_with_cloud. Accepts groundcap.launch.xml's arguments. -->
<launch>
  <group>
    <arg name="detections" default="/yolo_3d_result"/>
    <include file="$(find-pkg-share groundcap)/launch/groundcap.launch.xml"/>
  </group>
</launch>
