#include "text/grammar/network/tag_network.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/grammar/network/json_builder.h"
#include "text/grammar/network/scalars.h"
#include "text/grammar/network/xml_arguments.h"
#include "text/grammar/schema.h"
#include "text/grammar/whitespace.h"

namespace foveal {
namespace {

/// Ends the building of a format that is left to xgrammar.
struct UnknownFormat {};

class TagBuilder {
 public:
  using NodeId = Network::NodeId;
  using Texts = std::vector<std::string>;

  explicit TagBuilder(std::string whitespace) : whitespace_(std::move(whitespace)) {}

  Network build(const Json& whole) && {
    const NodeId start = format(whole, Network::kEnd);
    return std::move(network_).finish(start);
  }

 private:
  static void require(bool holds) {
    if (!holds) throw UnknownFormat();
  }

  /// So that no setting is passed over.
  static void require_only(const Json& format, std::initializer_list<std::string_view> keys) {
    for (const auto& member : format.items()) {
      require(member.key() == "type" || member.value().is_null() ||
              std::ranges::find(keys, member.key()) != keys.end());
    }
  }

  static const Json& part(const Json& format, const char* key, Json::value_t type) {
    require(format.contains(key) && format[key].type() == type);
    return format[key];
  }

  static std::string text_of(const Json& format, const char* key) {
    return part(format, key, Json::value_t::string);
  }

  static bool is_on(const Json& format, const char* key) {
    return format.contains(key) && part(format, key, Json::value_t::boolean) == true;
  }

  /// A text, a list of them, or none.
  static Texts texts_of(const Json& format, const char* key) {
    Texts texts;
    for (const Json& text : format.value(key, Json())) {
      require(text.is_string());
      texts.push_back(text.get<std::string>());
    }
    return texts;
  }

  NodeId markup(const std::string& text, NodeId next) {
    network_.note_markup(text);
    return network_.literal(text, next);
  }

  NodeId format(const Json& format, NodeId next) {
    const std::string type = text_of(format, "type");
    if (type == "json_schema") return schema(format, {}, next);
    if (type == "tag") return network_.literals({tag(format, next)});
    if (type == "triggered_tags") return triggered_tags(format, next);
    if (type == "tags_with_separator") return separated_tags(format, next);
    if (type == "any_text") {
      require(next == Network::kEnd);
      return any_text(format, {}, next);
    }
    if (type == "const_string") {
      require_only(format, {"value"});
      return markup(text_of(format, "value"), next);
    }
    if (type == "sequence" || type == "or") return elements(format, type == "or", next);
    require(type == "optional" || type == "star" || type == "plus");
    require_only(format, {"content"});
    const Json& content = part(format, "content", Json::value_t::object);
    if (type == "optional") return network_.fork(this->format(content, next), next);
    const NodeId again = network_.placeholder();
    const NodeId once = this->format(content, again);
    network_.define(again, network_.fork(once, next));
    return type == "star" ? again : once;
  }

  NodeId elements(const Json& list, bool are_options, NodeId next) {
    require_only(list, {"elements"});
    const Json& all = part(list, "elements", Json::value_t::array);
    require(!all.empty());
    NodeId start = are_options ? Network::kDead : next;
    for (size_t i = all.size(); i-- > 0;) {
      start = are_options ? network_.fork(start, format(all[i], next)) : format(all[i], start);
    }
    return start;
  }

  NodeId schema(const Json& format, const Texts& ends, NodeId next) {
    require_only(format, {"json_schema", "style", "max_whitespace_cnt", "whitespace_pattern"});
    const Json style = format.value("style", Json("json"));
    require(format.contains("json_schema") &&
            (style == "json" || style == "qwen_xml" || style == "gemma4" || style == "glm45_xml"));
    std::string whitespace = whitespace_;
    if (!format.value("max_whitespace_cnt", Json()).is_null()) {
      whitespace =
          fmt::format(R"([ \n\r\t]{{0,{}}})", count_keyword(format, "max_whitespace_cnt", 0));
    }
    if (format.contains("whitespace_pattern")) {
      whitespace = json_whitespace(text_of(format, "whitespace_pattern"));
    }
    const auto dialect =
        style == "gemma4" ? JsonBuilder::Dialect::kGemma : JsonBuilder::Dialect::kJson;
    JsonBuilder& json =
        json_builders_.try_emplace({whitespace, dialect}, network_, whitespace, dialect)
            .first->second;
    const Json root = enforceable_schema(format["json_schema"]);
    json.set_root(root);
    const NodeId start = style == "json" || style == "gemma4"
                             ? json.value(root, next)
                             : xml_arguments(style == "qwen_xml" ? kQwenXmlStyle : kGlmXmlStyle,
                                             root, ends, json, network_, next);
    if (start == Network::kDead) {
      throw bad_value("", "the schema {} allows no value; check its bounds",
                      quote(format["json_schema"].dump()));
    }
    return start;
  }

