#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

namespace foveal {

/// A JSON value that keeps its key order. Only sources include <nlohmann/json.hpp>: it is slow to
/// compile.
using Json = nlohmann::ordered_json;

/// Reads a file that must hold a JSON object. Throws LoadError naming the file and the position.
Json read_json_object(const std::filesystem::path& path);

}  // namespace foveal
