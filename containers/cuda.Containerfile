# The CUDA variant of cpu.Containerfile. The container runtime supplies the driver. See docs/installation.md.
FROM docker.io/library/ros:jazzy-ros-base AS build
RUN apt-get update && apt-get install -y --no-install-recommends rustup && rustup default stable
COPY . /workspace/src/groundcap
WORKDIR /workspace
RUN rosdep update && rosdep install --from-paths src --ignore-src --skip-keys rviz2 -y
RUN . /opt/ros/jazzy/setup.sh && src/groundcap/scripts/with-cuda \
    colcon build --merge-install --install-base /opt/groundcap --cmake-args -DGROUNDCAP_CUDA=ON
RUN HF_HOME=/opt/groundcap/huggingface src/groundcap/scripts/with-cuda sh -c \
    '/opt/groundcap/lib/groundcap/groundcap pack --out /tmp/downloaded && \
    cp "$CUDA_HOME"/lib/lib*cublas*.so.* "$CUDA_HOME"/lib/libcurand.so.* "$CUDA_HOME"/lib/libcudart.so.* /opt/groundcap/lib'

FROM docker.io/library/ros:jazzy-ros-base
RUN apt-get update && apt-get install -y --no-install-recommends ros-jazzy-vision-msgs && rm -r /var/lib/apt/lists
COPY --from=build /opt/groundcap /opt/groundcap
ENV HF_HOME=/opt/groundcap/huggingface NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["bash", "-c", "source /opt/groundcap/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "groundcap", "groundcap.launch.xml"]
