#include "chat/output/parsers/call_parser.h"

#include "chat/output/parsers/markers.h"

namespace foveal {

std::string_view call_tag_of(CallFormat format) {
  if (format == CallFormat::kGemma) return marker::kGemmaCall;
  if (format == CallFormat::kGlmXml) return marker::kCall;
  return format == CallFormat::kHermes || format == CallFormat::kQwenXml ? marker::kCall : "";
}

std::unique_ptr<CallParser> make_call_parser(CallFormat format, const ToolSignatures& tools,
                                             bool held, AnswerWriter& out) {
  if (format == CallFormat::kGemma) return make_gemma_call_parser(held, out);
  if (format == CallFormat::kGlmXml) return make_glm_call_parser(tools, held, out);
  if (format == CallFormat::kPythonic) return make_pythonic_call_parser(tools, held, out);
  return format == CallFormat::kQwenXml ? make_xml_call_parser(tools, held, out)
                                        : make_json_call_parser(format, tools, held, out);
}

}  // namespace foveal
