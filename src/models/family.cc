#include "models/family.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "base/error.h"
#include "models/gemma3/gemma3.h"
#include "models/gemma4/gemma4.h"
#include "models/glm4v/glm4v.h"
#include "models/internvl/internvl.h"
#include "models/llama/llama.h"
#include "models/qwen2/qwen2.h"
#include "models/qwen2_vl/qwen2_vl.h"
#include "models/qwen3/qwen3.h"
#include "models/qwen3_5/qwen3_5.h"
#include "models/qwen3_vl/qwen3_vl.h"
#include "models/smolvlm/smolvlm.h"

namespace foveal {
namespace {

struct Registration {
  std::string_view architecture;
  std::string_view model_type;
  std::unique_ptr<Family> (*open)(const Config& config, const std::filesystem::path& folder);
  bool reads_per_layer_config = false;  // That of its decoder.
};

constexpr Registration kFamilies[] = {
    {"Gemma3ForCausalLM", "gemma3_text", open_gemma3},
    {"Gemma3ForConditionalGeneration", "gemma3", open_gemma3},
    {"Gemma4ForCausalLM", "gemma4_text", open_gemma4, true},
    {"Gemma4ForConditionalGeneration", "gemma4", open_gemma4, true},
    {"Gemma4UnifiedForCausalLM", "gemma4_unified_text", open_gemma4_unified, true},
    {"Gemma4UnifiedForConditionalGeneration", "gemma4_unified", open_gemma4_unified, true},
    {"Glm4vForConditionalGeneration", "glm4v", open_glm4v},
    {"GlmOcrForConditionalGeneration", "glm_ocr", open_glm_ocr},
    {"Idefics3ForConditionalGeneration", "idefics3", open_smolvlm},
    {"InternVLForConditionalGeneration", "internvl", open_internvl},
    {"LlamaForCausalLM", "llama", open_llama},
    {"Qwen2ForCausalLM", "qwen2", open_qwen2},
    {"Qwen2VLForConditionalGeneration", "qwen2_vl", open_qwen2_vl},
    {"Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl", open_qwen2_5_vl},
    {"Qwen3ForCausalLM", "qwen3", open_qwen3},
    {"Qwen3VLForConditionalGeneration", "qwen3_vl", open_qwen3_vl},
    {"Qwen3MoeForCausalLM", "qwen3_moe", open_qwen3_moe},
    {"Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe", open_qwen3_vl_moe},
    {"Qwen3_5ForConditionalGeneration", "qwen3_5", open_qwen3_5},
    {"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", open_qwen3_5_moe},
    {"Qwen3_5ForCausalLM", "qwen3_5_text", open_qwen3_5},
    {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", open_qwen3_5_moe},
    {"SmolVLMForConditionalGeneration", "smolvlm", open_smolvlm},
};

/// transformers chooses a model by `model_type` and vLLM by `architectures`, so they must agree.
void require_matching_type(const Config& config, const Registration& chosen) {
  const std::string type = config.text("model_type", std::string(chosen.model_type));
  const bool agrees = std::ranges::any_of(kFamilies, [&](const Registration& family) {
    return family.model_type == type && family.open == chosen.open;
  });
  if (agrees) return;
  config.refuse("model_type",
                fmt::format("that of {} is {}; if the model is one, say so with --hf-overrides",
                            chosen.architecture, chosen.model_type));
}

/// Refuses the keys with which transformers or vLLM make another model of any architecture.
void refuse_other_models(const Config& config, const Registration& chosen) {
  for (const char* loader :
       {"AutoModelForCausalLM", "AutoModelForImageTextToText", "AutoModelForVision2Seq"}) {
    config.child("auto_map")
        .require(loader, "null",
                 "foveal runs no code from a checkpoint; if that code changes nothing, pass "
                 R"(--hf-overrides '{"auto_map": null}')");
  }
  const Config text = config.has("text_config") ? config.child("text_config") : config;
  for (const Config& level : {config, text, config.child("vision_config")}) {
    if (chosen.reads_per_layer_config && &level.content() == &text.content()) continue;
    level.require("per_layer_config", "null", "foveal takes no settings for single layers");
  }
  for (const Config& level : {config, config.child("text_config")}) {
    level.require("is_causal", "true", "a model that attends both ways cannot generate");
    level.require("is_encoder_decoder", "false", "foveal serves decoders");
    level.require("logit_scale", "1", "foveal does not scale logits");
  }
}

}  // namespace

std::unique_ptr<Family> open_family(const Config& config, const std::filesystem::path& folder) {
  const std::vector<std::string> architectures = config.texts("architectures");
  const auto* const found = std::ranges::find_if(kFamilies, [&](const Registration& family) {
    return architectures.empty() ? config.text("model_type", "") == family.model_type
                                 : std::ranges::count(architectures, family.architecture) > 0;
  });
  if (found == std::end(kFamilies)) {
    std::string supported = "foveal serves";
    for (const Registration& family : kFamilies) {
      supported.append(&family == kFamilies ? " " : ", ").append(family.architecture);
    }
    config.refuse(
        architectures.empty() ? "model_type" : "architectures",
        supported +
            "; choose a checkpoint of one of those, or if this is one under another name, "
            "set architectures and model_type with --hf-overrides");
  }
  require_matching_type(config, *found);
  refuse_other_models(config, *found);
  return found->open(config, folder);
}

}  // namespace foveal
