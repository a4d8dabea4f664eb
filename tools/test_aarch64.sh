#!/bin/bash
# Cross-compiles the op suite and the CPU back end for aarch64, and runs it under qemu-user.
#
#   test_aarch64.sh BUILD_FOLDER [GOOGLETEST_FLAG...]
#
# conda-forge has no GoogleTest for that target, so it is compiled from the sources in GOOGLETEST.
set -euo pipefail
cd "$(dirname "$0")/.."

out=$1/aarch64
shift
googletest=${GOOGLETEST:-/usr/src/googletest}
if [ ! -e "$googletest/googletest/src/gtest-all.cc" ]; then
  echo "GoogleTest's sources are not in $googletest: install the package googletest," \
    "or set GOOGLETEST to their folder" >&2
  exit 1
fi

mkdir -p "$out/include"
ln -sfn "$PWD"/.env/build/include/{fmt,hwy} "$out/include"
compiler=.env/aarch64/bin/aarch64-conda-linux-gnu-g++
flags=(-std=c++20 -DNDEBUG -DFMT_HEADER_ONLY -DHWY_COMPILE_ONLY_STATIC -pthread
  -Wno-psabi -Wno-subobject-linkage -Isrc -I.
  -isystem "$out/include" -isystem "$googletest/googletest"
  -isystem "$googletest/googletest/include" -isystem "$googletest/googlemock/include")

# unit NAME OPTIMIZATION SOURCE...
unit() {
  printf '#include "%s"\n' "${@:3}" >"$out/$1.cc"
  .env/build/bin/ccache "$compiler" "${flags[@]}" "$2" -c "$out/$1.cc" -o "$out/$1.o"
}

{
  unit kernels -O2 backends/cpu/kernels.cc
  unit delta_kernels -O2 backends/cpu/delta_kernels.cc
  unit reference -O2 src/base/{dtype,error,file,rendezvous,system}.cc src/ops/*.cc \
    src/backends/reference/*.cc src/kernel_check/table.cc
  mapfile -t sources < <(ls src/backends/{host,cpu}/*.cc | grep -v 'kernels\.cc$')
  unit cpu -O2 "${sources[@]}"
} &
library=$!
unit googletest -O0 "$googletest"/googletest/src/{gtest-all,gtest_main}.cc
unit tests -O1 tests/backends/*.cc
wait $library
"$compiler" -static -pthread "$out"/*.o -o "$out/backends_test"

# A server core without pointer authentication, which is very slow to emulate.
exec .env/aarch64/bin/qemu-execve-aarch64 -cpu neoverse-n1 "$out/backends_test" --gtest_brief=1 "$@"
