#include "text/grammar/network/xml_arguments.h"

#include <nlohmann/json.hpp>
#include <set>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "text/grammar/budget.h"
#include "text/grammar/network/scalars.h"

namespace foveal {
namespace {

class XmlArgumentBuilder {
 public:
  using NodeId = Network::NodeId;

  XmlArgumentBuilder(const XmlStyle& style, std::vector<std::string> followers, JsonBuilder& json,
                     NetworkBuilder& network)
      : style_(style), json_(json), network_(network), terms_(network.terms()) {
    followers.emplace_back(style.opener);
    std::vector<Term> early_ends;
    for (std::string& follower : followers) {
      follower.insert(0, style.closer);
      if (!style.closer.starts_with('\n')) continue;
      // The line break that opens a value could pass for that of its closing tag.
      early_ends.push_back(terms_.concat(terms_.literal(follower.substr(1)), Terms::kAnything));
    }
    writable_ =
        terms_.both({terms_.without(followers), terms_.complement(terms_.either(early_ends))});
  }

  NodeId arguments(const Json& schema, NodeId next) {
    const JsonBuilder::MemberSyntax syntax{
        .name = [&](const std::string& own, NodeId rest) { return name(own, rest); },
        .free_name = [&](const Language& names, NodeId rest) { return free_name(names, rest); },
        .value = [&](const Json& own, NodeId rest) { return value(own, rest); },
        .separator = [](NodeId rest) { return rest; }};
    const Json any_object = {{"additionalProperties", Json::object()}};
    NodeId start = Network::kDead;
    const auto add_object = [&](const Json& object) {
      const auto [some, may_be_empty] = json_.members(object, syntax, Network::kReturn);
      start = network_.fork(start, network_.call(some, next));
      if (may_be_empty) start = network_.fork(start, next);
    };
    for (const Json* option : options_of(schema)) {
      if (option->contains("enum")) {
        for (const Json& listed : (*option)["enum"]) {
          if (listed.is_object()) add_object(schema_of_only(listed));
        }
      } else if (!option->contains("type")) {
        add_object(any_object);
      } else if ((*option)["type"] == "object") {
        add_object(*option);
      }
    }
    return start;
  }

 private:
  static Json schema_of_only(const Json& object) {
    Json schema = {{"properties", Json::object()}, {"required", Json::array()}};
    for (const auto& member : object.items()) {
      schema["properties"][member.key()]["enum"] = Json::array({member.value()});
      schema["required"].push_back(member.key());
    }
    return schema;
  }

  /// The schemas that `schema` chooses among, none of which is a reference or a choice itself.
  std::vector<const Json*> options_of(const Json& schema) const {
    std::vector<const Json*> options;
    std::set<const Json*> seen;
    for (std::vector<const Json*> pending = {&schema}; !pending.empty();) {
      const Json& one = *pending.back();
      pending.pop_back();
      GrammarBudget::checkpoint(0);
      if (one == false || !seen.insert(&one).second) continue;
      if (one.contains("$ref")) {
        pending.push_back(&json_.target_of(one["$ref"]));
      } else if (one.contains("anyOf")) {
        for (const Json& option : one["anyOf"]) pending.push_back(&option);
      } else {
        options.push_back(&one);
      }
    }
    return options;
  }

  NodeId name(const std::string& name, NodeId next) {
    if (name.find(style_.name_end) != std::string::npos) refuse_unwritable(name);
    return network_.literal(style_.opener, network_.literal(name, after_name(next)));
  }

  NodeId after_name(NodeId next) {
    return network_.literal(style_.name_end, network_.literal(style_.value_start, next));
  }

  NodeId free_name(Language names, NodeId next) {
    const Term plain = terms_.one_of(all_but({{'\n', '\n'}, {'\r', '\r'}, {'<', '<'}, {'>', '>'}}));
    names = intersection(names, {terms_.repeat(plain, 0, kUnbounded), 1}, terms_);
    const std::string exit(1, style_.name_end.front());
    return network_.literal(
        style_.opener, network_.text(names, TextRule::Spelling::kBare, exit, after_name(next)));
  }

  NodeId value(const Json& schema, NodeId next) {
    const NodeId closer = network_.literal(style_.closer, next);
    const std::string exit(1, style_.closer.front());
    NodeId start = Network::kDead;
    std::vector<NetworkBuilder::Option> listed;
    for (const Json* option : options_of(schema)) {
      if (option->contains("enum")) {
        for (const Json* one : listed_values(*option, network_)) {
          listed.push_back({spelling_of(*one), closer});
        }
      } else if (!option->contains("type") || (*option)["type"] == "string") {
        const Language strings =
            intersection(string_language(*option, terms_), {writable_}, terms_);
        start =
            network_.fork(start, network_.text(strings, TextRule::Spelling::kBare, exit, closer));
      } else {
        start = network_.fork(start, json_.value(*option, closer));
      }
    }
    return network_.fork(start, network_.literals(std::move(listed)));
  }

  std::string spelling_of(const Json& value) {
    if (!value.is_string()) return value.dump();
    const auto& text = value.get_ref<const std::string&>();
    if (!network_.automaton(writable_).matches(text)) refuse_unwritable(text);
    return text;
  }

  [[noreturn]] static void refuse_unwritable(const std::string& text) {
    throw bad_value("", "the schema has {}, which would be read as the markup of a call; change it",
                    quote(text));
  }

  XmlStyle style_;
  JsonBuilder& json_;
  NetworkBuilder& network_;
  Terms& terms_;
  Term writable_ = Terms::kAnything;  // The strings that do not hold their own end.
};

}  // namespace

Network::NodeId xml_arguments(const XmlStyle& style, const Json& schema,
                              const std::vector<std::string>& call_ends, JsonBuilder& json,
                              NetworkBuilder& network, Network::NodeId next) {
  return XmlArgumentBuilder(style, call_ends, json, network).arguments(schema, next);
}

}  // namespace foveal
