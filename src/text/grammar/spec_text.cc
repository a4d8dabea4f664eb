#include "text/grammar/spec_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "text/grammar/budget.h"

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

Json parse_spec(const std::string& text) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw bad_value("", "is not JSON: {}", quote(message.substr(message.find("] ") + 2), 200));
  }
}

Json parse_structural_tag(const std::string& text) {
  Json tag = parse_spec(text);
  if (tag.contains("structures")) return modern_tag(tag);
  return tag;
}

}  // namespace foveal
