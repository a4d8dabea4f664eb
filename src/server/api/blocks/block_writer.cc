#include "server/api/blocks/block_writer.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace foveal {

std::string BlockWriter::whole(const Reply& reply) {
  set_prompt(reply.prompts.front());
  add(reply.choices.front(), nullptr);
  return write_whole(reply.usage);
}

std::string BlockWriter::events(ChoiceDelta delta, const PreparedPrompt& /*prompt*/) {
  std::string out;
  add(std::move(delta), &out);
  return out;
}

void BlockWriter::add(ChoiceDelta delta, std::string* out) {
  using Kind = OutputBlock::Kind;
  std::ranges::move(delta.logprobs, std::back_inserter(unplaced_logprobs_));
  if (!delta.reasoning.empty()) extend(Kind::kReasoning, {}, delta.reasoning, out);
  if (!delta.text.empty()) extend(Kind::kText, {}, delta.text, out);
  for (const ToolCall& call : delta.tool_calls) extend(Kind::kCall, call, call.arguments, out);
  if (!delta.ending) return;

  // The last tokens may have added no text.
  if (blocks_.empty() || blocks_.back().kind == Kind::kText) extend(Kind::kText, {}, "", out);
  ending_ = std::move(delta.ending);
  if (out) write_stop(*out);
}

void BlockWriter::extend(OutputBlock::Kind kind, const ToolCall& call, std::string_view piece,
                         std::string* out) {
  if (blocks_.empty() || blocks_.back().kind != kind || blocks_.back().call.index != call.index) {
    if (out && !blocks_.empty()) write_stop(*out);
    blocks_.push_back(
        {.kind = kind, .call = {.index = call.index, .id = call.id, .name = call.name}});
    if (out) write_start(*out);
  }
  std::vector<Logprobs> logprobs;
  if (kind == OutputBlock::Kind::kText) logprobs.swap(unplaced_logprobs_);
  if (out && !(piece.empty() && logprobs.empty())) write_piece(*out, piece, logprobs);
  blocks_.back().text += piece;
  std::ranges::move(logprobs, std::back_inserter(blocks_.back().logprobs));
}

JsonWriter BlockWriter::begin_event(std::string& out, std::string_view type) {
  out.append("event: ").append(type).append("\ndata: ");
  JsonWriter json(out);
  json.begin_object().key("type").text(type);
  return json;
}

void BlockWriter::end_event(std::string& out, JsonWriter& json) {
  json.end_object();
  out += "\n\n";
}

}  // namespace foveal
