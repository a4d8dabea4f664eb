#include "server/api/json_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "text/tokenizer/text_stream.h"

namespace foveal {
namespace {

void append_escaped(std::string_view text, std::string& out) {
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<uint8_t>(c) < 0x20) {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
}

/// Some clients cut a stream of events at every Unicode line break, so those are escaped too.
void escape_line_breaks(std::string& out, size_t start) {
  constexpr std::pair<std::string_view, std::string_view> kBreaks[] = {
      {"\u0085", "\\u0085"}, {"\u2028", "\\u2028"}, {"\u2029", "\\u2029"}};
  for (const auto& [character, escape] : kBreaks) {
    if (out.find(character, start) == std::string::npos) continue;
    const std::string text = out.substr(start);
    out.resize(start);
    size_t done = 0;
    for (size_t found = 0; (found = text.find(character, done)) != std::string::npos;) {
      out.append(text, done, found - done).append(escape);
      done = found + character.size();
    }
    out.append(text, done);
  }
}

}  // namespace

JsonWriter& JsonWriter::key(std::string_view name) {
  text(name);
  *out_ += ':';
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::text(std::string_view value) {
  open('"');
  if (std::ranges::all_of(value, [](char c) { return static_cast<uint8_t>(c) < 0x80; })) {
    append_escaped(value, *out_);
  } else {
    const size_t start = out_->size();
    append_escaped(to_valid_utf8(value), *out_);
    escape_line_breaks(*out_, start);
  }
  return close('"');
}

JsonWriter& JsonWriter::integer(int64_t value) {
  const fmt::format_int digits(value);
  return raw({digits.data(), digits.size()});
}

JsonWriter& JsonWriter::number(float value) {
  std::string digits = fmt::to_string(value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";  // Stays a float in Python.
  return raw(digits);
}

JsonWriter& JsonWriter::token_ids(std::span<const TokenId> ids) {
  begin_list();
  for (const TokenId id : ids) integer(id);
  return end_list();
}

JsonWriter& JsonWriter::raw(std::string_view json) {
  if (needs_comma_) *out_ += ',';
  *out_ += json;
  needs_comma_ = true;
  return *this;
}

JsonWriter& JsonWriter::open(char bracket) {
  raw({&bracket, 1});
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  *out_ += bracket;
  needs_comma_ = true;
  return *this;
}

}  // namespace foveal
