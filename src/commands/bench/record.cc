#include "commands/bench/record.h"

#include <simdjson.h>

#include "commands/bench/target.h"

namespace foveal::load {
namespace {

using Element = simdjson::dom::element;

bool has_value(simdjson::simdjson_result<Element> found) {
  std::string_view text;
  simdjson::dom::array list;
  if (!found.get(text)) return !text.empty();
  if (!found.get(list)) return list.size() > 0;
  return !found.error() && !found.is_null();
}

/// Whether a chat chunk counts as output. One with empty content does, unless it names the role.
bool has_output(Element delta) {
  for (const char* key :
       {"content", "reasoning", "reasoning_content", "tool_calls", "function_call"}) {
    if (has_value(delta[key])) return true;
  }
  return delta["content"].is_string() && !has_value(delta["role"]);
}

void read_count(simdjson::simdjson_result<Element> found, int& count) {
  if (uint64_t value = 0; !found.get(value) && value <= INT32_MAX) count = static_cast<int>(value);
}

}  // namespace

void RecordReader::take(std::string_view bytes, double now) {
  events_.feed(bytes, [&](std::string_view data) { read_event(data, now); });
}

void RecordReader::read_event(std::string_view data, double now) {
  if (data == "[DONE]") finished_ = true;
  if (data == "[DONE]" || data.empty()) return;
  thread_local simdjson::dom::parser parser;
  Element chunk;
  if (parser.parse(data.data(), data.size()).get(chunk)) {
    throw Error("the server sent an event that is not JSON: {}", quote(data));
  }
  if (has_value(chunk["error"])) {
    record_->error = fmt::format("the stream reported {}", quote(data, 400));
    return;
  }
  if (Element usage; !chunk["usage"].get(usage)) {
    read_count(usage["prompt_tokens"], record_->prompt_tokens);
    read_count(usage["completion_tokens"], record_->output_tokens);
  }
  Element choice;
  if (chunk["choices"].at(0).get(choice)) return;
  finished_ = finished_ || has_value(choice["finish_reason"]);
  Element holder = choice;
  if (is_chat_ && (choice["delta"].get(holder) || !has_output(holder))) return;
  record_->arrivals.push_back(now);
  if (std::string_view text; !holder[is_chat_ ? "content" : "text"].get(text)) {
    record_->text += text;
  }
}

void RecordReader::end(const net::Transfers::Outcome& outcome, double now) {
  record_->status = outcome.response.status;
  std::string& error = record_->error;
  if (error.empty()) error = outcome.failure;
  if (error.empty() && !outcome.response.ok()) error = describe_refusal(outcome.response);
  try {
    if (error.empty()) take("\n\n", now);
  } catch (const Error& fault) {
    error = fault.what();
  }
  if (error.empty() && record_->arrivals.empty()) error = "the reply held no streamed output";
  if (error.empty() && !finished_) error = "the stream ended before the reply did";
}

}  // namespace foveal::load
