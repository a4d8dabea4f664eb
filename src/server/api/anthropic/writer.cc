#include <algorithm>
#include <utility>

#include "base/sha256.h"
#include "chat/output/parsers/json_syntax.h"
#include "server/api/anthropic/anthropic.h"
#include "server/api/blocks/block_writer.h"

namespace foveal {
namespace {

class AnthropicWriter : public BlockWriter {
 public:
  explicit AnthropicWriter(ReplyOptions options) : options_(std::move(options)) {}

  /// `message_start` waits for the first delta, which tells how much of the prompt was cached.
  std::string events(ChoiceDelta delta, const PreparedPrompt& prompt) override {
    std::string out;
    if (!std::exchange(has_started_, true)) {
      set_prompt(prompt);
      JsonWriter json = begin_event(out, "message_start");
      write_message(json.key("message"),
                    {.prompt_tokens = prompt.prompt->size(), .cached_tokens = delta.cached_tokens});
      end_event(out, json);
    }
    return out + BlockWriter::events(std::move(delta), prompt);
  }

  std::string closing_events(const Usage& usage) override {
    std::string out;
    JsonWriter json = begin_event(out, "message_delta");
    write_stop_reason(json.key("delta").begin_object());
    write_usage(json.end_object(), usage);
    end_event(out, json);
    json = begin_event(out, "message_stop");
    end_event(out, json);
    return out;
  }

  std::string error_events(const ApiError& error) override {
    return "event: error\ndata: " + error.json(ErrorShape::kAnthropic) + "\n\n";
  }

 private:
  using Kind = OutputBlock::Kind;

  void write_start(std::string& out) override {
    JsonWriter json = begin_block_event(out, "content_block_start");
    write_block(json.key("content_block"), blocks().back());
    end_event(out, json);
  }

  void write_piece(std::string& out, std::string_view piece,
                   std::span<const Logprobs> /*logprobs*/) override {
    switch (blocks().back().kind) {
      case Kind::kReasoning:
        return write_delta(out, "thinking_delta", "thinking", piece);
      case Kind::kText:
        return write_delta(out, "text_delta", "text", piece);
      case Kind::kCall:
        return write_delta(out, "input_json_delta", "partial_json", piece);
    }
  }

  void write_stop(std::string& out) override {
    if (const OutputBlock& block = blocks().back(); block.kind == Kind::kReasoning) {
      write_delta(out, "signature_delta", "signature", signature_of(block));
    }
    JsonWriter json = begin_block_event(out, "content_block_stop");
    end_event(out, json);
  }

  std::string write_whole(const Usage& usage) override {
    std::string out;
    JsonWriter json(out);
    write_message(json, usage);
    return out;
  }

  JsonWriter begin_block_event(std::string& out, std::string_view type) const {
    JsonWriter json = begin_event(out, type);
    json.key("index").integer(static_cast<int64_t>(last_index()));
    return json;
  }

  void write_delta(std::string& out, std::string_view type, std::string_view key,
                   std::string_view piece) const {
    JsonWriter json = begin_block_event(out, "content_block_delta");
    json.key("delta").begin_object().key("type").text(type).key(key).text(piece).end_object();
    end_event(out, json);
  }

  void write_message(JsonWriter& json, const Usage& usage) const {
    json.begin_object().key("id").text("msg_" + options_.request_id);
    json.raw(R"("type":"message","role":"assistant")").key("model").text(options_.model);
    json.key("content").begin_list();
    for (const OutputBlock& block : blocks()) {
      // An input must be an object, so arguments that are not JSON come as text too.
      if (block.kind == Kind::kCall && close_json(block.text).is_malformed) {
        write_block(json, {.kind = Kind::kText, .text = block.text});
      }
      write_block(json, block);
    }
    write_stop_reason(json.end_list());
    write_usage(json, usage);
    write_media(json);
    json.end_object();
  }

  static void write_block(JsonWriter& json, const OutputBlock& block) {
    json.begin_object().key("type");
    if (block.kind == Kind::kReasoning) {
      json.text("thinking").key("thinking").text(block.text);
      json.key("signature").text(block.text.empty() ? "" : signature_of(block));
    } else if (block.kind == Kind::kText) {
      json.text("text").key("text").text(block.text);
    } else {
      json.text("tool_use").key("id").text(block.call.id).key("name").text(block.call.name);
      json.key("input").raw(block.text.starts_with('{') ? close_json(block.text).json : "{}");
    }
    json.end_object();
  }

  /// Some clients drop thinking that has no signature. It is not checked when it comes back.
  static std::string signature_of(const OutputBlock& block) {
    return to_hex(Sha256().add_bytes(block.text).finish());
  }

  static bool has_whole_input(const OutputBlock& call) {
    return call.text.starts_with('{') && is_json(call.text);
  }

  /// Clients run the calls of a reply that stopped for `tool_use`, so all of them must be whole.
  bool calls_can_run() const {
    const auto is_call = [](const OutputBlock& block) { return block.kind == Kind::kCall; };
    return std::ranges::any_of(blocks(), is_call) &&
           std::ranges::all_of(blocks(), [&](const OutputBlock& block) {
             return !is_call(block) || has_whole_input(block);
           });
  }

  void write_stop_reason(JsonWriter& json) const {
    using Reason = Ending::Reason;
    const std::string* sequence = nullptr;
    json.key("stop_reason");
    if (!ending() || ending()->reason == Reason::kAbort) {
      json.null();
    } else if (ending()->reason == Reason::kLength || ending()->reason == Reason::kRepetition) {
      json.text("max_tokens");
    } else if (calls_can_run()) {
      json.text("tool_use");
    } else {
      sequence = std::get_if<std::string>(&ending()->stop);
      json.text(sequence ? "stop_sequence" : "end_turn");
    }
    json.key("stop_sequence");
    sequence ? json.text(*sequence) : json.null();
  }

  /// In this protocol, the input does not include what the cache served.
  void write_usage(JsonWriter& json, const Usage& usage) const {
    const int64_t cached = options_.prompt_tokens_details ? usage.cached_tokens : 0;
    json.key("usage").begin_object().key("input_tokens").integer(usage.prompt_tokens - cached);
    json.key("output_tokens").integer(usage.completion_tokens);
    if (options_.prompt_tokens_details) {
      json.key("cache_read_input_tokens").integer(cached);
      json.key("cache_creation_input_tokens").integer(0);
    }
    json.end_object();
  }

  ReplyOptions options_;
  bool has_started_ = false;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_anthropic_writer(ReplyOptions options) {
  return std::make_unique<AnthropicWriter>(std::move(options));
}

}  // namespace foveal
