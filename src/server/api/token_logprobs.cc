#include "server/api/token_logprobs.h"

#include <algorithm>
#include <cmath>

#include "text/tokenizer/text_stream.h"

namespace foveal {

void write_logprob(JsonWriter& json, float logprob) {
  constexpr float kLeast = -9999;
  json.number(std::isfinite(logprob) ? std::max(logprob, kLeast) : kLeast);
}

std::string logprob_token_name(TokenId id, const Tokenizer& tokenizer, bool as_id) {
  return as_id ? "token_id:" + std::to_string(id) : to_valid_utf8(tokenizer.bytes(id));
}

void write_token_logprobs(JsonWriter& json, const Logprobs& place, const Tokenizer& tokenizer,
                          bool tokens_as_ids) {
  const auto begin_entry = [&](const Logprobs::Entry& entry) -> JsonWriter& {
    json.begin_object().key("token").text(
        logprob_token_name(entry.token, tokenizer, tokens_as_ids));
    write_logprob(json.key("logprob"), entry.logprob);
    json.key("bytes").begin_list();
    for (const char byte : tokenizer.bytes(entry.token)) json.integer(static_cast<uint8_t>(byte));
    return json.end_list();
  };
  begin_entry(place.chosen).key("top_logprobs").begin_list();
  for (const Logprobs::Entry& entry : place.top) begin_entry(entry).end_object();
  json.end_list().end_object();
}

}  // namespace foveal
