#include <ctime>
#include <utility>

#include "chat/output/parsers/json_syntax.h"
#include "server/api/blocks/block_writer.h"
#include "server/api/responses/responses.h"
#include "server/api/responses/tools.h"
#include "server/api/token_logprobs.h"

namespace foveal {
namespace {

/// Each block is one output item, and an item that is not a call has one part.
class ResponsesWriter : public BlockWriter {
 public:
  ResponsesWriter(ReplyOptions options, ResponseSettings settings, const Tokenizer& tokenizer)
      : options_(std::move(options)), settings_(std::move(settings)), tokenizer_(&tokenizer) {}

  std::string opening_events(const PreparedPrompt& prompt) override {
    std::string out = response_event("response.created", nullptr);
    set_prompt(prompt);  // So that the pictures are sent once less.
    out += response_event("response.in_progress", nullptr);
    return out;
  }

  std::string closing_events(const Usage& usage) override {
    return response_event(was_cut_short() ? "response.incomplete" : "response.completed", &usage);
  }

  std::string error_events(const ApiError& error) override {
    failure_ = error;
    return response_event("response.failed", nullptr);
  }

 private:
  using Kind = OutputBlock::Kind;
  using ToolKind = DeclaredTool::Kind;

  /// Any other block, and a call of a tool that was not declared, count as a function's.
  DeclaredTool tool_of(const OutputBlock& block) const {
    const auto found = options_.declared_tools.find(block.call.name);
    return found == options_.declared_tools.end() ? DeclaredTool{.name = block.call.name}
                                                  : found->second;
  }

  ToolKind kind_of_tool(const OutputBlock& block) const { return tool_of(block).kind; }

  void write_start(std::string& out) override {
    item_event(out, "response.output_item.added", "in_progress");
    if (blocks().back().kind != Kind::kCall) part_event(out, "added");
  }

  void write_piece(std::string& out, std::string_view piece,
                   std::span<const Logprobs> logprobs) override {
    // What stands in for a function is read from its whole arguments.
    if (kind_of_tool(blocks().back()) != ToolKind::kFunction) return;
    text_event(out, "delta", "delta", piece, logprobs);
  }

  void write_stop(std::string& out) override {
    const OutputBlock& block = blocks().back();
    const bool is_call = block.kind == Kind::kCall;
    if (kind_of_tool(block) == ToolKind::kFunction) {
      text_event(out, "done", is_call ? "arguments" : "text", block.text, block.logprobs);
    } else if (kind_of_tool(block) == ToolKind::kCustom) {
      const std::string input = custom_tool_input(block.text);
      for (const auto& [stage, key] : {std::pair{"delta", "delta"}, {"done", "input"}}) {
        JsonWriter json = begin_inner_event(out, "custom_tool_call_input", stage);
        end_event(out, json.key(key).text(input));
      }
    }
    if (!is_call) part_event(out, "done");
    item_event(out, "response.output_item.done", item_status(last_index()));
  }

  std::string write_whole(const Usage& usage) override {
    std::string out;
    JsonWriter json(out);
    write_response(json, &usage);
    return out;
  }

  JsonWriter begin_numbered_event(std::string& out, std::string_view type) {
    JsonWriter json = begin_event(out, type);
    json.key("sequence_number").integer(events_++);
    return json;
  }

  /// An event about what the last item holds.
  JsonWriter begin_inner_event(std::string& out, std::string_view subject, std::string_view stage) {
    JsonWriter json = begin_numbered_event(out, fmt::format("response.{}.{}", subject, stage));
    json.key("item_id").text(item_id(last_index()));
    json.key("output_index").integer(static_cast<int64_t>(last_index()));
    if (blocks().back().kind != Kind::kCall) json.key("content_index").integer(0);
    return json;
  }

  std::string response_event(std::string_view type, const Usage* usage) {
    std::string out;
    JsonWriter json = begin_numbered_event(out, type);
    write_response(json.key("response"), usage);
    end_event(out, json);
    return out;
  }

  void item_event(std::string& out, std::string_view type, std::string_view status) {
    JsonWriter json = begin_numbered_event(out, type);
    json.key("output_index").integer(static_cast<int64_t>(last_index()));
    write_item(json.key("item"), last_index(), status);
    end_event(out, json);
  }

  void part_event(std::string& out, std::string_view stage) {
    JsonWriter json = begin_inner_event(out, "content_part", stage);
    write_part(json.key("part"), blocks().back());
    end_event(out, json);
  }

  void text_event(std::string& out, std::string_view stage, std::string_view key,
                  std::string_view text, std::span<const Logprobs> logprobs) {
    constexpr std::string_view kSubjects[] = {"reasoning_text", "output_text",
                                              "function_call_arguments"};
    const OutputBlock& block = blocks().back();
    JsonWriter json = begin_inner_event(out, kSubjects[static_cast<int>(block.kind)], stage);
    json.key(key).text(text);
    if (block.kind == Kind::kText) write_logprobs(json, logprobs);
    if (block.kind == Kind::kCall && stage == "done") json.key("name").text(tool_of(block).name);
    end_event(out, json);
  }

  bool was_cut_short() const {
    using Reason = Ending::Reason;
    return ending() && ending()->reason != Reason::kStop && ending()->reason != Reason::kToolCalls;
  }