  /// Its opening text is left to the caller, so that many tags can share their first bytes.
  NetworkBuilder::Option tag(const Json& tag, NodeId next) {
    require(tag.is_object() && tag.value("type", Json("tag")) == "tag");
    require_only(tag, {"begin", "content", "end"});
    const Json& content = part(tag, "content", Json::value_t::object);
    const std::string type = text_of(content, "type");
    const bool is_xml = content.value("style", Json()) == "qwen_xml";
    Texts ends = texts_of(tag, "end");
    require(!ends.empty());
    NodeId end = Network::kDead;
    for (std::string& text : ends) {
      // Each XML argument ends with a line break of its own.
      if (is_xml && text.starts_with('\n')) text.erase(0, 1);
      end = network_.fork(end, markup(text, next));
    }
    std::string begin = text_of(tag, "begin");
    network_.note_markup(begin);
    if (type == "any_text") return {std::move(begin), any_text(content, ends, end)};
    if (type == "json_schema") return {std::move(begin), schema(content, ends, end)};
    return {std::move(begin), format(content, end)};
  }

  NodeId tags(const Json& format, NodeId next) {
    std::vector<NetworkBuilder::Option> options;
    for (const Json& one : part(format, "tags", Json::value_t::array)) {
      options.push_back(tag(one, next));
    }
    require(!options.empty());
    return network_.literals(std::move(options));
  }

  /// Text that holds none of `stops`, with one of which `next` starts unless it ends the output.
  NodeId free_text(const Json& format, Texts stops, NodeId next) {
    std::string exits;
    for (const std::string& stop : stops) exits += stop.substr(0, 1);
    for (std::string& text : texts_of(format, "excludes")) stops.push_back(std::move(text));
    require(std::ranges::none_of(stops, &std::string::empty));
    return network_.text({network_.terms().without(stops)}, TextRule::Spelling::kBare, exits, next);
  }

  NodeId any_text(const Json& format, const Texts& ends, NodeId next) {
    require_only(format, {"excludes"});
    return free_text(format, ends, next);
  }

  NodeId triggered_tags(const Json& format, NodeId next) {
    require_only(format, {"triggers", "tags", "excludes", "at_least_one", "stop_after_first"});
    require(next == Network::kEnd);
    const Texts triggers = texts_of(format, "triggers");
    for (const Json& one : part(format, "tags", Json::value_t::array)) {
      const std::string begin = text_of(one, "begin");
      require(std::ranges::any_of(triggers, [&](auto& text) { return begin.starts_with(text); }));
    }
    const NodeId text = network_.placeholder();
    const NodeId tagged = tags(format, is_on(format, "stop_after_first") ? next : text);
    network_.define(text, free_text(format, triggers, network_.fork(tagged, next)));
    return is_on(format, "at_least_one") ? tagged : text;
  }

  NodeId separated_tags(const Json& format, NodeId next) {
    require_only(format, {"tags", "separator", "at_least_one", "stop_after_first"});
    const NodeId after = network_.placeholder();
    const NodeId tagged = tags(format, is_on(format, "stop_after_first") ? next : after);
    network_.define(after, network_.fork(next, markup(text_of(format, "separator"), tagged)));
    return is_on(format, "at_least_one") ? tagged : network_.fork(tagged, next);
  }

  std::string whitespace_;
  NetworkBuilder network_;
  // By their white space and dialect.
  std::map<std::pair<std::string, JsonBuilder::Dialect>, JsonBuilder> json_builders_;
};

}  // namespace

std::optional<Network> tag_network(const Json& format, const std::string& whitespace) {
  try {
    return TagBuilder(whitespace).build(format);
  } catch (const UnknownFormat&) {
    return std::nullopt;
  }
}

}  // namespace foveal
