#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

namespace foveal {

/// What one request may hold or cost. Each field is the variable of that name, after FOVEAL_MAX_
/// or VLLM_MAX_. Like the environment that they come from, they hold for the whole process.
struct RequestLimits {
  size_t json_depth = 128;
  size_t json_values = size_t{8} << 20;
  size_t messages = 32768;  // Also their parts in all, and their tool calls in all.
  size_t tools = 4096;
  size_t stop_length = size_t{16} << 10;
  size_t stop_token_ids = 4096;
  size_t listed_tokens = size_t{16} << 20;
  size_t tokenize_tokens = 0;  // 0: the usual number, or the context if that is longer.
  size_t reply_size = size_t{1} << 30;
  size_t template_steps = 20'000'000;
  size_t template_memory = size_t{512} << 20;
  size_t grammar_size = size_t{1} << 20;
  std::chrono::milliseconds grammar_time = std::chrono::seconds(60);

  /// The longest string that a template may make.
  size_t template_text() const { return template_memory / 4; }
};

/// Any thread may call these.
const RequestLimits& request_limits();
void set_request_limits(const RequestLimits& limits);

/// Throws RequestError if `field` has more than `most` of `what`. `setting` raises the limit.
void require_at_most(size_t most, size_t count, std::string_view what, const std::string& field,
                     std::string_view setting);

}  // namespace foveal
