# Every library comes from the locked environment (env/build.in). Those that ship no CMake
# package are linked by name.
include_directories(SYSTEM "${FOVEAL_ENV}/include")
link_directories("${FOVEAL_ENV}/lib")

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(OpenSSL REQUIRED)
foreach(package fmt spdlog simdjson simdutf yaml-cpp hwy GTest)
  find_package(${package} CONFIG REQUIRED)
endforeach()
