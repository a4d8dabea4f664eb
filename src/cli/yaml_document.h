#pragma once

#include <yaml-cpp/yaml.h>

#include <string>

#include "base/json.h"

namespace foveal::cli {

/// The one YAML document in `text`. Throws UsageError, with a line's number but never its text, for
/// bad YAML and for what yaml-cpp would misread or drop without a word: values that are not UTF-8,
/// a second document, and a quote that is never closed.
YAML::Node load_yaml_document(const std::string& text);

/// The number that PyYAML makes of an unquoted scalar, such as 32_768, .5, 0x10 or 1:30; else null.
Json yaml_number(const std::string& text);

}  // namespace foveal::cli
