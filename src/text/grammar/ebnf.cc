#include "text/grammar/ebnf.h"

#include <xgrammar/grammar.h>

#include <nlohmann/json.hpp>
#include <string_view>
#include <variant>

#include "base/error.h"
#include "text/grammar/schema.h"
#include "text/grammar/spec_text.h"

namespace foveal {
namespace {

constexpr int kMostTagWhitespace = 32;

std::string choice_ebnf(const std::vector<std::string>& choices) {
  if (choices.empty()) throw bad_value("", "must hold at least one choice");
  std::string options;
  for (const std::string& choice : choices) {
    options += options.empty() ? "\"" : " | \"";
    for (const char c : choice) {
      const bool plain = static_cast<unsigned char>(c) >= 0x20 && c != '"' && c != '\\';
      options += plain ? std::string(1, c) : fmt::format("\\u{:04x}", static_cast<int>(c));
    }
    options += '"';
  }
  return "root ::= " + options;
}

[[noreturn]] void refuse_in_tag(std::string_view keyword) {
  throw bad_value(
      "",
      "has a schema with {}, which cannot be enforced in a structural tag that also has "
      "a regex, a grammar, tokens or nested free text; leave out one or the other",
      keyword);
}

/// Refuses the keywords that xgrammar enforces wrongly: it allows no escapes in a string with
/// limits, for one.
void require_plain_schema(const Json& schema) {
  if (!schema.is_structured()) return;
  for (const char* keyword : {"minLength", "maxLength", "pattern", "format", "multipleOf"}) {
    if (schema.contains(keyword) && !schema[keyword].is_structured()) refuse_in_tag(keyword);
  }
  if (schema.contains("type") && schema["type"] == "object") {
    for (const char* keyword : {"patternProperties", "propertyNames"}) {
      if (schema.contains(keyword)) refuse_in_tag(keyword);
    }
  }
  if (schema.contains("enum") && schema["enum"].is_array()) {
    for (const char* keyword : {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
      if (schema.contains(keyword)) refuse_in_tag(keyword);
    }
    return;
  }
  for (const Json& part : schema) require_plain_schema(part);
}

void rewrite_schemas(Json& format, const GrammarSpec& spec) {
  if (!format.is_structured()) return;
  if (!format.is_object() || !format.contains("json_schema")) {
    for (Json& part : format) rewrite_schemas(part, spec);
    return;
  }
  if (spec.whitespace_pattern || format.contains("whitespace_pattern")) {
    refuse_in_tag("whitespace_pattern");
  }
  format["json_schema"] = enforceable_schema(format["json_schema"]);
  require_plain_schema(format["json_schema"]);
  if (format["max_whitespace_cnt"].is_null()) format["max_whitespace_cnt"] = kMostTagWhitespace;
  if (spec.disable_any_whitespace) format["max_whitespace_cnt"] = 1;
}

std::string tag_ebnf(const GrammarSpec& spec, const xgrammar::TokenizerInfo& vocabulary) {
  Json tag = parse_structural_tag(spec.text);
  rewrite_schemas(tag, spec);
  const auto result = xgrammar::Grammar::FromStructuralTag(tag.dump(), vocabulary);
  if (const auto* grammar = std::get_if<xgrammar::Grammar>(&result)) return grammar->ToString();
  throw std::visit([](const auto& error) { return std::runtime_error(error.what()); },
                   std::get<xgrammar::StructuralTagError>(result));
}

}  // namespace

bool is_lark(const GrammarSpec& spec) {
  return spec.kind == GrammarSpec::Kind::kEbnf && spec.text.find("::=") == std::string::npos;
}

std::string to_ebnf(const GrammarSpec& spec, const xgrammar::TokenizerInfo& vocabulary) {
  switch (spec.kind) {
    case GrammarSpec::Kind::kRegex:
      return xgrammar::Grammar::FromRegex(spec.text).ToString();
    case GrammarSpec::Kind::kChoice:
      return choice_ebnf(spec.choices);
    case GrammarSpec::Kind::kEbnf:
      return (is_lark(spec) ? xgrammar::Grammar::FromLark(spec.text, vocabulary)
                            : xgrammar::Grammar::FromEBNF(spec.text))
          .ToString();
    case GrammarSpec::Kind::kStructuralTag:
      return tag_ebnf(spec, vocabulary);
    default:
      throw InternalError("a JSON schema has no EBNF");
  }
}

}  // namespace foveal
