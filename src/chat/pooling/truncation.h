#pragma once

#include <functional>
#include <string>

#include "chat/request/messages.h"
#include "text/tokenizer/tokenizer.h"

// A pooling model reads its result at the tokens that close its prompt, so truncation must not cut
// the prompt itself. It shortens the parts that are marked `may_be_cut`, before they are rendered.

namespace foveal {

/// Shortens a message's text parts to `tokens` in all, keeping their start.
void keep_first_tokens(const Tokenizer& tokenizer, Message& message, int tokens);

/// Holds a conversation's prompt to a number of tokens. Errors are RequestErrors that name `field`.
class PartTruncation {
 public:
  PartTruncation(const Tokenizer& tokenizer, int tokens, bool keeps_start, std::string field);

  /// Call it before rendering: it bounds the text, and so the work of all later stages.
  void cut_roughly(Conversation& conversation) const;

  /// Cuts until `measure`, which renders the conversation and counts its tokens, is satisfied.
  void cut_to_fit(Conversation& conversation, const std::function<int()>& measure) const;

 private:
  int cut_to(Conversation& conversation, int tokens) const;
  RequestError too_few() const;

  const Tokenizer* tokenizer_;
  int tokens_;
  bool keeps_start_;
  std::string field_;
};

}  // namespace foveal
