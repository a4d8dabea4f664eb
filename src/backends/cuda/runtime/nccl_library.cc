#include "backends/cuda/runtime/nccl_library.h"

#include <dlfcn.h>

#include "backends/cuda/runtime/toolkit_library.h"
#include "base/error.h"
#include "base/system.h"

namespace foveal::cuda {
namespace {

/// The first with ncclGetLastError; graphs need only 2.9.
constexpr int kOldestNccl = 21300;

void* open_nccl() {
  if (const std::optional<std::string> path = environment("VLLM_NCCL_SO_PATH")) {
    if (void* library = dlopen(path->c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
    throw LoadError("cannot load {}, which VLLM_NCCL_SO_PATH names; give the path of libnccl.so.2",
                    quote(*path, 400));
  }
  if (void* library = open_toolkit_library("libnccl.so.2")) return library;
  throw LoadError(
      "cannot load libnccl.so.2, which several GPUs need; install NCCL (NVIDIA's libnccl2, "
      "conda-forge's nccl or PyPI's nvidia-nccl-cu{}), then name its folder in LD_LIBRARY_PATH or "
      "the file in VLLM_NCCL_SO_PATH",
      CUDART_VERSION / 1000);
}

NcclLibrary find_nccl_functions(void* library) {
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) throw LoadError("NCCL has no {}; install NCCL 2.13 or later", name);
  };
  NcclLibrary found;
  NcclLibrary::Status (*get_version)(int*) = nullptr;
  find(get_version, "ncclGetVersion");
  if (get_version(&found.version) != 0 || found.version < kOldestNccl) {
    throw LoadError("NCCL has the version code {}; install NCCL 2.13 or later", found.version);
  }
  find(found.status_string, "ncclGetErrorString");
  find(found.last_error, "ncclGetLastError");
  find(found.create_id, "ncclGetUniqueId");
  find(found.join, "ncclCommInitRank");
  find(found.destroy, "ncclCommDestroy");
  find(found.abort, "ncclCommAbort");
  find(found.background_status, "ncclCommGetAsyncError");
  find(found.all_reduce, "ncclAllReduce");
  find(found.all_gather, "ncclAllGather");
  find(found.broadcast, "ncclBroadcast");
  return found;
}

}  // namespace

const NcclLibrary& nccl() {
  static const NcclLibrary library = find_nccl_functions(open_nccl());
  return library;
}

}  // namespace foveal::cuda
