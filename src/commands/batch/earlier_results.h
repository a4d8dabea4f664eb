#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "commands/batch/request_key.h"
#include "commands/batch/result_file.h"

namespace foveal::cli {

/// The lines of an existing output that a resumed run keeps. It drops only a torn last line, and
/// the failures of requests in its input.
struct EarlierResults {
  std::vector<ResultFile::Extent> of_requests;  // For each request: its success, or no line.
  std::vector<ResultFile::Extent> others;       // They answer no request of the input.
  int64_t changed = 0;                          // Successes whose request has been edited since.
};

/// Pairs results with requests by `custom_id` and, where requests share one, by fingerprint. Throws
/// Error if the file holds anything but results. It changes nothing.
EarlierResults read_earlier_results(const ResultFile& file, std::span<const RequestKey> requests);

}  // namespace foveal::cli
