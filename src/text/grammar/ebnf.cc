#include "text/grammar/ebnf.h"

#include <xgrammar/grammar.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>
#include <variant>

#include "base/error.h"
#include "base/limits.h"
#include "text/grammar/budget.h"
#include "text/grammar/closing_tag.h"
#include "text/grammar/schema.h"

namespace foveal {
namespace {

using Kind = GrammarSpec::Kind;

constexpr size_t kMostJsonBytes = 1 << 20;
constexpr size_t kMostTextBytes = 256 << 10;
constexpr size_t kMostWhitespacePatternBytes = 100;
constexpr size_t kMostMembersOrGroups = 20000;

constexpr std::string_view kSizeAdvice = "simplify it, or raise FOVEAL_MAX_GRAMMAR_SIZE";

bool is_json(Kind kind) { return kind == Kind::kJsonSchema || kind == Kind::kStructuralTag; }

void check_json_size(std::string_view text) {
  const size_t deepest = request_limits().json_depth;
  const size_t most_members = grammar_limit(kMostMembersOrGroups);
  int depth = 0;
  size_t members = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    members += c == ':';
    if (std::cmp_greater(depth, deepest)) {
      throw bad_value(
          "", "is nested more than {} levels deep; flatten it, or raise FOVEAL_MAX_JSON_DEPTH",
          deepest);
    }
    if (members > most_members) {
      throw bad_value("", "has more than {} members; {}", most_members, kSizeAdvice);
    }
  }
}

Json parse_spec(const std::string& text) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw bad_value("", "is not JSON: {}", quote(message.substr(message.find("] ") + 2), 200));
  }
}

std::string replace_each(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

/// xgrammar lets control characters into strings of limited length, which JSON forbids.
std::string print_json_grammar(const xgrammar::Grammar& grammar) {
  return replace_each(grammar.ToString(), R"([^\"\\\r\n])", R"([^\0-\x1f\"\\])");
}

/// The pattern, with `\s` narrowed to the white space that JSON allows.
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

std::string schema_ebnf(const Json& schema, const GrammarSpec& spec) {
  const bool compact = spec.disable_any_whitespace && !spec.whitespace_pattern;
  std::optional<std::pair<std::string, std::string>> separators;
  if (compact) separators = {",", ":"};
  std::string ebnf = print_json_grammar(xgrammar::Grammar::FromJSONSchema(
      enforceable_schema(schema).dump(), /*any_whitespace=*/!compact, std::nullopt, separators));
  if (!spec.whitespace_pattern) return ebnf;
  const std::string space =
      xgrammar::Grammar::FromRegex(json_whitespace(*spec.whitespace_pattern)).ToString();
  return replace_each(ebnf, R"([ \n\r\t]*)", "given_space") +
         replace_each(space, "root", "given_space");
}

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

bool limits_a_string(const Json& schema) {
  if (!schema.is_structured()) return false;
  for (const char* keyword : {"minLength", "maxLength", "pattern"}) {
    if (schema.contains(keyword)) return true;
  }
  return std::any_of(schema.begin(), schema.end(), limits_a_string);
}

/// Returns whether the grammar needs the marks of ClosingTag.
bool rewrite_schemas(Json& format, const GrammarSpec& spec) {
  if (!format.is_structured()) return false;
  if (format.is_object() && format.contains("json_schema")) {
    format["json_schema"] = enforceable_schema(format["json_schema"]);
    if (spec.disable_any_whitespace) format["max_whitespace_cnt"] = 1;
    return format.value("style", Json()) == "qwen_xml" && limits_a_string(format["json_schema"]);
  }
  bool needs_marks = false;
  for (Json& part : format) needs_marks |= rewrite_schemas(part, spec);
  return needs_marks;
}

/// The older form lists `structures` and `triggers`.
Json modern_tag(const Json& tag) {
  Json tags = Json::array();
  for (const Json& structure : tag.at("structures")) {
    const Json content = {{"type", "json_schema"}, {"json_schema", structure.at("schema")}};
    tags.push_back(
        {{"begin", structure.at("begin")}, {"content", content}, {"end", structure.at("end")}});
  }
  return {
      {"type", "structural_tag"},
      {"format", {{"type", "triggered_tags"}, {"triggers", tag.at("triggers")}, {"tags", tags}}}};
}

std::string tag_ebnf(const GrammarSpec& spec, const xgrammar::TokenizerInfo& vocabulary) {
  if (spec.whitespace_pattern) {
    throw bad_value("", "whitespace_pattern does not apply to a structural tag; leave it out");
  }
  Json tag = parse_spec(spec.text);
  if (tag.contains("structures")) tag = modern_tag(tag);
  const bool needs_marks = rewrite_schemas(tag, spec);
  const auto result = xgrammar::Grammar::FromStructuralTag(tag.dump(), vocabulary);
  if (const auto* grammar = std::get_if<xgrammar::Grammar>(&result)) {
    const std::string ebnf = print_json_grammar(*grammar);
    return needs_marks ? ClosingTag::with_marks(ebnf) : ebnf;
  }
  throw std::visit([](const auto& error) { return std::runtime_error(error.what()); },
                   std::get<xgrammar::StructuralTagError>(result));
}

}  // namespace

void check_size(const GrammarSpec& spec) {
  size_t bytes = spec.text.size();
  for (const std::string& choice : spec.choices) bytes += choice.size() + 1;
  const size_t most = grammar_limit(is_json(spec.kind) ? kMostJsonBytes : kMostTextBytes);
  if (bytes > most) {
    throw bad_value("", "has {} bytes, over the limit of {}; {}", bytes, most, kSizeAdvice);
  }
  if (spec.whitespace_pattern && spec.whitespace_pattern->size() > kMostWhitespacePatternBytes) {
    throw bad_value("", "whitespace_pattern is over the limit of {} bytes",
                    kMostWhitespacePatternBytes);
  }
  const auto has_nul = [](const std::string& text) { return text.find('\0') != std::string::npos; };
  if (has_nul(spec.text) || std::ranges::any_of(spec.choices, has_nul)) {
    throw bad_value("", "must not hold a NUL character");
  }
  const auto opens_group = [&](char c) { return c == '(' || (c == '[' && !is_json(spec.kind)); };
  const size_t most_groups = grammar_limit(kMostMembersOrGroups);
  if (std::cmp_greater(std::ranges::count_if(spec.text, opens_group), most_groups)) {
    throw bad_value("", "has more than {} brackets; {}", most_groups, kSizeAdvice);
  }
  if (is_json(spec.kind)) check_json_size(spec.text);
}

bool is_lark(const GrammarSpec& spec) {
  return spec.kind == Kind::kEbnf && spec.text.find("::=") == std::string::npos;
}

std::string to_ebnf(const GrammarSpec& spec, const xgrammar::TokenizerInfo& vocabulary) {
  switch (spec.kind) {
    case Kind::kJsonSchema:
      return schema_ebnf(parse_spec(spec.text), spec);
    case Kind::kJsonObject:
      return schema_ebnf({{"type", "object"}}, spec);
    case Kind::kRegex:
      return xgrammar::Grammar::FromRegex(spec.text).ToString();
    case Kind::kChoice:
      return choice_ebnf(spec.choices);
    case Kind::kEbnf:
      return (is_lark(spec) ? xgrammar::Grammar::FromLark(spec.text, vocabulary)
                            : xgrammar::Grammar::FromEBNF(spec.text))
          .ToString();
    case Kind::kStructuralTag:
      return tag_ebnf(spec, vocabulary);
  }
  throw InternalError("unknown kind of grammar");
}

}  // namespace foveal
