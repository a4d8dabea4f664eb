#include "chat/options.h"

#include "chat/field.h"

namespace foveal {
namespace {

std::array<uint8_t, 3> parse_color(const Field& field) {
  std::array<uint8_t, 3> color{};
  if (field.size() != color.size()) {
    throw bad_value(field.path(), "must list red, green and blue, not {} values", field.size());
  }
  for (size_t i = 0; i < color.size(); ++i) {
    const int level = field.item(i).integer();
    if (level < 0 || level > 255) {
      throw bad_value(field.item(i).path(), "must be from 0 to 255, not {}", level);
    }
    color[i] = static_cast<uint8_t>(level);
  }
  return color;
}

}  // namespace

DecodeOptions with_media_io_kwargs(DecodeOptions options, const Json& kwargs,
                                   const std::string& field) {
  for (const auto& [kind, settings] : Field(kwargs, field).members()) {
    for (const auto& [key, value] : settings.members()) {
      if (!value) continue;
      if (kind != "image" || key != "rgba_background_color") {
        throw bad_value(value.path(),
                        "is not supported; the one setting is image.rgba_background_color");
      }
      options.background = parse_color(value);
    }
  }
  return options;
}

}  // namespace foveal
