<!-- Subscribes to OctoMap's occupied cells. Accepts every argument of groundcap.launch.xml. -->
<launch>
  <group>
    <arg name="cloud" default="octomap_point_cloud_centers"/>
    <include file="$(find-pkg-share groundcap)/launch/groundcap.launch.xml"/>
  </group>
</launch>
