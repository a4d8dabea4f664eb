#include "text/grammar/network/json_builder.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/grammar/budget.h"
#include "text/grammar/network/scalars.h"
#include "text/grammar/schema.h"

namespace foveal {
namespace {

constexpr int kDeepestNameSchema = 16;

constexpr std::string_view kGemmaQuote = R"(<|"|>)";
constexpr std::string_view kNotInBareNames = " \t\r\n:,{}[]<\"";

/// The order of Jinja's `dictsort`, in which Gemma's template shows it a tool's parameters.
bool sorts_before(const std::string& name, const std::string& other) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::lexicographical_compare(name, other, {}, lower, lower);
}

/// How far items must be counted to tell whether they are within the bounds.
int32_t count_that_matters(int32_t least, int32_t most) {
  return most == kUnbounded ? least : most;
}

/// The most items that may come before `more` others.
int32_t most_before(int32_t more, int32_t most) { return most == kUnbounded ? most : most - more; }

}  // namespace

JsonBuilder::JsonBuilder(NetworkBuilder& network, const std::string& whitespace, Dialect dialect)
    : network_(network), dialect_(dialect) {
  if (dialect == Dialect::kGemma) network.note_markup(kGemmaQuote);
  Terms& terms = network.terms();
  const Term space = term_of(regex_language(whitespace, RegexScope::kWhole, terms), terms);
  space_is_optional_ = terms.matches_empty(space);
  const Term some = terms.both({space, terms.complement(Terms::kEmpty)});
  space_rule_ = network.ascii(network.automaton(some), Network::kReturn);
}

void JsonBuilder::set_root(const Json& root) {
  root_ = &root;
  referred_rules_.clear();
}

const Json& JsonBuilder::target_of(const Json& reference) const {
  return root_->at(Json::json_pointer(reference.get<std::string>().substr(1)));
}

Network::NodeId JsonBuilder::space(NodeId next) {
  return network_.fork(space_is_optional_ ? next : Network::kDead,
                       network_.call(space_rule_, next));
}

Network::NodeId JsonBuilder::comma(NodeId next) { return network_.literal(",", space(next)); }

Network::NodeId JsonBuilder::string(const Language& language, NodeId next) {
  if (dialect_ == Dialect::kGemma) {
    Terms& terms = network_.terms();
    const std::string quote(kGemmaQuote);
    const Language writable = intersection(language, {terms.without({&quote, 1})}, terms);
    const NodeId closer = network_.literal(kGemmaQuote, next);
    return network_.literal(kGemmaQuote,
                            network_.text(writable, TextRule::Spelling::kBare, "<", closer));
  }
  const NodeId closer = network_.literal("\"", next);
  return network_.literal("\"", network_.text(language, TextRule::Spelling::kJson, "\"", closer));
}

/// `next` starts with a colon or white space.
Network::NodeId JsonBuilder::free_name(const Language& names, NodeId next) {
  if (dialect_ == Dialect::kJson) return string(names, next);
  Terms& terms = network_.terms();
  std::vector<std::string> banned;
  for (const char byte : kNotInBareNames) banned.emplace_back(1, byte);
  const Language bare = intersection(names, {terms.without(banned), 1}, terms);
  return network_.fork(network_.text(bare, TextRule::Spelling::kBare, ": \t\r\n", next),
                       string(names, next));
}

std::string JsonBuilder::spelling_of(const Json& value) const {
  if (dialect_ == Dialect::kJson) return value.dump();
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (text.find(kGemmaQuote) != std::string::npos) {
      throw bad_value("",
                      "the schema has {}, which would be read as the markup of a call; change it",
                      quote(text));
    }
    return fmt::format("{0}{1}{0}", kGemmaQuote, text);
  }
  if (!value.is_structured()) return value.dump();
  std::string members;
  for (const auto& member : value.items()) {
    if (!members.empty()) members += ',';
    if (value.is_object()) members.append(spelling_of_name(member.key())).push_back(':');
    members += spelling_of(member.value());
  }
  return value.is_object() ? fmt::format("{{{}}}", members) : fmt::format("[{}]", members);
}

std::string JsonBuilder::spelling_of_name(const std::string& name) const {
  const bool is_bare = dialect_ == Dialect::kGemma && !name.empty() &&
                       name.find_first_of(kNotInBareNames) == std::string::npos;
  return is_bare ? name : spelling_of(name);
}

Network::NodeId JsonBuilder::value(const Json& schema, NodeId next) {
  if (schema == false || next == Network::kDead) return Network::kDead;
  if (schema.contains("$ref")) return network_.call(referred_rule(schema["$ref"]), next);
  if (schema.contains("anyOf")) {
    NodeId start = Network::kDead;
    for (const Json& option : schema["anyOf"]) start = network_.fork(start, value(option, next));
    return start;
  }
  if (schema.contains("enum")) {
    std::vector<NetworkBuilder::Option> options;
    for (const Json* one : listed_values(schema, network_))
      options.push_back({spelling_of(*one), next});
    return network_.literals(std::move(options));
  }
  return schema.contains("type") ? typed(schema, next) : network_.call(any_rule(), next);
}

