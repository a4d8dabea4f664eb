#include "chat/output/parsers/python_arguments.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "base/utf8.h"
#include "chat/output/parsers/json_syntax.h"
#include "chat/output/parsers/json_text.h"
#include "chat/output/parsers/marker_scanner.h"

namespace foveal {
namespace {

/// Rewrites Python literals as JSON. Each `read_` function returns false if the text is not one.
class PythonLiterals {
 public:
  explicit PythonLiterals(std::string_view text) : rest_(text) {}

  std::optional<std::string> arguments() && {
    if (take("**")) {
      skip_space();
      if (!rest_.starts_with('{')) return std::nullopt;
      if (is_json(rest_)) return std::string(rest_);  // Under a grammar, with JSON's own escapes.
      if (!read_value(0)) return std::nullopt;
    } else {
      out_ += '{';
      if (!read_items("", [&] { return read_keyword(); })) return std::nullopt;
      out_ += '}';
    }
    if (!is_blank(rest_)) return std::nullopt;
    return std::move(out_);
  }

 private:
  static constexpr int kMostDepth = 128;

  static bool is_digit(char c) { return c >= '0' && c <= '9'; }

  /// A key may hold `-` and `.`, which a schema's names do and Python's cannot.
  static bool is_word_byte(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           std::string_view("_-+.").find(c) != std::string_view::npos || (c & 0x80) != 0;
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kWhiteSpace), rest_.size()));
  }

  bool take(std::string_view text) {
    skip_space();
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view take_word() {
    skip_space();
    const std::string_view word =
        rest_.substr(0, std::ranges::find_if_not(rest_, is_word_byte) - rest_.begin());
    rest_.remove_prefix(word.size());
    return word;
  }

  /// Items and commas up to `closer`, or to the end of the text if that is empty.
  template <class ReadItem>
  bool read_items(std::string_view closer, const ReadItem& read_item) {
    const auto closes = [&] { return closer.empty() ? is_blank(rest_) : take(closer); };
    for (bool is_first = true; !closes(); is_first = false) {
      if (!is_first) out_ += ", ";
      if (!read_item()) return false;
      if (!take(",")) return closes();
    }
    return true;
  }

  bool read_keyword() {
    const std::string_view key = take_word();
    out_.append(json_quoted(key)).append(": ");
    return !key.empty() && take("=") && read_value(0);
  }

  bool read_member(int depth) {
    const size_t start = out_.size();
    if (!read_value(depth) || out_[start] == '[' || out_[start] == '{') return false;
    if (out_[start] != '"') out_.insert(start, 1, '"').push_back('"');  // As json.dumps does.
    out_ += ": ";
    return take(":") && read_value(depth);
  }

  bool read_value(int depth) {
    if (depth > kMostDepth) return false;
    if (take("(")) return read_parenthesized(depth + 1);
    if (take("[")) {
      out_ += '[';
      return read_items("]", [&] { return read_value(depth + 1); }) && write(']');
    }
    if (take("{")) {
      out_ += '{';
      return read_items("}", [&] { return read_member(depth + 1); }) && write('}');
    }
    const std::string_view word = take_word();
    if (at_quote() && (word.empty() || word == "r")) return read_strings(word == "r");
    constexpr std::pair<std::string_view, std::string_view> kConstants[] = {
        {"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (const auto& [python, json] : kConstants) {
      if (word != python && word != json) continue;
      out_ += json;
      return true;
    }
    return read_number(word);
  }

  /// A tuple becomes a list. Without a comma, parentheses only group.
  bool read_parenthesized(int depth) {
    const size_t start = out_.size();
    out_ += '[';
    int items = 0;
    bool has_comma = false;
    const auto read_item = [&] {
      ++items;
      if (!read_value(depth)) return false;
      skip_space();
      has_comma |= rest_.starts_with(',');
      return true;
    };
    if (!read_items(")", read_item)) return false;
    if (items == 0 || has_comma) return write(']');
    out_.erase(start, 1);
    return true;
  }

  /// The digits are kept as written, so no precision is lost.
  bool read_number(std::string_view word) {
    const bool is_negative = word.starts_with('-');
    if (is_negative || word.starts_with('+')) word.remove_prefix(1);
    std::string number(word);
    const size_t first_digit = number.starts_with('.') ? 1 : 0;
    if (first_digit >= number.size() || !is_digit(number[first_digit])) return false;
    std::erase(number, '_');
    if (number.starts_with('.')) number.insert(0, "0");
    if (const size_t point = number.find('.'); point != std::string::npos) {
      if (!is_digit(number[point + 1])) number.insert(point + 1, "0");
    }
    out_.append(is_negative ? "-" : "").append(number);
    return is_json(number);
  }

  bool at_quote() const { return rest_.starts_with('"') || rest_.starts_with('\''); }

  /// Strings that stand side by side are one.
  bool read_strings(bool is_raw) {
    std::string text;
    for (; at_quote(); skip_space()) {
      const std::string triple(3, rest_.front());
      const std::string closer = rest_.starts_with(triple) ? triple : triple.substr(2);
      for (rest_.remove_prefix(closer.size()); !rest_.starts_with(closer);) {
        if (!read_character(is_raw, text)) return false;
      }
      rest_.remove_prefix(closer.size());
      is_raw = false;
    }
    out_ += json_quoted(text);
    return true;
  }

  bool read_character(bool is_raw, std::string& text) {
    if (rest_.empty() || rest_ == "\\") return false;
    if (!rest_.starts_with('\\')) {
      text += rest_.front();
      rest_.remove_prefix(1);
      return true;
    }
    constexpr std::string_view kNames = "\\'\"abfnrtv";
    constexpr std::string_view kNamed = "\\'\"\a\b\f\n\r\t\v";
    const char name = rest_[1];
    const bool is_code = std::string_view("xuU01234567").find(name) != std::string_view::npos;
    if (!is_raw && is_code) return read_code(text);
    if (!is_raw && name == 'N') return false;  // Unicode's names of characters are not known here.
    if (const size_t named = kNames.find(name); !is_raw && named != std::string_view::npos) {
      text += kNamed[named];
    } else if (is_raw || name != '\n') {
      text += rest_.substr(0, 2);
    }
    rest_.remove_prefix(2);
    return true;
  }

  /// A surrogate pair, as JSON would write a character, is one character.
  bool read_code(std::string& text) {
    std::optional<uint32_t> code = take_code();
    if (code && *code >> 10 == 0xd800 >> 10 && rest_.starts_with("\\u")) {
      const std::optional<uint32_t> low = take_code();
      if (!low || *low >> 10 != 0xdc00 >> 10) return false;
      code = 0x10000 + ((*code & 0x3ff) << 10) + (*low & 0x3ff);
    }
    if (!code || *code > 0x10ffff || *code >> 11 == 0xd800 >> 11) return false;
    utf8::append(text, *code);
    return true;
  }

  std::optional<uint32_t> take_code() {
    const char name = rest_[1];
    const bool is_octal = is_digit(name);
    const size_t most = is_octal ? 3 : name == 'x' ? 2 : name == 'u' ? 4 : 8;
    rest_.remove_prefix(is_octal ? 1 : 2);
    const std::string_view digits = rest_.substr(0, most);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, is_octal ? 8 : 16).ptr;
    const auto count = static_cast<size_t>(end - digits.begin());
    rest_.remove_prefix(count);
    return is_octal || count == most ? std::optional(code) : std::nullopt;
  }

  bool write(char bracket) {
    out_ += bracket;
    return true;
  }

  std::string_view rest_;
  std::string out_;
};

}  // namespace

std::optional<std::string> python_arguments_as_json(std::string_view text) {
  return PythonLiterals(text).arguments();
}

}  // namespace foveal
