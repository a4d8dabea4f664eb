#pragma once

#include "commands/doctor/doctor_report.h"
#include "engine/model_files.h"

namespace foveal::cli {

// Each reports what it finds, and throws the LoadError that would stop a server.

void check_tokenizer(const ModelFiles& files, DoctorReport& report);
void check_template(const ModelFiles& files, const EngineOptions& options, DoctorReport& report);

/// Reads every value.
void check_values(const std::vector<StoredTensor>& tensors, DType model_type, DoctorReport& report);

}  // namespace foveal::cli