Network::NodeId JsonBuilder::typed(const Json& schema, NodeId next) {
  const auto& type = schema["type"].get_ref<const std::string&>();
  if (type == "null") return network_.literal("null", next);
  if (type == "boolean") return network_.literals({{"true", next}, {"false", next}});
  if (type == "string") return string(string_language(schema, network_.terms()), next);
  if (type == "array") return network_.call(array_rule(schema), next);
  if (type == "object") return network_.call(object_rule(schema), next);
  return network_.call(number_rule(number_limits(schema)), next);
}

Network::NodeId JsonBuilder::any_rule() {
  if (any_rule_ != Network::kDead) return any_rule_;
  any_rule_ = network_.placeholder();
  NodeId start = Network::kDead;
  for (const char* type : {"null", "boolean", "number", "string", "array", "object"}) {
    const Json schema = {{"type", type}, {"additionalProperties", true}};
    start = network_.fork(start, typed(schema, Network::kReturn));
  }
  network_.define(any_rule_, start);
  return any_rule_;
}

Network::NodeId JsonBuilder::referred_rule(const Json& reference) {
  const auto [rule, is_new] = referred_rules_.try_emplace(reference.get<std::string>());
  if (is_new) {
    const NodeId entry = rule->second = network_.placeholder();
    const NodeId start = value(target_of(reference), Network::kReturn);
    network_.define(entry, start);
    if (start == Network::kDead) rule->second = start;
  }
  return rule->second;
}

Network::NodeId JsonBuilder::number_rule(const NumberLimits& limits) {
  const auto [rule, is_new] = number_rules_.try_emplace(limits);
  if (!is_new) return rule->second;
  if (limits != NumberLimits()) {
    return rule->second = network_.ascii(number_automaton(limits), Network::kReturn);
  }
  const Language any = regex_language(R"(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?)",
                                      RegexScope::kWhole, network_.terms());
  return rule->second = network_.ascii(network_.automaton(any.term), Network::kReturn);
}

Network::NodeId JsonBuilder::array_rule(const Json& schema) {
  const int32_t least = count_keyword(schema, "minItems", 0);
  const int32_t most = count_keyword(schema, "maxItems", kUnbounded);
  if (least > most) return Network::kDead;
  const NodeId closer = network_.literal("]", Network::kReturn);
  const NodeId end = network_.counted(least, kUnbounded, closer);
  const auto item = [&](const Json& item_schema, NodeId next) {
    return network_.count(count_that_matters(least, most), value(item_schema, space(next)));
  };
  const auto if_room = [&](NodeId next) { return network_.counted(0, most_before(1, most), next); };

  const NodeId after_item = network_.placeholder();
  NodeId items =
      item(keyword_of(schema, schema.contains("items") ? "items" : "unevaluatedItems"), after_item);
  network_.define(after_item, network_.fork(end, if_room(comma(items))));
  const Json& prefix = keyword_of(schema, "prefixItems");
  for (size_t i = prefix.size(); i-- > 0;) {
    const NodeId may_end = std::cmp_greater_equal(i + 1, least) ? closer : Network::kDead;
    items = item(prefix[i], network_.fork(may_end, if_room(comma(items))));
  }
  return network_.literal(
      "[", space(network_.fork(least == 0 ? closer : Network::kDead, if_room(items))));
}

Network::NodeId JsonBuilder::object_rule(const Json& schema) {
  const auto colon = [&](NodeId next) { return space(network_.literal(":", space(next))); };
  const MemberSyntax syntax{
      .name = [&](const std::string& name,
                  NodeId next) { return network_.literal(spelling_of_name(name), colon(next)); },
      .free_name = [&](const Language& names,
                       NodeId next) { return free_name(names, colon(next)); },
      .value = [&](const Json& own, NodeId next) { return value(own, space(next)); },
      .separator = [&](NodeId next) { return comma(next); }};
  const NodeId closer = network_.literal("}", Network::kReturn);
  const auto [some, may_be_empty] = members(schema, syntax, closer);
  return network_.literal("{", space(network_.fork(some, may_be_empty ? closer : Network::kDead)));
}

