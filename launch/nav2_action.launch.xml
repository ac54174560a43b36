<!-- Drives with Nav2's action, so the robot moves. Takes every argument of groundcap.launch.xml. -->
<launch>
  <group>
    <arg name="navigate_action" default="navigate_to_pose"/>
    <arg name="costmap" default="global_costmap/costmap"/>
    <arg name="tf" default="tf"/>
    <include file="$(find-pkg-share groundcap)/launch/groundcap.launch.xml"/>
  </group>
</launch>
