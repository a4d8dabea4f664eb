#include "chat/json_parser.h"

#include <simdjson.h>

#include <nlohmann/json.hpp>
#include <unordered_map>
#include <variant>

#include "chat/field.h"

namespace foveal {
namespace {

namespace ondemand = simdjson::ondemand;

constexpr size_t kMaxDepth = 128;
constexpr size_t kMaxValues = size_t{1} << 23;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// Builds a Json from simdjson's stream of values, and knows where it is if that fails.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::string root) : root_(std::move(root)) {}

  Json build_object(ondemand::object object) {
    std::vector<std::pair<std::string_view, Json>> members;
    std::unordered_map<std::string_view, size_t> places;
    for (auto member : object) {
      const std::string_view key = member.unescaped_key();
      const auto [place, is_new] = places.try_emplace(key, members.size());
      if (is_new) members.emplace_back(key, nullptr);
      members[place->second].second = build_child(key, member.value());
    }
    // Appending skips ordered_json's own search for the key, which is linear.
    Json result = Json::object();
    auto& entries = result.get_ref<Json::object_t&>();
    entries.reserve(members.size());
    for (auto& [key, value] : members) entries.emplace_back(key, std::move(value));
    return result;
  }

  RequestError error(std::string_view problem) const {
    constexpr size_t kMaxSteps = 8;
    std::string path = root_;
    for (size_t i = 0; i < std::min(steps_.size(), kMaxSteps); ++i) {
      const auto* key = std::get_if<std::string_view>(&steps_[i]);
      path = key ? member_path(path, *key) : fmt::format("{}[{}]", path, get<size_t>(steps_[i]));
    }
    return {RequestError::Kind::kBadSchema, path.empty() ? "body" : path, "{}", problem};
  }

 private:
  using Step = std::variant<std::string_view, size_t>;

  Json build_child(Step step, ondemand::value value) {
    if (++values_ > kMaxValues) {
      throw error(fmt::format("the JSON holds more than {} values; split the request", kMaxValues));
    }
    steps_.push_back(step);
    if (steps_.size() > kMaxDepth) {
      throw error(fmt::format("the JSON is nested more than {} levels deep", kMaxDepth));
    }
    Json result = build(value);
    steps_.pop_back();
    return result;
  }

  Json build(ondemand::value value) {
    switch (value.type()) {
      case ondemand::json_type::object:
        return build_object(value.get_object());
      case ondemand::json_type::array:
        return build_list(value.get_array());
      case ondemand::json_type::string:
        return build_string(value);
      case ondemand::json_type::number:
        return build_number(value);
      case ondemand::json_type::boolean:
        return value.get_bool().value();
      default:
        if (!value.is_null()) throw simdjson::simdjson_error(simdjson::INCORRECT_TYPE);
        return nullptr;
    }
  }

  Json build_list(ondemand::array list) {
    Json result = Json::array();
    for (auto item : list) result.push_back(build_child(result.size(), item.value()));
    return result;
  }

  /// A string without escapes, as base64 is, goes from the text to its place in one copy.
  static std::string build_string(ondemand::value value) {
    const std::string_view token = value.raw_json_token();
    if (token.find('\\') != std::string_view::npos) return std::string(value.get_string().value());
    value.get_raw_json_string().value();  // Moves past it.
    return std::string(token.substr(1, token.rfind('"') - 1));
  }

  /// An integer of more than 64 bits becomes a double.
  static Json build_number(ondemand::value value) {
    if (int64_t integer = 0; value.get(integer) == simdjson::SUCCESS) return integer;
    if (uint64_t integer = 0; value.get(integer) == simdjson::SUCCESS) return integer;
    return value.get_double().value();
  }

  std::string root_;
  std::vector<Step> steps_;
  size_t values_ = 0;
};

std::string_view explain(simdjson::error_code code) {
  switch (code) {
    case simdjson::UTF8_ERROR:
      return "is not valid UTF-8";
    case simdjson::STRING_ERROR:
      return "holds an invalid escape, such as half of a surrogate pair";
    case simdjson::UNESCAPED_CHARS:
      return "is not valid JSON: a string holds a control character that must be escaped";
    case simdjson::NUMBER_ERROR:
    case simdjson::NUMBER_OUT_OF_RANGE:
      return "is a malformed number, or too large a one";
    case simdjson::EMPTY:
      return "is empty, but must be a JSON object";
    default:
      return "is not valid JSON: a value, quote, comma or bracket is missing or out of place";
  }
}

}  // namespace

std::shared_ptr<const Json> parse_json_object(std::string text, const std::string& field) {
  text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  const size_t start = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  ondemand::parser parser;  // Owns the keys that the builder's path refers to.
  TreeBuilder builder(field);
  try {
    ondemand::document document =
        parser.iterate(text.data() + start, text.size() - start, text.capacity() - start);
    if (document.type() != ondemand::json_type::object) {
      throw builder.error("must be a JSON object");
    }
    auto result = std::make_shared<const Json>(builder.build_object(document.get_object()));
    if (!document.at_end()) throw builder.error("is not valid JSON: text follows the object");
    return result;
  } catch (const simdjson::simdjson_error& error) {
    throw builder.error(explain(error.error()));
  }
}

}  // namespace foveal