JsonBuilder::Members JsonBuilder::members(const Json& schema, const MemberSyntax& syntax,
                                          NodeId next) {
  const Json& properties = keyword_of(schema, "properties");
  std::set<std::string_view> required;
  for (const Json& name : keyword_of(schema, "required")) {
    required.insert(name.get_ref<const std::string&>());
  }
  const int32_t least = count_keyword(schema, "minProperties", 0);
  const int32_t most = count_keyword(schema, "maxProperties", kUnbounded);
  if (least > most || std::ssize(required) > most) return {Network::kDead, false};

  // Going backwards, `pick` writes one of the members from here on, and all after it. A choice is
  // open only if the bounds can still be met.
  int32_t required_left = 0;
  const NodeId end = network_.counted(least, kUnbounded, next);
  const auto end_or = [&](NodeId pick) {
    return network_.fork(required_left == 0 ? end : Network::kDead,
                         network_.counted(0, most_before(1, most), syntax.separator(pick)));
  };
  const auto one_more = [&](NodeId member) {
    return network_.counted(0, most_before(1 + required_left, most),
                            network_.count(count_that_matters(least, most), member));
  };
  const NodeId after_other = network_.placeholder();
  NodeId pick = one_more(other_members(schema, syntax, after_other));
  network_.define(after_other, end_or(pick));

  const Dfa* allowed_names = nullptr;
  if (!properties.empty() && schema.contains("propertyNames")) {
    const Language names = name_language(schema["propertyNames"], 0);
    allowed_names = &network_.automaton(term_of(names, network_.terms()));
  }
  int64_t available = pick == Network::kDead ? 0 : kUnbounded;
  const auto lacking = [&] {
    return static_cast<int32_t>(std::max<int64_t>(least - available, 0));
  };
  std::vector<Json::const_iterator> ordered;
  for (auto each = properties.begin(); each != properties.end(); ++each) ordered.push_back(each);
  if (dialect_ == Dialect::kGemma) {
    std::ranges::stable_sort(ordered, sorts_before, [](const auto& each) { return each.key(); });
  }
  std::ranges::reverse(ordered);
  for (const Json::const_iterator& property : ordered) {
    const std::string& name = property.key();
    const bool is_allowed = !allowed_names || allowed_names->matches(name);
    const NodeId own = is_allowed
                           ? one_more(syntax.name(name, syntax.value(*property, end_or(pick))))
                           : Network::kDead;
    if (required.contains(name)) {
      pick = own;
      ++required_left;
    } else {
      pick = network_.fork(own, network_.counted(lacking(), kUnbounded, pick));
    }
    available += own != Network::kDead;
  }
  return {lacking() > 0 ? Network::kDead : pick, required.empty() && least == 0};
}

/// One member that `properties` does not name.
Network::NodeId JsonBuilder::other_members(const Json& schema, const MemberSyntax& syntax,
                                           NodeId next) {
  const Json no = false;
  const Json& additional =
      schema.contains("additionalProperties") ? schema["additionalProperties"] : no;
  const Json& patterns = keyword_of(schema, "patternProperties");
  if (additional == false && patterns.empty()) return Network::kDead;

  Terms& terms = network_.terms();
  Language names =
      schema.contains("propertyNames") ? name_language(schema["propertyNames"], 0) : Language();
  std::vector<Term> taken;
  for (const auto& property : keyword_of(schema, "properties").items()) {
    taken.push_back(terms.literal(property.key()));
  }
  names.term = terms.both({names.term, terms.complement(terms.either(taken))});

  // A name that matches two patterns is left out, since its value would have to fit both schemas.
  std::vector<Language> matching;
  for (const auto& entry : patterns.items()) {
    matching.push_back(regex_language(entry.key(), RegexScope::kAnywhere, terms));
  }
  const auto matching_only = [&](const Language* own) {
    std::vector<Term> others;
    for (const Language& other : matching) {
      if (&other != own) others.push_back(term_of(other, terms));
    }
    const Language rest = intersection(names, {terms.complement(terms.either(others))}, terms);
    return own ? intersection(rest, *own, terms) : rest;
  };
  NodeId start = syntax.free_name(matching_only(nullptr), syntax.value(additional, next));
  const Language* own = matching.data();
  for (const Json& own_schema : patterns) {
    start = network_.fork(start,
                          syntax.free_name(matching_only(own++), syntax.value(own_schema, next)));
  }
  return start;
}

/// The strings that a schema for names allows.
Language JsonBuilder::name_language(const Json& schema, int depth) {
  if (depth > kDeepestNameSchema) throw bad_value("", "has propertyNames nested too deep");
  GrammarBudget::checkpoint(0);
  Terms& terms = network_.terms();
  if (schema.contains("$ref")) return name_language(target_of(schema["$ref"]), depth + 1);
  std::vector<Term> options;
  if (schema.contains("anyOf")) {
    for (const Json& option : schema["anyOf"]) {
      options.push_back(term_of(name_language(option, depth + 1), terms));
    }
  } else if (schema.contains("enum")) {
    for (const Json* name : listed_values(schema, network_)) {
      if (name->is_string()) options.push_back(terms.literal(name->get_ref<const std::string&>()));
    }
  } else if (schema != false) {
    return string_language(schema, terms);
  }
  return {terms.either(options)};
}

}  // namespace foveal
