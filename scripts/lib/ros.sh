# Finds or installs ROS 2, builds the workspace, and puts both in the environment.
# shellcheck shell=bash

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$root/scripts/lib/wheels.sh"

# ROS's setup files read unset variables.
source_setup() {
  set +eu
  source "$1"
  set -eu
}

has_ros_package() {
  local prefix prefixes
  IFS=: read -ra prefixes <<<"$AMENT_PREFIX_PATH"
  for prefix in "${prefixes[@]}"; do
    [[ -d $prefix/share/$1 ]] && return
  done
  return 1
}

# Installs the dependencies in package.xml that an existing ROS installation lacks.
install_missing_ros_packages() {
  local package missing=()
  for package in rclpy $(sed -nE 's#.*<(buildtool_)?depend>(.*)</.*#\2#p' "$root/package.xml"); do
    has_ros_package "$package" || missing+=("ros-$ROS_DISTRO-${package//_/-}")
  done
  has_command colcon || missing+=(python3-colcon-common-extensions)
  has_command pytest || has_command pytest-3 || missing+=(python3-pytest)
  apt_install "${missing[@]}"
}

use_ros() {
  local distro
  for distro in jazzy lyrical humble; do
    [[ -z ${AMENT_PREFIX_PATH:-} && -f /opt/ros/$distro/setup.bash ]] && source_setup "/opt/ros/$distro/setup.bash"
  done
  if [[ -n ${AMENT_PREFIX_PATH:-} && -n ${ROS_DISTRO:-} ]]; then install_missing_ros_packages; else use_wheels; fi

  # Restrict DDS discovery to localhost, unless the caller has set the variable.
  if [[ $ROS_DISTRO == humble ]]; then
    export ROS_LOCALHOST_ONLY=${chosen_localhost_only:-1}
  else
    export ROS_AUTOMATIC_DISCOVERY_RANGE=${chosen_discovery_range:-LOCALHOST}
  fi
}

# Runs colcon only if the messages, the build files or their paths have changed; otherwise runs cargo, which is faster.
build_workspace() {
  local build=$root/build/groundcap installed=$root/install/groundcap inputs
  inputs=$({
    echo "$root $ROS_DISTRO ${CARGO_TARGET_DIR:-} $(python3 --version)"
    cat "$root"/{CMakeLists.txt,scripts/lib/cargo-env.sh.in} "$root"/msgs/{CMakeLists.txt,*/*}
  } | compute_digest)
  if [[ ! -f $build/ready-$inputs || ! -d $installed ]]; then
    log_message "building groundcap with colcon; the first build takes 10 to 20 minutes on two cores"
    rm -rf "$build" "$installed"
    (cd "$root" && colcon build --paths . --event-handlers console_direct+) >&2
    touch "$build/ready-$inputs"
  fi
  source_setup "$root/install/local_setup.bash"
  source "$build/cargo-env.sh"
  build_programs --quiet
  install --compare "$programs"/{groundcap,groundcap_node} "$installed/lib/groundcap"
  install --compare "$programs"/{groundcap,groundcap-train} "$installed/bin"
  cp -ru "$root/launch" "$root/train/recipes" "$installed/share/groundcap"
  export PATH=$programs:$PATH
}

activate_workspace() {
  local chosen_discovery_range=${ROS_AUTOMATIC_DISCOVERY_RANGE:-} chosen_localhost_only=${ROS_LOCALHOST_ONLY:-}
  mkdir -p "$cache"
  # A lock serialises installation and builds across concurrent scripts.
  {
    flock 9
    require_build_tools
    use_ros
    build_workspace
  } 9>"$cache/lock"
}

# prepare_rooms DIRECTORY: generates 8 rooms, and downloads the text encoder before the network is isolated.
prepare_rooms() {
  run_with_captured_output groundcap-train synth --out "$1" --rooms 8 --seed 90000 --shapes-only --easy
  groundcap ground "$1/room-90000.ply" "the chair" >/dev/null
}
