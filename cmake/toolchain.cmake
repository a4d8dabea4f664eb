# The compiler and libraries of the locked environment, so that every machine builds alike.
get_filename_component(FOVEAL_ENV "${CMAKE_CURRENT_LIST_DIR}/../.env/build" ABSOLUTE)
set(FOVEAL_TRIPLET "${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu")

set(CMAKE_C_COMPILER "${FOVEAL_ENV}/bin/${FOVEAL_TRIPLET}-gcc")
set(CMAKE_CXX_COMPILER "${FOVEAL_ENV}/bin/${FOVEAL_TRIPLET}-g++")
set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
set(CMAKE_MAKE_PROGRAM "${FOVEAL_ENV}/bin/ninja" CACHE FILEPATH "")
set(CMAKE_PREFIX_PATH "${FOVEAL_ENV}")
set(CMAKE_IGNORE_PREFIX_PATH /usr /usr/local /)

# Paths are hashed relative to the checkout, so that build folders and clones share one cache.
get_filename_component(FOVEAL_ROOT "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)
foreach(language CXX CUDA)
  set(CMAKE_${language}_COMPILER_LAUNCHER
      "${FOVEAL_ENV}/bin/ccache" "base_dir=${FOVEAL_ROOT}" compiler_check=content hash_dir=false)
endforeach()
# That leaves the host compiler's path, which its headers in the hash can stand for.
list(APPEND CMAKE_CUDA_COMPILER_LAUNCHER "ignore_options=-ccbin=*")
