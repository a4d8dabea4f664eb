#include "chat/output/parsers/reply_syntax.h"

namespace foveal {

std::vector<std::string_view> ReplySyntax::markers() const {
  if (!reasoning && !calls) return {};
  std::vector<std::string_view> all = {marker::kCall, marker::kCallEnd, thinking.opener,
                                       thinking.closer};
  if (calls == CallFormat::kGemma) {
    all.insert(all.end(), {marker::kGemmaCall, marker::kGemmaCallEnd, marker::kGemmaQuote});
  }
  if (answer_tags) all.insert(all.end(), {marker::kAnswer, marker::kAnswerEnd});
  if (calls == CallFormat::kLlamaJson) all.push_back(marker::kPythonTag);
  if (calls == CallFormat::kGlmXml) {
    all.insert(all.end(),
               {marker::kArgKey, marker::kArgKeyEnd, marker::kArgValue, marker::kArgValueEnd});
  }
  return all;
}

}  // namespace foveal
