#pragma once

#include <chrono>
#include <memory>
#include <string_view>
#include <vector>

namespace prometheus {
struct MetricFamily;
}

namespace foveal {

/// vLLM's metrics of rendering prompts and parsing tool calls, which belong to no replica. Any
/// thread may call it.
class FrontEndMetrics {
 public:
  FrontEndMetrics();
  ~FrontEndMetrics();

  /// One request's template, tokens and media, from `start` until now.
  void record_rendering(bool is_chat, std::chrono::steady_clock::time_point start);

  /// Once for each delta of a stream, and for each choice of any other reply. `request_type` is
  /// "chat_completions", "responses" or "other".
  void record_tool_parsing(std::string_view request_type, bool is_streamed, bool found_call);

  std::vector<prometheus::MetricFamily> collect() const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace foveal
