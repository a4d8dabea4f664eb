#pragma once

#include "chat/reply.h"
#include "chat/request.h"
#include "chat/stop_matcher.h"
#include "text/tokenizer/text_stream.h"

namespace foveal {

/// Turns the engine's updates for one choice into deltas, and ends the choice at a stop string.
/// How tokens are grouped into updates changes nothing in their sum.
class ChoiceDecoder {
 public:
  ChoiceDecoder(const Tokenizer& tokenizer, const StopStrings& stops,
                const GenerationParams& params);

  /// `update` is not an error. Tokens past a stop string are dropped. The delta's indices are left
  /// for the caller.
  ChoiceDelta push(RequestUpdate update);

  /// Once true, nothing more may be pushed.
  bool ended() const { return ended_; }

 private:
  /// Returns whether `text` ended the choice.
  bool add_text(std::string_view text, ChoiceDelta& delta);

  TextStream stream_;
  StopMatcher matcher_;
  int min_tokens_;
  bool include_stop_;
  int tokens_ = 0;
  bool ended_ = false;
};

}  // namespace foveal
