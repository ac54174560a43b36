# Image with the node, the CLI, the starter model and its text encoder on ROS 2 Jazzy. See docs/installation.md.
FROM docker.io/library/ros:jazzy-ros-base AS build
RUN apt-get update && apt-get install -y --no-install-recommends rustup && rustup default stable
COPY . /workspace/src/groundcap
WORKDIR /workspace
RUN rosdep update && rosdep install --from-paths src --ignore-src --skip-keys rviz2 -y
RUN . /opt/ros/jazzy/setup.sh && colcon build --merge-install --install-base /opt/groundcap
RUN HF_HOME=/opt/groundcap/huggingface /opt/groundcap/lib/groundcap/groundcap pack --out /tmp/downloaded

FROM docker.io/library/ros:jazzy-ros-base
RUN apt-get update && apt-get install -y --no-install-recommends ros-jazzy-vision-msgs && rm -r /var/lib/apt/lists
COPY --from=build /opt/groundcap /opt/groundcap
ENV HF_HOME=/opt/groundcap/huggingface
ENTRYPOINT ["bash", "-c", "source /opt/groundcap/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "groundcap", "groundcap.launch.xml"]
