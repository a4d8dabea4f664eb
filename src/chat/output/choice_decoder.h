#pragma once

#include <memory>

#include "chat/output/parsers/plan.h"
#include "chat/output/parsers/reply_parser.h"
#include "chat/output/repetition_detector.h"
#include "chat/output/reply.h"
#include "chat/output/stop_matcher.h"
#include "text/tokenizer/text_stream.h"

namespace foveal {

/// Detokenizes and parses the engine's updates for one choice into deltas. It ends the choice at a
/// stop string, a repetition loop, or its only allowed tool call. The sum of the deltas does not
/// depend on how tokens are grouped into updates.
class ChoiceDecoder {
 public:
  /// The references must outlive it.
  ChoiceDecoder(const Tokenizer& tokenizer, const StopStrings& stops,
                const GenerationParams& params, const OutputPlan& plan, ReasoningStart start);

  /// Returns the delta, without its `index` and `prompt`, for an update that is not an error.
  /// Tokens past the ending are dropped.
  ChoiceDelta push(RequestUpdate update);

  /// Once true, nothing more may be pushed.
  bool ended() const { return ended_; }

 private:
  void add_token(TokenId token, ChoiceDelta& delta);
  bool is_skipped(TokenId token) const;
  void add_text(std::string_view text, ChoiceDelta& delta);
  void end(Ending ending, ChoiceDelta& delta);
  void take_from_parser(ChoiceDelta& delta);

  const Tokenizer* tokenizer_;
  const OutputPlan* plan_;
  TextStream stream_;
  std::unique_ptr<ReplyParser> parser_;  // Null if there is no reasoning or tool call to parse.
  StopMatcher matcher_;                  // For the stop strings that the parser does not match.
  RepetitionDetector repetition_;
  int min_tokens_;
  bool detokenize_;
  bool skip_special_tokens_;
  bool include_stop_;
  bool include_reasoning_;
  bool names_function_;
  int tokens_ = 0;
  bool ended_ = false;
};

}  // namespace foveal
