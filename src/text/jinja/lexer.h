#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace foveal::jinja {

struct Token {
  enum class Kind {
    kText,
    kBeginOutput,  // {{
    kBeginTag,     // {%
    kEnd,          // }} or %}
    kName,
    kString,  // `text` has its escapes resolved.
    kInteger,
    kFloat,
    kSymbol,
    kEndOfSource,
  };

  Kind kind;
  std::string text;
  int line;
};

/// Splits a template as Jinja does with `trim_blocks` and `lstrip_blocks`: comments and stripped
/// white space are gone, and every line ends in a line feed. Throws TemplateError.
std::vector<Token> tokenize(std::string_view source);

}  // namespace foveal::jinja
