#include "prompt/prompt.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {
namespace {

/// Returns the M-RoPE position of the text after `last`: one past the largest of its axes.
int32_t position_after(const Position& last) { return *std::ranges::max_element(last.axis) + 1; }

Position text_position(int32_t value) { return {{value, value, value}}; }

/// Builds a prompt by tokenizing each stretch of text between placeholder blocks separately, so
/// that a placeholder typed into the text cannot move an image.
class PromptBuilder {
 public:
  PromptBuilder(const Tokenizer& tokenizer, bool add_special_tokens)
      : tokenizer_(tokenizer), add_special_tokens_(add_special_tokens) {}

  void add_text(std::string_view text) { text_ += text; }

  void add_item(std::shared_ptr<const MediaItem> item) {
    for (const MediaItem& piece : item->pieces) add_item({item, &piece});
    if (!item->pieces.empty()) return;
    const MediaPlan& plan = item->plan;
    int first_row = 0;
    for (const MediaPlan::Block& block : plan.blocks) {
      add_text(block.text_before);
      end_text(plan.placeholder);
      prompt_.spans.push_back({.start = prompt_.size(),
                               .length = block.rows(),
                               .item = static_cast<int>(prompt_.media.size()),
                               .first_row = first_row,
                               .bidirectional = plan.bidirectional});
      if (plan.grid_positions) add_grid_positions(block);
      prompt_.tokens.insert(prompt_.tokens.end(), block.rows(), plan.placeholder);
      first_row += block.rows();
    }
    add_text(plan.text_after);
    prompt_.media.push_back(std::move(item));
  }

  Prompt finish() && {
    end_text(std::nullopt);
    prompt_.tokens.insert(prompt_.tokens.end(), closing_.begin(), closing_.end());
    if (!prompt_.positions.empty()) add_text_positions();
    prompt_.stable_tokens = length_before_reply_opening();
    return std::move(prompt_);
  }

 private:
  /// Tokenizes the pending text together with the placeholders on either side, then strips those.
  /// Alone it could differ: tokenizers treat a text's start, and spaces beside a token, specially.
  void end_text(std::optional<TokenId> next_placeholder) {
    const bool opens_prompt = prompt_.spans.empty();
    if (!opens_prompt) text_.insert(0, tokenizer_.spelling(prompt_.tokens.back()));
    if (next_placeholder) text_ += tokenizer_.spelling(*next_placeholder);
    const std::vector<TokenId> ids = tokenizer_.encode(text_, opens_prompt && add_special_tokens_);
    text_.clear();

    auto end = ids.end();
    if (next_placeholder) {
      const auto last = std::find(ids.rbegin(), ids.rend(), *next_placeholder);
      FOVEAL_CHECK(last != ids.rend());
      if (opens_prompt) closing_.assign(last.base(), ids.end());
      end = last.base() - 1;
    }
    prompt_.tokens.insert(prompt_.tokens.end(), ids.begin() + (opens_prompt ? 0 : 1), end);
  }

  /// Returns the length up to the last special token, or 0 if none is near the end. The tokens
  /// after it open the assistant's reply, which a template may render differently next turn.
  int length_before_reply_opening() const {
    constexpr int kLongestOpening = 16;
    for (int length = prompt_.size(); length > std::max(1, prompt_.size() - kLongestOpening);
         --length) {
      if (tokenizer_.is_special(prompt_.tokens[length - 1])) return length;
    }
    return 0;
  }

  int32_t next_position() const {
    return prompt_.positions.empty() ? 0 : position_after(prompt_.positions.back());
  }

  void add_text_positions() {
    while (prompt_.positions.size() < prompt_.tokens.size()) {
      prompt_.positions.push_back(text_position(next_position()));
    }
  }

  void add_grid_positions(const MediaPlan::Block& block) {
    add_text_positions();
    if (!block.time) grid_start_ = next_position();
    const int32_t time = grid_start_ + block.time.value_or(0);
    for (int row = 0; row < block.grid_height; ++row) {
      for (int col = 0; col < block.grid_width; ++col) {
        prompt_.positions.push_back({{time, grid_start_ + row, grid_start_ + col}});
      }
    }
  }

  const Tokenizer& tokenizer_;
  bool add_special_tokens_;
  std::string text_;
  std::vector<TokenId> closing_;  // What the tokenizer's post-processor puts after a text.
  int32_t grid_start_ = 0;
  Prompt prompt_;
};

}  // namespace

Position Prompt::position(int index) const {
  if (positions.empty()) return text_position(index);
  if (index < size()) return positions[index];
  return text_position(position_after(positions.back()) + index - size());
}

Prompt build_prompt(const Tokenizer& tokenizer, std::string_view text,
                    std::span<const MediaSite> sites, bool add_special_tokens) {
  PromptBuilder builder(tokenizer, add_special_tokens);
  size_t done = 0;
  for (const MediaSite& site : sites) {
    FOVEAL_CHECK(site.offset >= done && site.offset + site.length <= text.size());
    builder.add_text(text.substr(done, site.offset - done));
    builder.add_item(site.item);
    done = site.offset + site.length;
  }
  builder.add_text(text.substr(done));
  return std::move(builder).finish();
}

}  // namespace foveal
