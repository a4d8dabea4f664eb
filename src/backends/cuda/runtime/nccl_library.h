#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>

namespace foveal::cuda {

/// The functions of NCCL 2 that foveal calls. The library is opened at run time, and only for
/// several GPUs; its stable ABI is spelled out here so that a build needs none of its files.
struct NcclLibrary {
  struct Communicator;
  struct Id {
    std::array<char, 128> bytes;
  };
  using Status = int;  // 0 is success.
  enum class Type : int { kByte = 1, kFloat16 = 6, kFloat32 = 7, kBFloat16 = 9 };
  enum class Operation : int { kSum = 0 };

  int version = 0;  // Such as 22809 for 2.28.9.
  const char* (*status_string)(Status) = nullptr;
  const char* (*last_error)(Communicator*) = nullptr;
  Status (*create_id)(Id*) = nullptr;
  Status (*join)(Communicator**, int ranks, Id, int rank) = nullptr;
  Status (*destroy)(Communicator*) = nullptr;
  Status (*abort)(Communicator*) = nullptr;
  Status (*background_status)(Communicator*, Status*) = nullptr;
  Status (*all_reduce)(const void* from, void* to, size_t count, Type, Operation, Communicator*,
                       cudaStream_t) = nullptr;
  Status (*all_gather)(const void* from, void* to, size_t count, Type, Communicator*,
                       cudaStream_t) = nullptr;
  Status (*broadcast)(const void* from, void* to, size_t count, Type, int root, Communicator*,
                      cudaStream_t) = nullptr;
};

/// Opens the library on first use. Throws LoadError saying what to install if it cannot.
const NcclLibrary& nccl();

}  // namespace foveal::cuda
