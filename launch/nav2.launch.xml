<!-- Sends goals and stops to Nav2, so the robot moves. Takes every argument of groundcap.launch.xml. -->
<launch>
  <group>
    <arg name="goal_pose" default="goal_pose"/>
    <arg name="cancel_goal" default="navigate_to_pose/_action/cancel_goal"/>
    <arg name="costmap" default="global_costmap/costmap"/>
    <arg name="tf" default="tf"/>
    <include file="$(find-pkg-share groundcap)/launch/groundcap.launch.xml"/>
  </group>
</launch>
