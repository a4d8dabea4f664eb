#include "chat/output/parsers/call_parser.h"

namespace foveal {

std::unique_ptr<CallParser> make_call_parser(CallFormat format, const ToolSignatures& tools,
                                             bool held, AnswerWriter& out) {
  if (format == CallFormat::kPythonic) return make_pythonic_call_parser(tools, held, out);
  return format == CallFormat::kQwenXml ? make_xml_call_parser(tools, held, out)
                                        : make_json_call_parser(format, tools, held, out);
}

}  // namespace foveal
