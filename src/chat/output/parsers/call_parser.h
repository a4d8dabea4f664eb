#pragma once

#include <memory>

#include "chat/output/parsers/answer_writer.h"
#include "chat/output/parsers/tools.h"

namespace foveal {

enum class CallFormat {
  kHermes,     // <tool_call>{"name": ..., "arguments": {...}}</tool_call>
  kLlamaJson,  // {"name": ..., "parameters": {...}}
  kQwenXml,    // <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
};

/// Picks tool calls out of an answer. It reads byte by byte, so no split of the text can change the
/// result. What looks like a call is withheld until its name is known: if it goes wrong before that
/// it is text, and after that it is a call, however it ends.
class CallParser {
 public:
  virtual ~CallParser() = default;

  virtual void push(char byte) = 0;

  /// `cut`: the model had more to say, so a call that is still open is not completed for it.
  virtual void finish(bool cut) = 0;
};

/// `tools` and `out` must outlive the parser. `held`: a grammar holds the calls, so only its exact
/// markup is markup. Otherwise a model's slips are tolerated.
std::unique_ptr<CallParser> make_call_parser(CallFormat format, const ToolSignatures& tools,
                                             bool held, AnswerWriter& out);

/// What it chooses from.
std::unique_ptr<CallParser> make_json_call_parser(CallFormat format, const ToolSignatures& tools,
                                                  bool held, AnswerWriter& out);
std::unique_ptr<CallParser> make_xml_call_parser(const ToolSignatures& tools, bool held,
                                                 AnswerWriter& out);

}  // namespace foveal
