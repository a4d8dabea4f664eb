#pragma once

#include <optional>
#include <string_view>

#include "base/json.h"

namespace foveal {

/// A bit set of `value_kind`s.
using ValueKinds = unsigned;

namespace value_kind {
constexpr ValueKinds kListedString = 1;  // One that `enum` or `const` names.
constexpr ValueKinds kOtherString = 2;
constexpr ValueKinds kInteger = 4;
constexpr ValueKinds kFraction = 8;
constexpr ValueKinds kBoolean = 16;
constexpr ValueKinds kNull = 32;
constexpr ValueKinds kList = 64;
constexpr ValueKinds kObject = 128;

constexpr ValueKinds kString = kListedString | kOtherString;
constexpr ValueKinds kNumber = kInteger | kFraction;
constexpr ValueKinds kAny = 255;
}  // namespace value_kind

// These look up the parameter `key` in a tool's `parameters`, a JSON schema. They follow `anyOf`,
// `oneOf`, `allOf` and local `$ref`s for a bounded number of steps, and ignore `pattern`, `format`
// and whatever they cannot read.

/// The kinds of value that the parameter may have; nothing if it is not declared.
std::optional<ValueKinds> kinds_of_parameter(const Json& parameters, std::string_view key);

bool parameter_allows(const Json& parameters, std::string_view key, const Json& value);

}  // namespace foveal