  std::string_view status() const {
    if (failure_) return "failed";
    if (!ending()) return "in_progress";
    if (settings_.background && ending()->reason == Ending::Reason::kAbort) return "cancelled";
    return was_cut_short() ? "incomplete" : "completed";
  }

  std::string_view item_status(size_t index) const {
    const OutputBlock& block = blocks()[index];
    if (block.kind == Kind::kCall && !is_json(block.text)) return "incomplete";
    return index == last_index() && (failure_ || was_cut_short()) ? "incomplete" : "completed";
  }

  std::string item_id(size_t index) const {
    constexpr std::string_view kPrefixes[] = {"rs", "msg", "fc"};
    return fmt::format("{}_{}_{}", kPrefixes[static_cast<int>(blocks()[index].kind)],
                       options_.request_id, index);
  }

  /// `usage` is null until the end.
  void write_response(JsonWriter& to, const Usage* usage) const {
    ResponseState state{.status = status()};
    JsonWriter items(state.output);
    items.begin_list();
    for (size_t i = 0; i < blocks().size(); ++i) write_item(items, i, item_status(i));
    items.end_list();

    JsonWriter json(state.object);
    json.begin_object().key("id").text("resp_" + options_.request_id);
    json.key("object").text("response").key("created_at").integer(created_);
    json.key("model").text(options_.model).key("status").text(status()).key("error");
    if (failure_) {
      json.begin_object().key("code").text(failure_->status < 500 ? "invalid_prompt"
                                                                  : "server_error");
      json.key("message").text(failure_->message).end_object();
    } else {
      json.null();
    }
    const bool ran_out = ending() && ending()->reason == Ending::Reason::kLength;
    json.key("incomplete_details").raw(ran_out ? R"({"reason":"max_output_tokens"})" : "null");
    json.key("output").raw(state.output).key("usage");
    usage ? write_usage(json, *usage) : json.null();
    if (usage && options_.metrics) write_timings(json.key("metrics"), *usage);
    write_media(json);
    json.key("store").boolean(settings_.store != nullptr);
    json.key("background").boolean(settings_.background).raw(settings_.repeated).end_object();
    to.raw(state.object);
    if (settings_.store) settings_.store(std::move(state));
  }

  void write_item(JsonWriter& json, size_t index, std::string_view status) const {
    const OutputBlock& block = blocks()[index];
    json.begin_object().key("id").text(item_id(index)).key("status").text(status);
    if (block.kind == Kind::kCall) {
      write_call(json, block);
    } else {
      json.raw(block.kind == Kind::kText ? R"("type":"message","role":"assistant")"
                                         : R"("type":"reasoning","summary":[])");
      json.key("content").begin_list();
      if (status != "in_progress") write_part(json, block);
      json.end_list();
    }
    json.end_object();
  }

  void write_call(JsonWriter& json, const OutputBlock& block) const {
    constexpr std::string_view kTypes[] = {"function_call", "custom_tool_call", "tool_search_call"};
    const DeclaredTool tool = tool_of(block);
    json.key("type").text(kTypes[static_cast<int>(tool.kind)]).key("call_id").text(block.call.id);
    if (tool.kind == ToolKind::kSearch) {
      json.key("execution").text("client").key("arguments");
      json.raw(block.text.starts_with('{') ? close_json(block.text).json : "{}");
      return;
    }
    json.key("name").text(tool.name);
    if (!tool.group.empty()) json.key("namespace").text(tool.group);
    if (tool.kind == ToolKind::kCustom) {
      json.key("input").text(custom_tool_input(block.text));
    } else {
      json.key("arguments").text(block.text);
    }
  }

  void write_part(JsonWriter& json, const OutputBlock& block) const {
    const bool is_text = block.kind == Kind::kText;
    json.begin_object().key("type").text(is_text ? "output_text" : "reasoning_text");
    json.key("text").text(block.text);
    if (is_text) write_logprobs(json.raw(R"("annotations":[])"), block.logprobs);
    json.end_object();
  }

  void write_logprobs(JsonWriter& json, std::span<const Logprobs> places) const {
    json.key("logprobs").begin_list();
    for (const Logprobs& place : places) {
      write_token_logprobs(json, place, *tokenizer_, options_.return_tokens_as_token_ids);
    }
    json.end_list();
  }

  static JsonWriter& write_usage(JsonWriter& json, const Usage& usage) {
    json.begin_object().key("input_tokens").integer(usage.prompt_tokens);
    json.key("input_tokens_details").begin_object();
    json.key("cached_tokens").integer(usage.cached_tokens).end_object();
    json.key("output_tokens").integer(usage.completion_tokens);
    json.key("output_tokens_details").begin_object();
    json.key("reasoning_tokens").integer(usage.reasoning_tokens).end_object();
    return json.key("total_tokens")
        .integer(usage.prompt_tokens + usage.completion_tokens)
        .end_object();
  }

  ReplyOptions options_;
  ResponseSettings settings_;
  const Tokenizer* tokenizer_;
  std::time_t created_ = std::time(nullptr);
  int64_t events_ = 0;
  std::optional<ApiError> failure_;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_responses_writer(ReplyOptions options, ResponseSettings settings,
                                                   const Tokenizer& tokenizer) {
  return std::make_unique<ResponsesWriter>(std::move(options), std::move(settings), tokenizer);
}

}  // namespace foveal
