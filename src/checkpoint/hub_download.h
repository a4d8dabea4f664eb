#pragma once

#include <string>
#include <vector>

#include "checkpoint/hub_cache.h"
#include "checkpoint/hub_client.h"

namespace foveal::hub {

/// How often a request is tried before giving up. A try that brings new bytes resets the count.
inline constexpr int kTries = 6;

/// Adds to a snapshot those of `names` that it lacks, several at once, showing progress on standard
/// error. They appear only once all are whole and checked; a later call resumes an interrupted one.
/// Processes may share a cache. Throws net::Failure, LoadError or filesystem_error.
void download(const Client& client, const Cache& cache, const std::string& commit,
              std::vector<std::string> names);

}  // namespace foveal::hub
