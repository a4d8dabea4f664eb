# The toolchain of the sanitizer builds: Clang (env/sanitize.in), since only it has libFuzzer, over
# the same standard library and system headers as GCC.
include("${CMAKE_CURRENT_LIST_DIR}/toolchain.cmake")

set(CMAKE_C_COMPILER "${FOVEAL_ROOT}/.env/sanitize/bin/clang-22")
set(CMAKE_CXX_COMPILER "${FOVEAL_ROOT}/.env/sanitize/bin/clang++-22")
set(CMAKE_SYSROOT "${FOVEAL_ENV}/${FOVEAL_TRIPLET}/sysroot")
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET "${FOVEAL_TRIPLET}")
  set(CMAKE_${language}_COMPILER_EXTERNAL_TOOLCHAIN "${FOVEAL_ENV}")
endforeach()
# GCC adds this path by itself.
set(CMAKE_BUILD_RPATH "${FOVEAL_ENV}/lib")
