# Adds the bundle's programs and the CUDA libraries to the search paths.
# shellcheck shell=bash

set -euo pipefail

bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
export PATH=$bundle/bin:$PATH:/usr/local/cuda/bin:/usr/local/nvidia/bin GROUNDCAP_SHARED=$bundle/shared HF_HUB_OFFLINE=1

fail() {
  echo "groundcap: $*" >&2
  exit 1
}

has_command() { command -v "$1" >/dev/null; }

# If the archives of `gpu-bundle --training` are present, extracts them once, and uses them as the Hugging Face cache.
unpack_training_data() {
  [[ -f $bundle/parts.sha256 ]] || return 0
  export HF_HUB_CACHE=$bundle/training
  [[ -d $HF_HUB_CACHE ]] && return
  (cd "$bundle" && sha256sum --quiet --check parts.sha256) || fail "unpack every training-*.tar in $bundle first"
  mkdir -p "$HF_HUB_CACHE.partial"
  cat "$bundle"/parts/* | tar --extract -C "$HF_HUB_CACHE.partial"
  mv "$HF_HUB_CACHE.partial" "$HF_HUB_CACHE"
}

list_missing_libraries() { ldd "$bundle/bin/groundcap" 2>&1 | grep 'not found' || true; }

add_libraries() {
  local directory
  for directory; do
    if [[ -d $directory ]]; then export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$directory; fi
  done
}

# Prints the directories of NVIDIA's wheels, which are installed as dependencies of PyTorch.
wheels() { python3 -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null || true; }

if [[ $(list_missing_libraries) ]]; then
  while read -r directory; do add_libraries "$directory"/*/lib; done < <(wheels)
  add_libraries "${CUDA_HOME:-/usr/local/cuda}"/lib{64,} /usr/local/nvidia/lib{64,}
fi
missing=$(list_missing_libraries)
[[ -z $missing ]] || fail "put the directories of these libraries in LD_LIBRARY_PATH:"$'\n'"$missing"
