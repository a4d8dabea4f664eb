#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/utf8.h"
#include "text/jinja/error.h"
#include "text/jinja/unicode.h"

namespace foveal::jinja {
namespace {

using enum Token::Kind;

bool is_ascii_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_name_byte(char byte) {
  return is_ascii_digit(byte) || byte == '_' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string normalize_line_ends(std::string_view source) {
  std::string text;
  text.reserve(source.size());
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// Takes the end of a tag, with the white space that it strips.
bool take_closing(std::string_view& text, std::string_view closing, bool trims_newline) {
  std::string_view rest = text;
  const bool strips = take_prefix(rest, "-");
  const bool keeps = !strips && trims_newline && take_prefix(rest, "+");
  if (!take_prefix(rest, closing)) return false;
  if (strips) rest = strip_left(rest);
  if (trims_newline && !keeps) take_prefix(rest, "\n");
  text = rest;
  return true;
}

// What follows a tag that holds nothing but `name`, if `text` starts with one.
std::optional<std::string_view> after_bare_tag(std::string_view text, std::string_view name,
                                               bool trims_newline) {
  if (!take_prefix(text, "{%")) return std::nullopt;
  if (!take_prefix(text, "-")) take_prefix(text, "+");
  text = strip_left(text);
  if (!take_prefix(text, name)) return std::nullopt;
  text = strip_left(text);
  return take_closing(text, "%}", trims_newline) ? std::optional(text) : std::nullopt;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    if (const size_t valid = utf8::valid_prefix(source_); valid < source_.size()) {
      rest_.remove_prefix(valid);
      fail("the template is not UTF-8; save it in that encoding");
    }
    while (!rest_.empty()) {
      read_text(next_opening());
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const auto inside = after_bare_tag(rest_, "raw", false)) {
        rest_ = *inside;
        read_raw();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    add(kEndOfSource, "the end of the template");
    return std::move(tokens_);
  }

 private:
  size_t offset() const { return source_.size() - rest_.size(); }

  int line() {
    const std::string_view passed = source_.substr(counted_, offset() - counted_);
    counted_ = offset();
    return line_ += static_cast<int>(std::ranges::count(passed, '\n'));
  }

  [[noreturn]] void fail(std::string_view problem) {
    throw TemplateError("line {}: {}", line(), problem);
  }

  void add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line()});
  }

  void take(Token::Kind kind, size_t bytes) {
    add(kind, rest_.substr(0, bytes));
    rest_.remove_prefix(bytes);
  }

  char at(size_t index) const { return index < rest_.size() ? rest_[index] : '\0'; }

  size_t next_opening() const {
    for (size_t i = 0; (i = rest_.find('{', i)) != kNotFound; ++i) {
      if (at(i + 1) == '{' || at(i + 1) == '%' || at(i + 1) == '#') return i;
    }
    return rest_.size();
  }

  // Takes the text before a tag, less the white space that the tag strips.
  void read_text(size_t size) {
    std::string_view text = rest_.substr(0, size);
    if (at(size + 2) == '-') {
      text = strip_right(text);
    } else if (size < rest_.size() && at(size + 1) != '{' && at(size + 2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;
      const bool whole_line = last_line > 0 || offset() == 0 || source_[offset() - 1] == '\n';
      if (whole_line && strip_left(text.substr(last_line)).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) add(kText, text);
    rest_.remove_prefix(size);
  }

  void skip_opening() { rest_.remove_prefix(at(2) == '-' || at(2) == '+' ? 3 : 2); }

  void skip_comment() {
    skip_opening();
    const size_t end = rest_.find("#}");
    if (end == kNotFound) fail("a comment is never closed");
    rest_.remove_prefix(end > 0 && (at(end - 1) == '-' || at(end - 1) == '+') ? end - 1 : end);
    take_closing(rest_, "#}", true);
  }

  void read_raw() {
    for (size_t i = 0; (i = rest_.find("{%", i)) != kNotFound; ++i) {
      if (const auto after = after_bare_tag(rest_.substr(i), "endraw", true)) {
        read_text(i);
        rest_ = *after;
        return;
      }
    }
    fail("'raw' has no 'endraw'");
  }

  void read_tag() {
    const bool output = at(1) == '{';
    const std::string_view closing = output ? "}}" : "%}";
    add(output ? kBeginOutput : kBeginTag, rest_.substr(0, 2));
    skip_opening();
    for (int open_braces = 0; !(rest_ = strip_left(rest_)).empty();) {
      std::string_view after = rest_;
      if (open_braces <= 0 && take_closing(after, closing, !output)) {
        add(kEnd, closing);
        rest_ = after;
        return;
      }
      open_braces += (at(0) == '{') - (at(0) == '}');
      read_token();
    }
  }

  void read_token() {
    if (is_ascii_digit(at(0))) return read_number();
    if (at(0) == '"' || at(0) == '\'') return read_string();
    if (is_name_byte(at(0))) return take(kName, end_of(is_name_byte, 0));
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(symbol)) return take(kSymbol, 2);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(at(0)) == kNotFound) {
      fail(fmt::format("unexpected character {}", quote(first_character(rest_))));
    }
    take(kSymbol, 1);
  }

