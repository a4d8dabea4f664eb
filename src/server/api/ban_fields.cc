#include "server/api/ban_fields.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"

namespace foveal {
namespace {

/// Each word is banned as it is and after a space, since those are different tokens.
void read_bad_words(const Field& list, const ServerSettings& server, SamplingParams& sampling) {
  if (!list || list.size() == 0) return;
  require_at_most(server.chat->max_bad_words, list.size(), "words", list.path(),
                  "VLLM_MAX_NUM_BAD_WORDS");
  const auto require_few = [&](size_t count, size_t per_token, std::string_view what) {
    require_at_most(per_token * server.chat->max_bad_word_tokens, count, what, list.path(),
                    "VLLM_MAX_BAD_WORDS_TOTAL_TOKENS");
  };
  const Tokenizer& tokenizer = *server.model->tokenizer;
  std::vector<std::vector<TokenId>> runs;
  size_t tokens = 0;
  for (size_t i = 0; i < list.size(); ++i) {
    const Field item = list.item(i);
    std::string_view word = item.text();
    if (word.empty()) throw bad_value(item.path(), "must not be empty");
    constexpr size_t kMostBytesPerToken = 256;  // So that no huge text is tokenized.
    require_few(word.size(), kMostBytesPerToken, "bytes in one word");
    const size_t start = word.find_first_not_of(" \t\r\n");
    const bool is_blank = start == std::string_view::npos;
    if (!is_blank) word.remove_prefix(start);
    require_few(tokens += runs.emplace_back(tokenizer.encode(word, false)).size(), 1, "tokens");
    if (!is_blank) runs.push_back(tokenizer.encode(fmt::format(" {}", word), false));
  }
  sampling.bad_words = std::make_shared<const decltype(runs)>(std::move(runs));
}

}  // namespace

void read_ban_fields(Body& body, const ServerSettings& server, SamplingParams& sampling) {
  read_bad_words(body["bad_words"], server, sampling);
  // vLLM hands these to plug-ins. MinerU's takes the two that are read here; `debug` only logs.
  for (const auto& [key, value] : body["vllm_xargs"].members()) {
    if (key == "no_repeat_ngram_size") {
      sampling.no_repeat_ngram_size = std::max(value.integer_or(0), 0);
    } else if (value && key != "debug") {
      throw bad_value(value.path(),
                      "is for a plug-in that foveal lacks; it has only no_repeat_ngram_size");
    }
  }
}

}  // namespace foveal
