#include "runner/token_bans.h"

#include <algorithm>

namespace foveal {

void TokenBans::take(TokenId token) {
  if (!is_needed(*params_)) return;
  output_.push_back(token);
  if (params_->no_repeat_ngram_size == 0) return;
  matches_.push_back(0);
  for (size_t place = matches_.size() - 1; place > 0; --place) {
    matches_[place] = output_[place - 1] == token ? matches_[place - 1] + 1 : 0;
  }
}

std::vector<TokenId> TokenBans::banned() const {
  std::vector<TokenId> tokens;
  for (size_t place = 0; place < matches_.size(); ++place) {
    if (matches_[place] >= params_->no_repeat_ngram_size - 1) tokens.push_back(output_[place]);
  }
  if (!params_->bad_words) return tokens;
  for (const std::vector<TokenId>& word : *params_->bad_words) {
    if (word.size() <= output_.size() + 1 &&
        std::equal(word.rbegin() + 1, word.rend(), output_.rbegin())) {
      tokens.push_back(word.back());
    }
  }
  return tokens;
}

}  // namespace foveal
