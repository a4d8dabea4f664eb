#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "commands/bench/options.h"
#include "commands/bench/traffic.h"

// Each figure is defined as in `vllm bench serve`, and counts only the requests that succeeded.

namespace foveal::load {

/// In milliseconds; all 0 without a value.
struct Latency {
  std::string_view key;    // Such as "ttft".
  std::string_view name;   // "TTFT".
  std::string_view title;  // "Time to First Token".
  double mean = 0;
  double median = 0;
  double deviation = 0;
  std::vector<std::pair<double, double>> percentiles;
};

struct Figures {
  int completed = 0;
  int failed = 0;
  std::optional<int> good;  // With --goodput.
  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
  int peak_chunks = 0;    // In one whole second, counted from the first request.
  int peak_requests = 0;  // That were open at any time in such a second.
  std::vector<Latency> latencies;
};

bool is_latency_name(std::string_view key);

Figures compute_figures(std::span<const Record> records, const ReportOptions& options);

}  // namespace foveal::load
