#pragma once

#include <memory>

#include "chat/output/parsers/plan.h"
#include "chat/output/parsers/reply_parser.h"
#include "chat/output/repetition_detector.h"
#include "chat/output/reply.h"
#include "chat/output/stop_matcher.h"
#include "text/tokenizer/text_stream.h"

namespace foveal {

/// Turns the engine's updates for one choice into deltas, and ends the choice at a stop string, a
/// loop, or the one call that it may make. How tokens are grouped into updates changes nothing in
/// their sum.
class ChoiceDecoder {
 public:
  /// The references must outlive it.
  ChoiceDecoder(const Tokenizer& tokenizer, const StopStrings& stops,
                const GenerationParams& params, const OutputPlan& plan, ReasoningStart start);

  /// `update` is not an error. Tokens past the ending are dropped. The delta's indices are left for
  /// the caller.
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
  std::unique_ptr<ReplyParser> parser_;  // Null if the output is all answer, and all text.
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
