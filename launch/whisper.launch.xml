<!-- Subscribes to whisper_ros's transcriptions. Accepts every argument of groundcap.launch.xml. -->
<launch>
  <group>
    <arg name="transcription" default="whisper/transcription"/>
    <include file="$(find-pkg-share groundcap)/launch/groundcap.launch.xml"/>
  </group>
</launch>
