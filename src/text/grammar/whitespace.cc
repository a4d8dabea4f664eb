#include "text/grammar/whitespace.h"

#include "base/error.h"

namespace foveal {

std::string json_whitespace(std::string_view pattern) {
  std::string result;
  bool in_class = false;
  bool in_count = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const char c = pattern[i];
    const std::string_view escape = pattern.substr(i, 2);
    if (escape == "\\s") {
      result += in_class ? R"( \n\r\t)" : R"([ \n\r\t])";
      ++i;
      continue;
    }
    if (escape == "\\n" || escape == "\\r" || escape == "\\t") {
      result += escape;
      ++i;
      continue;
    }
    const std::string_view allowed = in_count   ? "0123456789,}"
                                     : in_class ? " \n\r\t]"
                                                : " \n\r\t[()|*+?{";
    if (allowed.find(c) == std::string_view::npos) {
      throw bad_value("", "whitespace_pattern {} must match only spaces, tabs and line breaks",
                      quote(pattern));
    }
    if (c == '[' || c == ']') in_class = c == '[';
    if (c == '{' || c == '}') in_count = c == '{';
    result += c;
  }
  return result;
}

std::string whitespace_of(const GrammarSpec& spec) {
  if (spec.whitespace_pattern) return json_whitespace(*spec.whitespace_pattern);
  if (spec.disable_any_whitespace) {
    return spec.kind == GrammarSpec::Kind::kStructuralTag ? R"([ \n\r\t]?)" : "";
  }
  // Enough for any usual layout, but bounded, so that a model cannot write white space forever.
  return R"([ \t]{0,8}((\r?\n){1,2}[ \t]{0,64})?)";
}

}  // namespace foveal
