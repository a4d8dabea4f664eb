#pragma once

#include <span>
#include <vector>

#include "commands/bench/options.h"
#include "commands/bench/record.h"
#include "commands/bench/target.h"

namespace foveal::load {

/// When each of `count` requests is due, in seconds from the start. The gaps follow a gamma
/// distribution, scaled so that the last request comes at exactly `count / rate`.
std::vector<double> arrival_times(size_t count, const TrafficOptions& options);

struct Run {
  std::vector<Record> records;  // One for each shot.
  double seconds = 0;
};

/// Sends the shots in order, each when it is due and --max-concurrency allows it, from the calling
/// thread.
Run play(const Target& target, std::span<const Shot> shots, const TrafficOptions& options);

}  // namespace foveal::load
