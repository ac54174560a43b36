<!-- Subscribes to the ZED wrapper's fused map. Accepts every argument of groundcap.launch.xml. -->
<launch>
  <group>
    <arg name="cloud" default="zed/zed_node/mapping/fused_cloud"/>
    <include file="$(find-pkg-share groundcap)/launch/groundcap.launch.xml"/>
  </group>
</launch>
