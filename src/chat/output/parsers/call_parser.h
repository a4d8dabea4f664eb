#pragma once

#include <memory>

#include "chat/output/parsers/answer_writer.h"
#include "chat/output/parsers/tools.h"

namespace foveal {

enum class CallFormat {
  kHermes,     // <tool_call>{"name": ..., "arguments": {...}}</tool_call>
  kLlamaJson,  // {"name": ..., "parameters": {...}}
  kQwenXml,    // <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
  kPythonic,   // [NAME(KEY=VALUE), NAME()]
  kGemma,      // <|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>,KEY:1}<tool_call|>
  kGlmXml,     // <tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>
};

/// The tag that opens a call; empty for a format without one.
std::string_view call_tag_of(CallFormat format);

/// Extracts tool calls from an answer. It reads byte by byte, so streaming cannot change the
/// result. What looks like a call is withheld until its name is known: if it turns out malformed
/// before that it is plain text, and after that it is a call, however it ends. A pythonic call is
/// withheld until it is whole.
class CallParser {
 public:
  virtual ~CallParser() = default;

  virtual void push(char byte) = 0;

  /// `cut`: the output was cut off, as by `max_tokens`, so an open call is left unfinished.
  virtual void finish(bool cut) = 0;
};

/// `tools` and `out` must outlive the parser. Calls are *held* if a grammar constrains them; then
/// only its exact markup counts. Otherwise they are *free*, and a model's slips are tolerated.
std::unique_ptr<CallParser> make_call_parser(CallFormat format, const ToolSignatures& tools,
                                             bool held, AnswerWriter& out);

/// The parsers that `make_call_parser` chooses between.
std::unique_ptr<CallParser> make_json_call_parser(CallFormat format, const ToolSignatures& tools,
                                                  bool held, AnswerWriter& out);
std::unique_ptr<CallParser> make_xml_call_parser(const ToolSignatures& tools, bool held,
                                                 AnswerWriter& out);
std::unique_ptr<CallParser> make_glm_call_parser(const ToolSignatures& tools, bool held,
                                                 AnswerWriter& out);
std::unique_ptr<CallParser> make_pythonic_call_parser(const ToolSignatures& tools, bool held,
                                                      AnswerWriter& out);
std::unique_ptr<CallParser> make_gemma_call_parser(bool held, AnswerWriter& out);

}  // namespace foveal
