#include "text/grammar/network/spec_network.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/grammar/network/json_builder.h"
#include "text/grammar/network/tag_network.h"
#include "text/grammar/schema.h"
#include "text/grammar/spec_text.h"
#include "text/grammar/whitespace.h"

namespace foveal {
namespace {

constexpr int32_t kShortRepeat = 16;

Network schema_network(const Json& schema, const GrammarSpec& spec) {
  const Json root = enforceable_schema(schema);
  NetworkBuilder network;
  JsonBuilder json(network, whitespace_of(spec));
  json.set_root(root);
  const Network::NodeId start = json.value(root, Network::kEnd);
  if (start == Network::kDead) throw bad_value("", "the schema allows no value; check its bounds");
  return std::move(network).finish(start);
}

/// Whether a pattern may have a flag, a lookahead or a word boundary, which xgrammar lacks.
bool is_beyond_xgrammar(std::string_view pattern) {
  for (size_t i = 0; i + 1 < pattern.size(); ++i) {
    const std::string_view rest = pattern.substr(i);
    if (rest.starts_with("\\b") || rest.starts_with("\\B")) return true;
    if (rest.starts_with("(?") && !rest.starts_with("(?:")) return true;
    if (rest[0] == '\\') ++i;
  }
  return false;
}

/// Serves the patterns that xgrammar cannot, and those such as `.{1,2000}`, which it would unroll
/// and try the vocabulary at every position of.
std::optional<Network> regex_network(const std::string& pattern) {
  if (!utf8::is_valid(pattern)) return std::nullopt;
  NetworkBuilder network;
  const bool is_needed = is_beyond_xgrammar(pattern);
  Language language;
  try {
    language = regex_language(pattern, RegexScope::kWhole, network.terms());
  } catch (const RequestError&) {
    if (is_needed) throw;
    return std::nullopt;  // Its syntax may be xgrammar's own.
  }
  const int32_t repeats = language.most == kUnbounded ? language.least : language.most;
  if (!is_needed && repeats <= kShortRepeat) return std::nullopt;
  const auto start = network.text(language, TextRule::Spelling::kBare, "", Network::kEnd);
  if (start == Network::kDead)
    throw bad_value("", "the pattern {} matches no text", quote(pattern));
  return std::move(network).finish(start);
}

}  // namespace

std::optional<Network> to_network(const GrammarSpec& spec) {
  switch (spec.kind) {
    case GrammarSpec::Kind::kJsonSchema:
      return schema_network(parse_spec(spec.text), spec);
    case GrammarSpec::Kind::kJsonObject:
      return schema_network({{"type", "object"}}, spec);
    case GrammarSpec::Kind::kRegex:
      return regex_network(spec.text);
    case GrammarSpec::Kind::kStructuralTag: {
      const Json tag = parse_structural_tag(spec.text);
      if (!tag.contains("format") ||
          tag.value("type", Json("structural_tag")) != "structural_tag") {
        return std::nullopt;
      }
      return tag_network(tag["format"], whitespace_of(spec));
    }
    default:
      return std::nullopt;
  }
}

}  // namespace foveal