  size_t end_of(bool (*belongs)(char), size_t index) const {
    while (belongs(at(index)) || at(index) == '_') ++index;
    return index;
  }

  void read_number() {
    if (at(0) == '0' && std::string_view("xob").find(at(1)) != kNotFound) {
      return take(kInteger, end_of(is_name_byte, 0));
    }
    const size_t whole = end_of(is_ascii_digit, 0);
    if (source_[offset() - 1] == '.') return take(kInteger, whole);  // As in `rows.0.1`.
    size_t end = whole;
    if (at(end) == '.' && is_ascii_digit(at(end + 1))) end = end_of(is_ascii_digit, end + 1);
    if (at(end) == 'e' || at(end) == 'E') {
      const size_t exponent = end + (at(end + 1) == '-' || at(end + 1) == '+' ? 2 : 1);
      if (is_ascii_digit(at(exponent))) end = end_of(is_ascii_digit, exponent);
    }
    take(end == whole ? kInteger : kFloat, end);
  }

  void read_string() {
    Token token{kString, "", line()};
    const char delimiter = at(0);
    for (rest_.remove_prefix(1); at(0) != delimiter;) {
      if (rest_.size() < 2) throw TemplateError("line {}: a string is never closed", token.line);
      const char byte = at(0);
      rest_.remove_prefix(1);
      if (byte == '\\') {
        read_escape(token.text);
      } else {
        token.text += byte;
      }
    }
    rest_.remove_prefix(1);
    tokens_.push_back(std::move(token));
  }

  // Python's escapes; an unknown one keeps its backslash.
  void read_escape(std::string& text) {
    if (take_prefix(rest_, "\n")) return;
    if (const size_t simple = std::string_view("nrtabfv\\'\"").find(at(0)); simple != kNotFound) {
      text += "\n\r\t\a\b\f\v\\'\""[simple];
      rest_.remove_prefix(1);
    } else if (const size_t hex = std::string_view("xuU").find(at(0)); hex != kNotFound) {
      rest_.remove_prefix(1);
      const size_t digits = size_t{2} << hex;
      if (read_code_point(text, digits, 16) != digits) fail("an escape has too few digits");
    } else if (at(0) == 'N') {
      fail("the escape \\N{...} is not supported");
    } else if (read_code_point(text, 3, 8) == 0) {
      text += '\\';
    }
  }

  // Returns the number of digits read.
  size_t read_code_point(std::string& text, size_t max_digits, int base) {
    const std::string_view digits = rest_.substr(0, max_digits);
    uint32_t code = 0;
    const size_t size =
        std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
    if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) fail("an escape is not a character");
    if (size > 0) utf8::append(text, code);
    rest_.remove_prefix(size);
    return size;
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Token> tokens_;
  size_t counted_ = 0;  // The offset up to which `line_` has been counted.
  int line_ = 1;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  return Lexer(normalize_line_ends(source)).run();
}

}  // namespace foveal::jinja
