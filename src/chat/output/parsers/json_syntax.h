#pragma once

#include <string>
#include <string_view>

namespace foveal {

// These check the syntax of JSON and convert nothing, so a number may have any size and a value any
// depth. The text is valid UTF-8.

/// Whether `text` is exactly one JSON value.
bool is_json(std::string_view text);

struct ClosedJson {
  std::string json;           // Empty if no value has begun.
  bool is_malformed = false;  // The text went wrong, rather than ended early.
};

/// Returns as much of a JSON value as `text` holds, with its open string and brackets closed. A
/// member whose value has not begun is left out.
ClosedJson close_json(std::string_view text);

}  // namespace foveal
