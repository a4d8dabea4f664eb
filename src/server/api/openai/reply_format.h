#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/output/reply.h"
#include "chat/request/reply_options.h"
#include "server/api/json_writer.h"
#include "server/api/reply_members.h"
#include "server/api/token_logprobs.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {

/// Writes one request's reply in one of OpenAI's two shapes.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  std::string whole(const Reply& reply) const;

  /// The server-sent events for a delta.
  std::string events(ChoiceDelta delta, const PreparedPrompt& prompt);

  /// The event that follows the last delta; empty unless usage was asked for.
  std::string usage_event(const Usage& usage) const;

 protected:
  struct Names {
    std::string_view id_prefix;
    std::string_view object;
    std::string_view chunk_object;
  };

  /// How far a choice has been written.
  struct Progress {
    bool opened = false;
    int64_t tokens = 0;
    int64_t reasoning_tokens = 0;
    int64_t text_offset = 0;
    std::string unfinished;  // The bytes of a character that the next token may complete.
  };

  ReplyFormat(const Names& names, ReplyOptions options, const Tokenizer& tokenizer);

  const ReplyOptions& options() const { return options_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }

  /// Writes the members of a whole reply's choice, and those of the reply that are not common.
  virtual void write_choice(JsonWriter& json, const ChoiceDelta& choice,
                            const PreparedPrompt& prompt) const = 0;
  virtual void write_extras(JsonWriter& json, const Reply& reply) const = 0;

  /// Appends events, each between `begin_event` and `end_event`.
  virtual void write_events(std::string& out, ChoiceDelta delta, const PreparedPrompt& prompt,
                            Progress& progress) const = 0;

  /// Leaves the writer among the members of the event's one choice.
  JsonWriter begin_event(std::string& out, int choice) const;
  /// Call once that choice and its list are closed.
  void end_event(std::string& out, JsonWriter& json, const PreparedPrompt& prompt,
                 const Progress& progress) const;

  /// A token as logprobs name it; valid UTF-8.
  std::string token_name(TokenId id) const;

  static void write_ending(JsonWriter& json, const ChoiceDelta& delta);
  void write_token_ids(JsonWriter& json, std::string_view key,
                       const std::vector<TokenId>& ids) const;
  void write_prompt_logprobs(JsonWriter& json, const ChoiceDelta& choice) const;

 private:
  void write_usage(JsonWriter& json, const Usage& usage, bool is_final) const;
  void write_metrics(JsonWriter& json, const Usage& usage) const;

  ReplyOptions options_;
  const Tokenizer* tokenizer_;
  std::string reply_head_;  // The members that open a reply, and every chunk.
  std::string chunk_head_;
  std::vector<Progress> progress_;
};

std::unique_ptr<ReplyFormat> make_chat_format(ReplyOptions options, const Tokenizer& tokenizer);
std::unique_ptr<ReplyFormat> make_completion_format(ReplyOptions options,
                                                    const Tokenizer& tokenizer);

}  // namespace foveal
