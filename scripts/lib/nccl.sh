# Installs what `--features nccl` needs besides the CUDA toolkit: MPI, and NVIDIA's wheel of NCCL.
# shellcheck shell=bash
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

NCCL_WHEEL='nvidia-nccl-cu13'

# Adds libnccl to the linker and loader search paths, unless it is installed system-wide.
activate_nccl_environment() {
  local directory libraries
  has_command mpicc || apt_install mpich libmpich-dev libclang-dev
  [[ $(gcc -print-file-name=libnccl.so) == /* ]] && return
  directory=$cache/nccl-$(compute_digest <<<"$NCCL_WHEEL")
  if [[ ! -e $directory/link/libnccl.so ]]; then
    log_message "installing NCCL from PyPI into $directory"
    make_venv "$directory" "$NCCL_WHEEL"
    libraries=("$directory"/lib/python*/site-packages/nvidia/nccl/lib/libnccl.so.2)
    mkdir -p "$directory/link"
    ln -sf "${libraries[0]}" "$directory/link/libnccl.so.2"
    ln -sf libnccl.so.2 "$directory/link/libnccl.so"
  fi
  export LIBRARY_PATH=$directory/link${LIBRARY_PATH:+:$LIBRARY_PATH}
  export LD_LIBRARY_PATH=$directory/link${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# Selects MPICH, which the tests launch their ranks with.
use_mpich() {
  { has_command mpiexec.mpich && has_command mpicc.mpich; } || apt_install mpich libmpich-dev
  export MPICC=mpicc.mpich
}
