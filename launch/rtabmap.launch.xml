<!-- Subscribes to RTAB-Map's map cloud. Accepts every argument of groundcap.launch.xml. -->
<launch>
  <group>
    <arg name="cloud" default="rtabmap/cloud_map"/>
    <include file="$(find-pkg-share groundcap)/launch/groundcap.launch.xml"/>
  </group>
</launch>
