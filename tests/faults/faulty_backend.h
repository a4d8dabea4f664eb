#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "ops/backend.h"

namespace foveal {

/// `backend` with one kernel that is wrong in the way that `fault` names; see kernel_faults.cc.
std::unique_ptr<Backend> with_kernel_fault(std::unique_ptr<Backend> backend, std::string fault);

/// `backend`, which does what the word in the file `orders` says; see device_faults.cc.
std::unique_ptr<Backend> with_device_faults(std::unique_ptr<Backend> backend,
                                            std::filesystem::path orders);

/// `backend`, which appends every row of logits that it samples to `file`; see logit_recorder.cc.
std::unique_ptr<Backend> with_recorded_logits(std::unique_ptr<Backend> backend,
                                              std::filesystem::path file);

}  // namespace foveal
