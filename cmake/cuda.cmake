# Builds src/backends/cuda with the toolkit whose compiler is FOVEAL_NVCC.
set(CMAKE_CUDA_COMPILER "${FOVEAL_NVCC}")
set(FOVEAL_CUDA_ARCHITECTURES "80-real;89-real;90a-real;100" CACHE STRING "Cards to compile for")
set(CMAKE_CUDA_ARCHITECTURES "${FOVEAL_CUDA_ARCHITECTURES}")
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)

foveal_folder(backends/cuda USES ops LINKS ${CMAKE_DL_LIBS})
target_include_directories(foveal_backends_cuda SYSTEM
                           PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(foveal_backends_cuda INTERFACE FOVEAL_WITH_CUDA)
