// The replies of /v1/chat/completions.

#include <utility>

#include "server/api/openai/reply_format.h"

namespace foveal {
namespace {

class ChatFormat : public ReplyFormat {
 public:
  ChatFormat(ReplyOptions options, const Tokenizer& tokenizer)
      : ReplyFormat({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, std::move(options),
                    tokenizer) {}

 private:
  void write_choice(JsonWriter& json, const ChoiceDelta& choice,
                    const PreparedPrompt& /*prompt*/) const override {
    const std::vector<std::string>& roles = options().roles;
    json.key("message").begin_object().key("role").text(roles.empty() ? options().role
                                                                      : roles[choice.prompt]);
    const std::string content = options().echoed_text + choice.text;
    const bool has_other_parts = !choice.reasoning.empty() || !choice.tool_calls.empty();
    content.empty() && has_other_parts ? json.key("content").null()
                                       : json.key("content").text(content);
    for (const char* unused : {"refusal", "annotations", "audio", "function_call"}) {
      json.key(unused).null();
    }
    if (choice.reasoning.empty()) json.key("reasoning").null();
    write_other_parts(json, choice);
    json.end_object();
    write_outcome(json, choice);
  }

  void write_extras(JsonWriter& json, const Reply& reply) const override {
    write_prompt_logprobs(json, reply.choices.front());
    write_prompt(json, reply.prompts.front());
  }

  void write_events(std::string& out, ChoiceDelta delta, const PreparedPrompt& prompt,
                    Progress& progress) const override {
    if (!progress.opened) {
      write_opening_event(out, delta.index, prompt);
      delta.text.insert(0, options().echoed_text);
    }
    const bool has_other_parts = !delta.reasoning.empty() || !delta.tool_calls.empty();
    const bool reports_tokens = options().logprobs || options().return_token_ids;
    const bool is_empty = delta.text.empty() && !has_other_parts && !delta.ending;
    if (is_empty && options().is_parsed && !reports_tokens) return;

    JsonWriter json = begin_event(out, delta.index);
    json.key("delta").begin_object();
    if (!delta.text.empty() || !options().is_parsed) json.key("content").text(delta.text);
    write_other_parts(json, delta);
    write_outcome(json.end_object(), delta);
    end_event(out, json.end_object().end_list(), prompt, progress);
  }

  /// The reasoning and the calls, if there are any.
  void write_other_parts(JsonWriter& json, const ChoiceDelta& delta) const {
    if (!delta.reasoning.empty()) {
      json.key("reasoning").text(delta.reasoning).key("reasoning_content").text(delta.reasoning);
    }
    if (delta.tool_calls.empty()) return;
    json.key("tool_calls").begin_list();
    for (const ToolCall& call : delta.tool_calls) {
      const bool is_first_piece = !call.id.empty();
      json.begin_object();
      if (options().stream) json.key("index").integer(call.index);
      if (is_first_piece) json.key("id").text(call.id).key("type").text("function");
      json.key("function").begin_object();
      if (is_first_piece) json.key("name").text(call.name);
      json.key("arguments").text(call.arguments).end_object().end_object();
    }
    json.end_list();
  }

  void write_opening_event(std::string& out, int choice, const PreparedPrompt& prompt) const {
    JsonWriter json = begin_event(out, choice);
    json.key("delta").begin_object().key("role").text(options().role).key("content").text("");
    json.end_object().key("logprobs").null().key("finish_reason").null().end_object().end_list();
    write_prompt(json, prompt);
    if (choice == 0) write_media_report(json, prompt.media_report);
    end_event(out, json, prompt, {});
  }

  void write_prompt(JsonWriter& json, const PreparedPrompt& prompt) const {
    write_token_ids(json, "prompt_token_ids", prompt.prompt->tokens);
    if (options().return_prompt_text) {
      json.key("prompt_text").text(prompt.text);
    } else if (!options().stream) {
      json.key("prompt_text").null();
    }
  }

  /// Writes a choice's logprobs, finish reason and token ids.
  void write_outcome(JsonWriter& json, const ChoiceDelta& delta) const {
    json.key("logprobs");
    if (options().logprobs) {
      json.begin_object().key("content").begin_list();
      for (const Logprobs& place : delta.logprobs) {
        write_token_logprobs(json, place, tokenizer(), options().return_tokens_as_token_ids);
      }
      json.end_list().end_object();
    } else {
      json.null();
    }
    write_ending(json, delta);
    write_token_ids(json, "token_ids", delta.tokens);
  }
};

}  // namespace

std::unique_ptr<ReplyFormat> make_chat_format(ReplyOptions options, const Tokenizer& tokenizer) {
  return std::make_unique<ChatFormat>(std::move(options), tokenizer);
}

}  // namespace foveal
