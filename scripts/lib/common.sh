# Helpers of all scripts: paths, logging, and the installation of missing Debian or Ubuntu packages.
# shellcheck shell=bash

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
export HOME=${HOME:-~}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/groundcap
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

log_message() { echo "groundcap: $*" >&2; }

fail() {
  log_message "$@"
  exit 1
}

has_command() { command -v "$1" >/dev/null; }

# Prints a short hash of the standard input.
compute_digest() { sha256sum | cut -c1-12; }

# Runs a command, and shows its output only if it fails.
run_with_captured_output() {
  local output
  output=$("$@" 2>&1) || fail "$* failed:"$'\n'"$output"
}

# exit_with_usage SYNOPSIS DIRECTORY ARGUMENT: lists the scripts of DIRECTORY, each with its first comment line.
exit_with_usage() {
  local script
  echo "usage: $1"
  for script in "$2"/*; do printf '  %-10s %s\n' "${script##*/}" "$(sed -n '2s/^# //p' "$script")"; done
  [[ $3 == -h || $3 == --help ]] && exit 0 || exit 2
} >&2

# Exports GROUNDCAP_SHARED as an absolute path, and returns whether it holds the real scans and the full golden files.
find_shared_data() {
  GROUNDCAP_SHARED=$(realpath -m "${GROUNDCAP_SHARED:-$root/../shared}")
  export GROUNDCAP_SHARED
  [[ -d $GROUNDCAP_SHARED/3dgctr ]] && return
  log_message "$GROUNDCAP_SHARED lacks the real scans and the full golden files, so the tests that need them are skipped"
  return 1
}

apt_install() {
  (($#)) || return 0
  local as_root=()
  has_command apt-get || fail "please install the equivalents of these Debian packages: $*"
  if ((EUID != 0)); then
    has_command sudo || fail "please run this as root first: apt-get install $*"
    as_root=(sudo)
  fi
  log_message "installing with apt-get: $*"
  "${as_root[@]}" apt-get update -qq >&2 || log_message "apt-get update failed; using the cached package lists"
  run_with_captured_output "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -o DPkg::Lock::Timeout=300 --no-install-recommends "$@"
}

require_build_tools() {
  has_command "${CARGO:-cargo}" || fail "Rust is missing; see https://rustup.rs"
  local missing=()
  { has_command g++ && has_command make; } || missing+=(build-essential)
  has_command cmake || missing+=(cmake)
  [[ -n ${LIBCLANG_PATH:-} ]] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null || missing+=(libclang-dev)
  apt_install "${missing[@]}"
}

# Prints the first Python interpreter that the ROS wheels support, and that has venv and the development headers.
find_python() {
  local python
  for python in python3 /usr/bin/python3 python3.{14,13,12,11,10}; do
    "$python" - 2>/dev/null <<'PYTHON' && return
import ensurepip, os, sys, sysconfig
assert (3, 10) <= sys.version_info[:2] <= (3, 14)
assert os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
assert sysconfig.get_config_var("LDLIBRARY").endswith(".so")
print(sys.executable)
PYTHON
  done
  return 1
}

# make_venv DIRECTORY PIP_ARGUMENTS...
make_venv() {
  local python
  find_python >/dev/null || apt_install python3-venv python3-dev
  python=$(find_python) || fail "no Python from 3.10 to 3.14 with venv and headers is on the path"
  run_with_captured_output "$python" -m venv --clear "$1"
  run_with_captured_output "$1/bin/python" -m pip install "${@:2}"
}

# Runs a command in its own network, IPC and shared-memory namespaces, isolated from other ROS processes.
isolated() {
  has_command ip || [[ -x /usr/sbin/ip ]] || apt_install iproute2
  local enter=(unshare --net --mount --ipc)
  local prepare='PATH=$PATH:/usr/sbin ip link set lo up && mount -t tmpfs -o size=2g shm /dev/shm && exec "$@"'
  ((EUID == 0)) && "${enter[@]}" true 2>/dev/null || enter+=(--map-root-user)
  if "${enter[@]}" sh -c "$prepare" sh true 2>/dev/null; then
    "${enter[@]}" sh -c "$prepare" sh "$@"
  else
    log_message "cannot create a network namespace; using localhost and ROS domain 97"
    ROS_DOMAIN_ID=97 ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_LOCALHOST_ONLY=1 ROS_STATIC_PEERS='' \
      ROS_DISCOVERY_SERVER='' "$@"
  fi
}
