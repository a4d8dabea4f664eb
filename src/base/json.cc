#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"

namespace foveal {

Json read_json_object(const std::filesystem::path& path) {
  Json value;
  try {
    value = Json::parse(read_text(path));
  } catch (const Json::exception& error) {
    throw LoadError("{} is not valid JSON ({}); mend it or download it again", path.string(),
                    error.what());
  }
  if (!value.is_object()) {
    throw LoadError("{} holds a JSON {}, not an object; mend it or download it again",
                    path.string(), value.type_name());
  }
  return value;
}

}  // namespace foveal
