#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "base/utf8.h"
#include "text/jinja/arena.h"
#include "text/jinja/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/text_builder.h"
#include "text/jinja/unicode.h"

namespace foveal::jinja {
namespace {

using Type = Value::Type;

std::string number_text(Value number) {
  if (number.is(Type::kLargeInt)) return fmt::to_string(number.as_large_int());
  if (number.is(Type::kInt)) return fmt::to_string(number.as_int());
  std::string text = fmt::to_string(number.as_float());
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// Escapes make a text several times longer, so its limit is checked on the way.
void append_escape(std::string& out, std::string_view escape) {
  check_text_size(out.size() + escape.size());
  out += escape;
}

// Appends the two-character escape of `code`, if it is among `escaped`.
bool append_short_escape(std::string& out, char32_t code, std::string_view escaped) {
  if (code >= 0x80 || escaped.find(static_cast<char>(code)) == std::string_view::npos) return false;
  const size_t control = std::string_view("\n\r\t\b\f").find(static_cast<char>(code));
  out += '\\';
  out += control == std::string_view::npos ? static_cast<char>(code) : "nrtbf"[control];
  return true;
}

void append_string_repr(TextBuilder& out, std::string_view string) {
  spend(string.size() / 4);
  const bool double_quoted =
      string.find('\'') != std::string_view::npos && string.find('"') == std::string_view::npos;
  std::string escaped;
  for (std::string_view text = string; !text.empty();) {
    const char32_t code = take_code_point(text);
    if (append_short_escape(escaped, code, double_quoted ? "\n\r\t\\" : "\n\r\t\\'")) continue;
    if (is_printable(code)) {
      utf8::append(escaped, code);
    } else {
      const int size = code < 0x100 ? 0 : code < 0x10000 ? 1 : 2;
      append_escape(escaped,
                    fmt::format("\\{}{:0{}x}", "xuU" [size], uint32_t { code }, 2 << size));
    }
  }
  out.write(double_quoted ? "\"" : "'");
  out.append(escaped, string);
  out.write(double_quoted ? "\"" : "'");
}

void append_repr(TextBuilder& out, Value value) {
  const Nesting nesting;
  std::string_view separator;
  if (value.is_string()) {
    if (value.is(Type::kMarkup)) out.write("Markup(");
    append_string_repr(out, value.as_string());
    if (value.is(Type::kMarkup)) out.write(")");
  } else if (value.is_list_or_tuple()) {
    out.write(value.is(Type::kList) ? "[" : "(");
    for (const Value item : value.as_items()) {
      out.write(std::exchange(separator, ", "));
      append_repr(out, item);
    }
    out.write(value.is(Type::kList) ? "]" : value.as_items().size() == 1 ? ",)" : ")");
  } else if (value.is_dict()) {
    out.write("{");
    for (const auto& [key, item] : value.as_dict().entries()) {
      out.write(std::exchange(separator, ", "));
      append_repr(out, key);
      out.write(": ");
      append_repr(out, item);
    }
    out.write("}");
  } else if (value.is(Type::kBool)) {
    out.write(value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    out.write(number_text(value));
  } else if (value.is_none() || !value.is_defined()) {
    out.write(value.is_none() ? "None" : "Undefined");
  } else {
    throw TemplateError("printing a {} is not supported", value.type_name());
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, TextBuilder& out) : style_(style), out_(out) {}

  void write(Value value) {
    const Nesting nesting;
    if (value.is_string()) {
      write_string(value.as_string());
    } else if (value.is_list_or_tuple()) {
      write_list(value.as_items());
    } else if (value.is_dict()) {
      write_dict(value.as_dict());
    } else {
      out_.write(scalar_text(value));
    }
  }

 private:
  static std::string scalar_text(Value value) {
    if (value.is_none()) return "null";
    if (value.is(Type::kBool)) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.fail_expecting("a value that JSON can hold");
    if (std::isnan(value.as_float())) return "NaN";
    if (std::isinf(value.as_float())) return value.as_float() < 0 ? "-Infinity" : "Infinity";
    return number_text(value);
  }

  void write_string(std::string_view string) {
    spend(string.size() / 4);
    std::string escaped;
    for (std::string_view text = string; !text.empty();) {
      const uint32_t code = take_code_point(text);
      if (append_short_escape(escaped, code, "\n\r\t\b\f\\\"")) continue;
      if (code >= 0x20 && (code < 0x7f || !style_.ensure_ascii)) {
        utf8::append(escaped, code);
      } else if (code < 0x10000) {
        append_escape(escaped, fmt::format("\\u{:04x}", code));
      } else {
        append_escape(escaped, fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10),
                                           0xdc00 + (code & 0x3ff)));
      }
    }
    out_.write("\"");
    out_.append(escaped, string);
    out_.write("\"");
  }

  void write_list(Items items) {
    open("[");
    for (size_t i = 0; i < items.size(); ++i) {
      start_item(i);
      write(items[i]);
    }
    close("]", items.size());
  }

  void write_dict(const Dict& dict) {
    std::vector<Dict::Entry> entries(dict.entries().begin(), dict.entries().end());
    if (style_.sort_keys) std::ranges::stable_sort(entries, less, &Dict::Entry::key);
    open("{");
    for (size_t i = 0; i < entries.size(); ++i) {
      start_item(i);
      const Value key = entries[i].key;
      write_string((key.is_string() ? key : Value::copy(scalar_text(key))).as_string());
      out_.write(style_.key_separator);
      write(entries[i].value);
    }
    close("}", entries.size());
  }

  void open(std::string_view bracket) {
    out_.write(bracket);
    ++depth_;
  }

  void start_item(size_t index) {
    if (index > 0) out_.write(style_.item_separator);
    break_line();
  }

  void close(std::string_view bracket, size_t items) {
    --depth_;
    if (items > 0) break_line();
    out_.write(bracket);
  }

  void break_line() {
    if (!style_.indent) return;
    out_.write("\n");
    spend(depth_);
    for (int level = 0; level < depth_; ++level) out_.write(*style_.indent);
  }

  const JsonStyle& style_;
  TextBuilder& out_;
  int depth_ = 0;
};

}  // namespace

std::string_view str(Value value) {
  if (value.is_string()) return value.as_string();
  return value.is_defined() ? repr(value).as_string() : "";
}

Value repr(Value value) {
  TextBuilder text;
  append_repr(text, value);
  return text.finish();
}

Value escape(Value value) {
  if (value.is(Type::kMarkup)) return value;
  static constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  const std::string_view source = str(value);
  std::string text;
  for (const char& byte : source) {
    const size_t entity = std::string_view("&<>'\"").find(byte);
    append_escape(
        text, entity == std::string_view::npos ? std::string_view(&byte, 1) : kEntities[entity]);
  }
  spend(text.size() / 4);
  return respelled(text, source, Type::kMarkup);
}

Value to_json(Value value, const JsonStyle& style) {
  TextBuilder text;
  JsonWriter(style, text).write(value);
  return text.finish();
}

}  // namespace foveal::jinja
