#include "server/api/body.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "chat/request/json_parser.h"

namespace foveal {
namespace {

struct Unsupported {
  std::string_view field;
  std::string_view neutral;  // The value that asks for nothing, as JSON; null always does.
  std::string_view feature;
};

constexpr Unsupported kUnsupported[] = {
    {"functions", "[]", "the retired form of tools and tool_choice"},
    {"function_call", R"("none")", "the retired form of tools and tool_choice"},
    {"bad_words", "[]", "banning words"},
    {"logprob_token_ids", "[]", "logprobs of chosen ids"},
    {"logits_processors", "[]", "logits processors"},
    {"use_beam_search", "false", "beam search"},
    {"length_penalty", "1", "beam search"},
    {"best_of", "1", "picking the best of several choices"},
    {"suffix", R"("")", "a suffix"},
    {"chat_template", "null", "a template sent with a request"},
    {"prompt_embeds", "null", "embeddings as a prompt"},
    {"modalities", R"(["text"])", "replies other than text"},
    {"audio", "null", "replies other than text"},
    {"kv_transfer_params", "{}", "cache transfer"},
    {"ec_transfer_params", "{}", "cache transfer"},
    {"vllm_xargs", "{}", "vLLM's extension arguments"},
};

}  // namespace

Body::Body(std::string text, std::shared_ptr<const void> companion) {
  using Both = std::pair<std::shared_ptr<const void>, std::shared_ptr<const Json>>;
  const auto both =
      std::make_shared<Both>(std::move(companion), parse_json_object(std::move(text), ""));
  json_ = {both, both->second.get()};
}

Field Body::operator[](std::string_view key) {
  read_.push_back(key);
  return Field(*json_, "")[key];
}

void Body::refuse_unsupported() {
  for (const Unsupported& entry : kUnsupported) {
    const Field field = (*this)[entry.field];
    if (field && !field.equals(entry.neutral)) {
      throw not_supported(field.path(), entry.feature);
    }
  }
}

void Body::log_unread() const {
  if (!log::enabled(log::Level::kDebug)) return;
  std::string names;
  for (const auto& [key, value] : Field(*json_, "").members()) {
    if (std::ranges::find(read_, key) == read_.end()) names += " " + value.path();
  }
  constexpr size_t kMaxLoggedBytes = 1000;
  if (!names.empty()) log::debug("ignored unknown fields:{}", names.substr(0, kMaxLoggedBytes));
}

}  // namespace foveal
