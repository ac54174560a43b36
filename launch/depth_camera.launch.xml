<!-- Accumulates a RealSense's raw frames. Accepts every argument of groundcap.launch.xml. -->
<launch>
  <group>
    <arg name="cloud" default="camera/camera/depth/color/points"/>
    <arg name="cloud_mode" default="accumulate"/>
    <include file="$(find-pkg-share groundcap)/launch/groundcap.launch.xml"/>
  </group>
</launch>
