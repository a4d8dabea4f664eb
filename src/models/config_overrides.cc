#include "models/config_overrides.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace foveal {
namespace {

constexpr const char* kScaling = "rope_scaling";
constexpr const char* kParameters = "rope_parameters";

bool has_object(const Json& config, const char* key) {
  return config.contains(key) && config[key].is_object() && !config[key].empty();
}

/// The kind of rope scaling, or null if `settings` name none. `type` is the older name of
/// `rope_type`.
Json named_rope_kind(const Json& settings) {
  return settings.value("rope_type", settings.value("type", Json()));
}

/// Lays `edit` over rope settings. A new kind of scaling takes nothing from the one before it.
void edit_rope(Json& settings, const Json& edit) {
  if (!settings.is_object()) settings = Json::object();
  if (const Json kind = named_rope_kind(edit); !kind.is_null()) {
    const Json before = named_rope_kind(settings);
    if (!before.is_null() && before != kind) {
      for (const char* key : {"factor", "original_max_position_embeddings"}) settings.erase(key);
    }
    for (const char* key : {"type", "rope_type"}) settings.erase(key);
  }
  settings.merge_patch(edit);
}

/// Whether `rope_parameters` has an entry for each type of layer, as Gemma's has.
bool has_rope_by_layer(const Json& config) {
  return has_object(config, kParameters) && (config[kParameters].contains("full_attention") ||
                                             config[kParameters].contains("sliding_attention"));
}

/// Where each type of layer has its own rope, `rope_scaling` and `rope_theta` apply to the layers
/// with full attention.
void override_rope_by_layer(Json& file, Json& overrides) {
  if (!has_object(file, kParameters)) file[kParameters] = Json::object();
  for (Json* level : {&file, &overrides}) {
    if (!has_object(*level, kScaling) || overrides.value(kScaling, Json::object()).is_null()) {
      continue;
    }
    edit_rope(file[kParameters]["full_attention"], (*level)[kScaling]);
    level->erase(kScaling);
  }
  for (const auto& [key, layers] :
       {std::pair{"rope_theta", "full_attention"}, {"rope_local_base_freq", "sliding_attention"}}) {
    if (overrides.contains(key) && has_object(file[kParameters], layers)) {
      file[kParameters][layers].erase("rope_theta");
    }
  }
}

/// Leaves `file` with one object of rope settings, under the name that the overrides use.
void override_flat_rope(Json& file, Json& overrides) {
  for (const char* spelling : {kParameters, kScaling}) {
    if (overrides.contains(spelling) && overrides[spelling].is_null()) file.erase(spelling);
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
      if (overrides.contains(key) && has_object(file, spelling)) file[spelling].erase(key);
    }
  }
  if (!has_object(overrides, kScaling) && !has_object(overrides, kParameters)) return;

  const char* name = has_object(overrides, kScaling) ? kScaling : kParameters;
  Json settings = Json::object();
  for (Json* level : {&file, &overrides}) {
    for (const char* spelling : {kParameters, kScaling}) {
      if (has_object(*level, spelling)) edit_rope(settings, (*level)[spelling]);
      level->erase(spelling);
    }
  }
  file[name] = std::move(settings);
}

/// Moves the rope's overrides into `file`, where merging the two would not give them effect.
void override_rope(Json& file, Json& overrides) {
  if (has_rope_by_layer(file) || has_rope_by_layer(overrides)) {
    override_rope_by_layer(file, overrides);
  } else {
    override_flat_rope(file, overrides);
  }
}

/// The overrides of `text_config`: its own, over those of the top level.
Json text_overrides(const Json& overrides) {
  Json text = overrides;
  for (const char* key :
       {"architectures", "model_type", "quantization_config", "text_config", "vision_config"}) {
    text.erase(key);
  }
  if (has_object(overrides, "text_config")) text.update(overrides["text_config"], true);
  return text;
}

}  // namespace

Config apply_overrides(const Config& file, const Config& overrides) {
  if (overrides.keys().empty()) return file;
  Json config = file.content();
  Json edits = overrides.content();
  if (has_object(config, "text_config") && edits.value("text_config", Json::object()).is_object()) {
    Json text = text_overrides(edits);
    override_rope(config["text_config"], text);
    edits["text_config"] = std::move(text);
  }
  if (has_object(config, "vision_config") && has_object(edits, "vision_config")) {
    override_rope(config["vision_config"], edits["vision_config"]);
  }
  override_rope(config, edits);
  return file.with_content(std::move(config)).merged(overrides.with_content(std::move(edits)));
}

}  // namespace foveal
