#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/options.h"
#include "chat/output/parsers/reply_syntax.h"
#include "prompt/sampling_params.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {

/// What opens and closes a model's reasoning, as text and as tokens.
class ReasoningTags {
 public:
  /// Returns the tags that `--reasoning-parser` or `--reasoning-config` names, if any. Throws
  /// LoadError. `tokenizer` must outlive the result.
  static std::optional<ReasoningTags> from(const OutputOptions& options,
                                           const Tokenizer& tokenizer);

  /// Returns whether the prompt's last turn leaves reasoning open. Reading the prompt, not the
  /// request's flags, lets the chat template decide whether the model thinks.
  ReasoningStart start_after(std::span<const TokenId> prompt) const;

  /// Whether a reasoning parser reads them, and not only the budget and grammars.
  bool has_parser() const { return has_parser_; }

  /// Returns the tags as the sampler needs them, with `budget` unset.
  ReasoningPhase phase(bool opened, bool call_ends_reasoning) const;

 private:
  ReasoningTags(const Tokenizer& tokenizer, std::string opener, std::string closer,
                const std::string& last_words, std::string_view call_tag);

  const Tokenizer* tokenizer_;
  std::string opener_;
  std::string closer_;
  ReasoningPhase tokens_;
  bool has_parser_ = false;
};

}  // namespace foveal
