#include "chat/output/parsers/reply_syntax.h"

#include "chat/output/parsers/markers.h"

namespace foveal {

std::vector<std::string_view> ReplySyntax::markers() const {
  if (!reasoning && !calls) return {};
  std::vector<std::string_view> all = {marker::kCall, marker::kCallEnd, marker::kThink,
                                       marker::kThinkEnd};
  if (answer_tags) all.insert(all.end(), {marker::kAnswer, marker::kAnswerEnd});
  if (calls == CallFormat::kLlamaJson) all.push_back(marker::kPythonTag);
  return all;
}

}  // namespace foveal
