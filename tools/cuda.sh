#!/bin/sh
# Tells the Makefile what CUDA this machine has. Each answer is empty where there is none.
#
#   cuda.sh nvcc           the system's compiler, if it is recent enough for GCC 14
#   cuda.sh cards          the compute capabilities of the GPUs, such as 90
#   cuda.sh architectures  what to compile for: those cards, or else Hopper and a general build

cards() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    grep -E '^([89]|[1-9][0-9])\.[0-9]$' | tr -d . | sort -u
}

case $1 in
  nvcc)
    for nvcc in "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" "$(command -v nvcc)" /usr/local/cuda/bin/nvcc; do
      [ -x "$nvcc" ] || continue
      if "$nvcc" --version | grep -qE 'release (12\.[89]|1[3-9]\.)'; then
        echo "$nvcc"
        break
      fi
      echo "Passing over $nvcc: foveal needs CUDA 12.8 or later." >&2
    done
    ;;
  cards)
    cards
    ;;
  architectures)
    found=$(cards | sed 's/^90$/90a/; s/$/-real/' | paste -sd ';')
    echo "${found:-80;90a-real}"
    ;;
esac
