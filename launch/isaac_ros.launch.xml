<!-- The boxes of Isaac ROS CenterPose, whose only class has the id 0. For DOPE, which publishes names, pass
     detections:=detections. Takes every argument of groundcap.launch.xml. -->
<launch>
  <group>
    <arg name="object_name" default="shoe" description="The name of the class that the CenterPose model detects"/>
    <arg name="detections" default="centerpose/detections"/>
    <arg name="detection_labels" default="[$(var object_name)]"/>
    <include file="$(find-pkg-share groundcap)/launch/groundcap.launch.xml"/>
  </group>
</launch>
