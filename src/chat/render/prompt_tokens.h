#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "chat/output/reply.h"
#include "chat/request/request.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {

struct PromptLimit {
  int max_tokens = 0;
  std::string reason;              // Ends the sentence "the prompt has N tokens, but ...".
  std::optional<int> truncate_to;  // The request's, with kToFit worked out.
};

/// A start or end of `text` that holds well over `tokens` tokens, or all of it.
std::string_view part_holding(const Tokenizer& tokenizer, std::string_view text, size_t tokens,
                              bool from_start);

/// Tokenizes one request's prompts and holds them to a limit. The work is bounded by that limit,
/// however long the text. Errors are RequestErrors without a field.
class PromptTokenizer {
 public:
  /// The arguments must outlive it.
  PromptTokenizer(const Tokenizer& tokenizer, const PromptRequest& request,
                  const PromptLimit& limit)
      : tokenizer_(&tokenizer), request_(&request), limit_(&limit) {}

  /// Throws if `text` is sure to be refused, whatever its media will add.
  void refuse_if_hopeless(std::string_view text) const;

  PreparedPrompt prepare(std::string_view text, std::span<const MediaSite> sites) const;
  PreparedPrompt prepare(std::vector<TokenId> tokens, std::span<const MediaSite> sites) const;

 private:
  void check_media_rows(std::span<const MediaSite> sites) const;
  std::string_view worth_tokenizing(std::string_view text) const;
  PreparedPrompt finish(Prompt prompt, std::optional<std::string_view> text) const;

  const Tokenizer* tokenizer_;
  const PromptRequest* request_;
  const PromptLimit* limit_;
};

}  // namespace foveal
