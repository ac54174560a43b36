# Finds a CUDA toolkit, or installs NVIDIA's wheels of one, and adds it to the search paths.
# shellcheck shell=bash
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

CUDA_WHEELS='cuda-toolkit[nvcc,nvvm,crt,cudart,cccl,nvrtc,cublas,curand]==13.0.2'

# Installs the CUDA toolkit from PyPI wheels unless it is cached, and sets CUDA_HOME.
install_toolkit() {
  local directory library
  directory=$cache/cuda-$(compute_digest <<<"$CUDA_WHEELS")
  CUDA_HOME=$directory/toolkit
  [[ -e $CUDA_HOME ]] && return
  log_message "installing the CUDA toolkit from PyPI into $directory (1.3 GB)"
  make_venv "$directory" "$CUDA_WHEELS"
  local installed=("$directory"/lib/python*/site-packages/nvidia/cu13)
  for library in "${installed[0]}"/lib/lib*.so.*; do ln -sf "${library##*/}" "${library%.so.*}.so"; done
  build_stub_driver "${installed[0]}" "${installed[0]}/lib/stubs"
  ln -s "${installed[0]}" "$CUDA_HOME"
}

# build_stub_driver TOOLKIT DIRECTORY: builds a stub libcuda whose functions all report that there is no GPU. Programs
# link against it, and load it if no driver is installed.
build_stub_driver() {
  mkdir -p "$2"
  gcc -E -P "$1/include/cuda.h" | grep -oP 'CUresult\s+\Kcu\w+' | sort -u | sed 's/.*/int &(void) { return 100; }/' |
    gcc -x c - -shared -fPIC -Wl,-soname,libcuda.so.1 -o "$2/libcuda.so"
  ln -sf libcuda.so "$2/libcuda.so.1"
}

activate_cuda_environment() {
  has_command g++ || apt_install build-essential
  if [[ ! -x ${CUDA_HOME:-}/bin/nvcc ]]; then
    if has_command nvcc; then
      CUDA_HOME=$(dirname "$(dirname "$(realpath "$(command -v nvcc)")")")
    elif [[ -x /usr/local/cuda/bin/nvcc ]]; then
      CUDA_HOME=/usr/local/cuda
    else
      install_toolkit
    fi
  fi
  # Ampere's PTX, which candle then embeds, runs on every later GPU.
  export CUDA_HOME CUDA_COMPUTE_CAP=${CUDA_COMPUTE_CAP:-80} PATH=$CUDA_HOME/bin:$PATH
  export NVCC=${NVCC:-$root/scripts/lib/nvcc-for-candle}
  export LD_LIBRARY_PATH=$CUDA_HOME/lib64:$CUDA_HOME/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  if ! has_driver; then
    [[ -e $cache/no-driver/libcuda.so.1 ]] || build_stub_driver "$CUDA_HOME" "$cache/no-driver"
    LD_LIBRARY_PATH+=:$cache/no-driver
  fi
}

has_driver() { [[ -n $(LD_PRELOAD=libcuda.so.1 ldd /bin/sh 2>/dev/null | grep 'libcuda.so.1 => /') ]]; }

target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")

# build_emulator [MAKE_ARGUMENT...]
build_emulator() {
  local candle
  candle=$(cd "$root" && "${CARGO:-cargo}" metadata --quiet --locked --format-version 1 --features cuda |
    grep -oP '"manifest_path":"\K[^"]*/candle-kernels-[^/]*')
  run_with_captured_output make -C "$root/kernels/emulator" --silent -j "$(nproc)" OUT="$target/emulator" CANDLE="$candle/src" "$@"
}

# build_with_cuda [CARGO_ARGUMENT...]
# Builds the programs and the tests that run on every device, and records the path of each in `built`.
# They share compiled dependencies with the default build, but do not replace its programs.
declare -A built
build_with_cuda() {
  local messages path
  messages=$(cd "$root" && CARGO_BUILD_BUILD_DIR=$target CARGO_TARGET_DIR=$target/cuda "${CARGO:-cargo}" build \
    --release --locked --features cuda --bins --test operators --test parity --message-format json-render-diagnostics \
    "$@")
  while read -r path; do
    built[$(sed -E 's/-[0-9a-f]{16}$//' <<<"${path##*/}")]=$path
  done < <(grep -oP '"executable":"\K[^"]*' <<<"$messages")
  ptx_directory=$(grep -F groundcap-kernels <<<"$messages" | grep -oP '"out_dir":"\K[^"]*')
}
