# Builds src/backends/cuda with the toolkit whose compiler is FOVEAL_NVCC: NVIDIA's own, or a
# conda-forge prefix made from env/cuda.in.
set(CMAKE_CUDA_COMPILER "${FOVEAL_NVCC}")
set(FOVEAL_CUDA_ARCHITECTURES "80-real;89-real;90a-real;100" CACHE STRING "Cards to compile for")
set(CMAKE_CUDA_ARCHITECTURES "${FOVEAL_CUDA_ARCHITECTURES}")
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)

# The driver, cuBLASLt and NCCL are not linked, so that the program starts where they are missing.
foveal_folder(backends/cuda USES ops LINKS ${CMAKE_DL_LIBS})
target_include_directories(foveal_backends_cuda SYSTEM
                           PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(foveal_backends_cuda INTERFACE FOVEAL_WITH_CUDA)
target_compile_options(foveal_backends_cuda PRIVATE
                       "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")

# The last place where cuBLASLt and NCCL are looked for.
set_source_files_properties(src/backends/cuda/runtime/toolkit_library.cc PROPERTIES COMPILE_DEFINITIONS
                            FOVEAL_CUDA_TOOLKIT="${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}")

# These round each step as the host does, so that random weights and sampled tokens are the same.
set_source_files_properties(src/backends/cuda/kernels/rows.cu src/backends/cuda/kernels/sampling.cu
                            PROPERTIES COMPILE_OPTIONS --fmad=false)
