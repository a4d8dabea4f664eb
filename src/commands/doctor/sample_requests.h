#pragma once

#include "cli/serve_options.h"
#include "commands/doctor/doctor_report.h"

namespace foveal::cli {

/// Sends a question through the server's own routes, then an image and a video if the model takes
/// them, and reports the replies.
void run_sample_requests(Engine& engine, const ServeOptions& options, DoctorReport& report);

}  // namespace foveal::cli
