#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace foveal::jinja {

/// Python's `str`. The text lives as long as the rendering.
std::string_view str(Value value);

/// Python's `repr`.
Value repr(Value value);

/// Escapes for HTML, unless the value is already markup.
Value escape(Value value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

/// Python's `json.dumps`.
Value to_json(Value value, const JsonStyle& style);

}  // namespace foveal::jinja
