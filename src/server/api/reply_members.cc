#include "server/api/reply_members.h"

namespace foveal {

void write_timings(JsonWriter& json, const Usage& usage, bool omits_nulls) {
  if (!usage.timings) {
    json.null();
    return;
  }
  const auto write_ratio = [&](std::string_view key, double amount, double per) {
    if (per <= 0 && omits_nulls) return;
    per > 0 ? json.key(key).number(static_cast<float>(amount / per)) : json.key(key).null();
  };
  constexpr double kMillisecond = 1e-3;
  const auto [queued, to_first_token, generating, to_first_content] = *usage.timings;
  const auto tokens = static_cast<double>(usage.completion_tokens);
  json.begin_object();
  write_ratio("time_to_first_token_ms", to_first_token, kMillisecond);
  write_ratio("time_to_first_content_token_ms", to_first_content.value_or(0),
              to_first_content ? kMillisecond : 0);
  write_ratio("generation_time_ms", generating, kMillisecond);
  write_ratio("queue_time_ms", queued, kMillisecond);
  write_ratio("mean_itl_ms", generating / kMillisecond, tokens - 1);
  write_ratio("tokens_per_second", tokens, to_first_token + generating);
  json.end_object();
}

}  // namespace foveal
