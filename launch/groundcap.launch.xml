<!-- Starts the node and, optionally, RViz. The group scopes these defaults, hiding them from later launch files. -->
<launch>
  <group>
    <arg name="namespace" default="" description="The namespace of the node and of its relative topics"/>
    <arg name="cloud" default="cloud" description="The PointCloud2 topic of the map"/>
    <arg name="command" default="command" description="The String topic of commands from programs"/>
    <arg name="speech" default="speech" description="The String topic of a speech recogniser"/>
    <arg name="transcription" default="transcription" description="The topic of whisper_ros's transcriptions"/>
    <arg name="detections" default="detections" description="The Detection3DArray topic of another detector"/>
    <arg name="costmap" default="costmap" description="The OccupancyGrid topic that says where the robot can drive"/>
    <arg name="tf" default="/tf" description="The topic of the moving transforms"/>
    <arg name="tf_static" default="$(var tf)_static" description="The topic of the static transforms"/>
    <arg name="goal_pose" default="~/goal_pose" description="Where goals go. Nav2 drives to those on goal_pose"/>
    <arg name="cancel_goal" default="~/cancel_goal" description="The cancel service of the action that a stop ends"/>
    <arg name="params_file" default="$(find-pkg-share groundcap)/launch/empty.yaml" description="A parameter file"/>
    <arg name="cloud_mode" default="" description="Unless empty, overrides the parameter"/>
    <arg name="target_frame" default="" description="Unless empty, overrides the parameter"/>
    <arg name="detection_labels" default="" description="Unless empty, overrides the parameter"/>
    <arg name="map_file" default="" description="Unless empty, overrides the parameter"/>
    <arg name="navigate_action" default="" description="Unless empty, overrides the parameter"/>
    <arg name="use_sim_time" default="" description="Unless empty, overrides the parameter"/>
    <arg name="rviz" default="false" description="Whether to open the RViz view"/>

    <!-- <param> supports no condition, so an empty argument maps to the key "unset", which the node ignores. -->
    <let name="cloud_mode_key" value="$(if $(equals '$(var cloud_mode)' '') unset cloud_mode)"/>
    <let name="target_frame_key" value="$(if $(equals '$(var target_frame)' '') unset target_frame)"/>
    <let name="detection_labels_key" value="$(if $(equals '$(var detection_labels)' '') unset detection_labels)"/>
    <let name="map_file_key" value="$(if $(equals '$(var map_file)' '') unset map_file)"/>
    <let name="navigate_action_key" value="$(if $(equals '$(var navigate_action)' '') unset navigate_action)"/>
    <let name="use_sim_time_key" value="$(if $(equals '$(var use_sim_time)' '') unset use_sim_time)"/>

    <!-- RViz is listed first: if rviz2 is missing, launch exits without terminating its child processes. -->
    <node pkg="rviz2" exec="rviz2" namespace="$(var namespace)" if="$(var rviz)"
          args="-d $(find-pkg-share groundcap)/launch/groundcap.rviz">
      <param name="$(var use_sim_time_key)" value="$(var use_sim_time)"/>
      <remap from="/cloud" to="$(var cloud)"/>
      <remap from="/groundcap/markers" to="groundcap/markers"/>
      <remap from="/groundcap/target_points" to="groundcap/target_points"/>
      <remap from="/clicked_point" to="clicked_point"/>
      <remap from="/tf" to="$(var tf)"/>
      <remap from="/tf_static" to="$(var tf_static)"/>
    </node>

    <node pkg="groundcap" exec="groundcap_node" name="groundcap" namespace="$(var namespace)" output="screen">
      <param from="$(var params_file)"/>
      <param name="$(var cloud_mode_key)" value="$(var cloud_mode)"/>
      <param name="$(var target_frame_key)" value="$(var target_frame)"/>
      <param name="$(var detection_labels_key)" value="$(var detection_labels)"/>
      <param name="$(var map_file_key)" value="$(var map_file)"/>
      <param name="$(var navigate_action_key)" value="$(var navigate_action)"/>
      <param name="$(var use_sim_time_key)" value="$(var use_sim_time)"/>
      <remap from="cloud" to="$(var cloud)"/>
      <remap from="detections" to="$(var detections)"/>
      <remap from="costmap" to="$(var costmap)"/>
      <remap from="command" to="$(var command)"/>
      <remap from="speech" to="$(var speech)"/>
      <remap from="transcription" to="$(var transcription)"/>
      <remap from="/tf" to="$(var tf)"/>
      <remap from="/tf_static" to="$(var tf_static)"/>
      <remap from="~/goal_pose" to="$(var goal_pose)"/>
      <remap from="~/cancel_goal" to="$(var cancel_goal)"/>
    </node>
  </group>
</launch>
