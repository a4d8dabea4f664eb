#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/json_writer.h"
#include "server/api/reply_members.h"
#include "server/api/reply_writer.h"

namespace foveal {

/// A run of one kind of output.
struct OutputBlock {
  enum class Kind { kReasoning, kText, kCall };

  Kind kind = Kind::kText;
  std::string text;  // The text so far; for a call, its arguments.
  ToolCall call;     // Its index, id and name.
  std::vector<Logprobs>
      logprobs;  // Text only. Includes those of earlier tokens that made no text block.
};

/// The base of protocols whose reply is one choice as a list of blocks. A stream starts, extends
/// and stops one block at a time; a reply with no output has one empty text.
class BlockWriter : public ReplyWriter {
 public:
  std::string whole(const Reply& reply) final;
  std::string events(ChoiceDelta delta, const PreparedPrompt& prompt) override;

 protected:
  const std::vector<OutputBlock>& blocks() const { return blocks_; }
  size_t last_index() const { return blocks_.size() - 1; }
  /// Set before the last block stops.
  const std::optional<Ending>& ending() const { return ending_; }

  /// A stream's writer calls it with its opening events.
  void set_prompt(const PreparedPrompt& prompt) { media_report_ = prompt.media_report; }
  void write_media(JsonWriter& json) const { write_media_report(json, media_report_); }

  /// Each appends the events for the last block.
  virtual void write_start(std::string& out) = 0;
  virtual void write_piece(std::string& out, std::string_view piece,
                           std::span<const Logprobs> logprobs) = 0;
  virtual void write_stop(std::string& out) = 0;

  virtual std::string write_whole(const Usage& usage) = 0;

  /// Leaves the writer among the members of the event's object, after `type`.
  static JsonWriter begin_event(std::string& out, std::string_view type);
  static void end_event(std::string& out, JsonWriter& json);

 private:
  /// `out` is null if no events are wanted.
  void add(ChoiceDelta delta, std::string* out);
  void extend(OutputBlock::Kind kind, const ToolCall& call, std::string_view piece,
              std::string* out);

  std::vector<OutputBlock> blocks_;
  std::vector<Logprobs> unplaced_logprobs_;
  std::optional<Ending> ending_;
  std::shared_ptr<const std::string> media_report_;
};

}  // namespace foveal
