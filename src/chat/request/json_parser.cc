#include "chat/request/json_parser.h"

#include <simdjson.h>

#include <new>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>
#include <variant>

#include "base/limits.h"
#include "base/utf8.h"
#include "chat/request/field.h"

namespace foveal {
namespace {

namespace ondemand = simdjson::ondemand;

// Beside a number's, in time and in memory.
constexpr size_t kCountOfAllocatedValue = 8;
constexpr size_t kCountOfKey = 24;

/// Where the string that opens at `quote` closes, or else the end of the text.
size_t closing_quote(std::string_view text, size_t quote) {
  while ((quote = text.find('"', quote + 1)) != std::string_view::npos) {
    const size_t backslashes = quote - 1 - text.find_last_not_of('\\', quote - 1);
    if (backslashes % 2 == 0) return quote;
  }
  return text.size();
}

/// Adds to `values`, and says whether they are within `most`. It comes before parsing, which takes
/// many times the text's size.
bool count_values(std::string_view text, size_t most, size_t& values) {
  bool in_scalar = false;
  size_t marks = 0;
  for (size_t at = 0; at < text.size() && values <= most; ++at) {
    const char c = text[at];
    const bool was_in_scalar = std::exchange(in_scalar, false);
    if (c == '"' || c == '[' || c == '{') {
      values += kCountOfAllocatedValue;
      if (c == '"') at = closing_quote(text, at);
    } else if (c == ':') {
      values += kCountOfKey - kCountOfAllocatedValue;
    } else if (c == ',' || c == ']' || c == '}') {
      values += ++marks > values;  // Only malformed text has more marks than that.
    } else if (c != ' ' && c != '\n' && c != '\r' && c != '\t') {
      in_scalar = true;
      values += !was_in_scalar;
    }
  }
  return values <= most;
}

/// Builds a Json from simdjson's stream of values, and knows where it is if that fails.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::string root) : root_(std::move(root)) {}

  Json build_object(ondemand::object object) {
    std::vector<std::pair<std::string_view, Json>> members;
    std::unordered_map<std::string_view, size_t> places;
    for (auto member : object) {
      const std::string_view key = member.unescaped_key(/*allow_replacement=*/true);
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
    steps_.push_back(step);
    if (steps_.size() > max_depth_) {
      throw error(fmt::format(
          "the JSON is nested more than {} levels deep; flatten it, or raise FOVEAL_MAX_JSON_DEPTH",
          max_depth_));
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
    if (token.find('\\') != std::string_view::npos) {
      return std::string(value.get_string(/*allow_replacement=*/true).value());
    }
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
  size_t max_depth_ = request_limits().json_depth;
};

std::string_view explain(simdjson::error_code code) {
  switch (code) {
    case simdjson::UTF8_ERROR:
      return "is not valid UTF-8";
    case simdjson::STRING_ERROR:
      return "holds an invalid escape; write a backslash as two";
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
  size_t values = 0;
  return parse_json_object(std::move(text), field, values);
}

std::shared_ptr<const Json> parse_json_object(std::string text, const std::string& field,
                                              size_t& values) {
  const size_t start = text.starts_with(utf8::kByteOrderMark) ? utf8::kByteOrderMark.size() : 0;
  ondemand::parser parser;  // Owns the keys that the builder's path refers to.
  TreeBuilder builder(field);
  if (const size_t most = request_limits().json_values; !count_values(text, most, values)) {
    throw builder.error(
        fmt::format("the JSON holds more than {} values, with a string, list or object as {} and a "
                    "key as {}; split the request, or raise FOVEAL_MAX_JSON_VALUES",
                    most, kCountOfAllocatedValue, kCountOfKey));
  }
  text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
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
    if (error.error() == simdjson::MEMALLOC) throw std::bad_alloc();
    throw builder.error(explain(error.error()));
  }
}

}  // namespace foveal
