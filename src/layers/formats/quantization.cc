#include "layers/formats/quantization.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <vector>

#include "base/error.h"

namespace foveal {
namespace {

using ScaleType = WeightFormat::Scale;

/// vLLM's names for the methods, as `--quantization` and `quant_method` spell them.
struct MethodName {
  std::string_view name;
  std::string_view method;
};

constexpr MethodName kMethodNames[] = {
    {"fp8", "fp8"},
    {"fp8_per_tensor", "fp8"},
    {"fp8_per_channel", "fp8"},
    {"fp8_per_block", "fp8"},
    {"compressed-tensors", "compressed-tensors"},
    {"compressed_tensors", "compressed-tensors"},
    {"modelopt", "modelopt"},
    {"modelopt_fp4", "modelopt"},
    {"modelopt_mixed", "modelopt"},
    {"awq", "awq"},
    {"auto_awq", "awq"},
    {"awq_marlin", "awq"},
    {"gptq", "gptq"},
    {"auto_gptq", "gptq"},
    {"gptq_marlin", "gptq"},
    // These name a kernel or a quantizer, and go with either of AWQ and GPTQ.
    {"moe_wna16", "int4"},
    {"inc", "int4"},
    {"auto-round", "int4"},
};

std::string_view method_named(std::string_view name) {
  const auto* found = std::ranges::find(kMethodNames, name, &MethodName::name);
  return found == std::end(kMethodNames) ? "" : found->method;
}

std::string folded(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

/// A module's name from "layers." on, since checkpoints differ in what comes before.
std::string_view from_layers_on(std::string_view name) {
  const size_t layers = name.find("layers.");
  return layers == std::string_view::npos ? name : name.substr(layers);
}

[[noreturn]] void refuse_scheme(const Config& scheme, const char* key, std::string_view built) {
  scheme.refuse(key, fmt::format("foveal reads {}; serve another build of the model", built));
}

/// Takes note of `group_size`, where -1 stands for whole rows.
WeightFormat read_int4_groups(Quantization& to, const Config& scheme, int usual_size,
                              ScaleType scale, bool zero_points) {
  const int64_t size = scheme.integer("group_size", usual_size);
  if (size == -1) return WeightFormat::int4(kScaleBlock, scale, zero_points);
  if (size <= 0 || size > Config::kLargestSize || size % 32 != 0) {
    refuse_scheme(scheme, "group_size", "INT4 by whole rows, or in groups of a multiple of 32");
  }
  to.int4_groups.insert(static_cast<int>(size));
  return WeightFormat::int4(std::gcd(static_cast<int>(size), kScaleBlock), scale, zero_points);
}

WeightFormat read_fp8_blocks(const Config& scheme, const char* key) {
  if (scheme.integers(key) != std::vector{kScaleBlock, kScaleBlock}) {
    refuse_scheme(scheme, key, "FP8 by tensor, by channel or in blocks of 128x128");
  }
  return WeightFormat::block_fp8();
}

void read_fp8_config(Quantization& to, const Config& scheme) {
  scheme.require("fmt", R"("e4m3")", "foveal reads no other kind of FP8");
  const std::string activations = folded(scheme.text("activation_scheme", "dynamic"));
  if (activations != "dynamic" && activations != "static") {
    refuse_scheme(scheme, "activation_scheme", "dynamic and static ones");
  }
  to.fp8_activations = true;
  to.usual_format = scheme.has("weight_block_size") ? read_fp8_blocks(scheme, "weight_block_size")
                                                    : WeightFormat::row_fp8();
}

/// The `weights` of one of compressed-tensors' `config_groups`.
WeightFormat read_compressed_weights(Quantization& to, const Config& weights) {
  constexpr std::string_view kBuilt = "FP8, INT4 and NVFP4 weights";
  const std::string type = weights.text("type", "int");
  const int64_t bits = weights.integer("num_bits", 8);
  const std::string strategy =
      weights.text("strategy", weights.has("group_size") ? "group" : "tensor");
  const bool symmetric = weights.flag("symmetric", true);
  if (type != "int" && type != "float") refuse_scheme(weights, "type", kBuilt);
  if (bits != 4 && (bits != 8 || type != "float")) refuse_scheme(weights, "num_bits", kBuilt);
  if (type == "int") {
    if (strategy != "group" && strategy != "channel") {
      refuse_scheme(weights, "strategy", "INT4 by group or by channel");
    }
    return read_int4_groups(to, weights, -1, ScaleType::kBfloat16, !symmetric);
  }
  if (!symmetric) refuse_scheme(weights, "symmetric", "floats without zero points");
  if (bits == 4) {
    if (weights.integer("group_size", 16) != 16) {
      refuse_scheme(weights, "group_size", "FP4 as NVFP4, in groups of 16, and not as MXFP4");
    }
    return WeightFormat::nvfp4();
  }
  if (strategy == "block") return read_fp8_blocks(weights, "block_structure");
  if (strategy != "tensor" && strategy != "channel") {
    refuse_scheme(weights, "strategy", "FP8 by tensor, by channel or in blocks of 128x128");
  }
  return WeightFormat::row_fp8();
}

/// Rotations that are folded into the weights need nothing at run time; others do.
void refuse_online_transforms(const Config& scheme) {
  const Config groups = scheme.child("transform_config").child("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config group = groups.child(name.c_str());
    if (!group.has("apply")) continue;
    for (const Json& step : group.content().at("apply")) {
      const std::string where = step.is_object() ? group.with_content(step).text("location") : "";
      if (where == "weight_input" || where == "weight_output") continue;
      refuse_scheme(scheme, "transform_config", "only transforms that are folded into weights");
    }
  }
}

void read_compressed_config(Quantization& to, const Config& scheme) {
  scheme.child("sparsity_config").require("format", R"("dense")", "foveal reads no sparse format");
  refuse_online_transforms(scheme);
  const Config groups = scheme.child("config_groups");
  std::optional<bool> all_round_inputs;
  std::optional<bool> all_have_zero_points;
  for (const std::string& name : groups.keys()) {
    const Config group = groups.child(name.c_str());
    if (!group.has("weights")) continue;
    const WeightFormat format = read_compressed_weights(to, group.child("weights"));
    if (format.element == WeightFormat::Element::kE4m3) {
      const Config inputs = group.child("input_activations");
      all_round_inputs = all_round_inputs.value_or(true) && inputs.text("type", "") == "float";
    } else if (format.element == WeightFormat::Element::kInt4) {
      all_have_zero_points = all_have_zero_points.value_or(true) && format.zero_points;
    }
    for (const std::string& target : group.texts("targets")) {
      if (target == "Linear" || (target.starts_with("re:") && !to.usual_format.quantized())) {
        to.usual_format = format;
      } else {
        to.module_formats.emplace(from_layers_on(target), format);
      }
    }
  }
  to.fp8_activations = all_round_inputs.value_or(false);
  to.needs_zero_points = all_have_zero_points.value_or(false);
}

WeightFormat read_modelopt_algorithm(Quantization& to, const Config& scheme) {
  const std::string algorithm = folded(scheme.text("quant_algo"));
  if (algorithm == "fp8_pb_wo") return WeightFormat::block_fp8();
  if (algorithm == "fp8" || algorithm == "fp8_per_channel_per_token") {
    to.fp8_activations = true;
    return WeightFormat::row_fp8();
  }
  if (algorithm != "nvfp4" && algorithm != "w4a16_nvfp4") {
    refuse_scheme(scheme, "quant_algo",
                  "ModelOpt's FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, NVFP4, W4A16_NVFP4 and "
                  "mixtures of those");
  }
  scheme.require("group_size", "16", "those are the groups of NVFP4");
  return WeightFormat::nvfp4();
}

void read_modelopt_config(Quantization& to, const Config& outer) {
  const Config scheme = outer.has("quantization") ? outer.child("quantization") : outer;
  if (!scheme.has("quant_algo")) return;  // Only the cache is quantized.
  if (folded(scheme.text("quant_algo")) != "mixed_precision") {
    to.usual_format = read_modelopt_algorithm(to, scheme);
    return;
  }
  const Config layers = scheme.child("quantized_layers");
  for (const std::string& name : layers.keys()) {
    to.module_formats.emplace(from_layers_on(name),
                              read_modelopt_algorithm(to, layers.child(name.c_str())));
  }
}

void require_four_bits(const Config& scheme) {
  const char* key = scheme.has("w_bit") ? "w_bit" : "bits";
  if (scheme.integer(key, 4) != 4) refuse_scheme(scheme, key, "AWQ and GPTQ with 4 bits");
}

void read_awq_config(Quantization& to, const Config& scheme) {
  require_four_bits(scheme);
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    if (folded(scheme.text(key, "gemm")) != "gemm") refuse_scheme(scheme, key, "AWQ's gemm layout");
  }
  to.usual_format = read_int4_groups(to, scheme, scheme.size("q_group_size", kScaleBlock),
                                     ScaleType::kFloat16, scheme.flag("zero_point", true));
  to.needs_zero_points = to.usual_format.zero_points;
}

void read_gptq_config(Quantization& to, const Config& scheme) {
  require_four_bits(scheme);
  const char* key = scheme.has("checkpoint_format") ? "checkpoint_format" : "format";
  const std::string layout = folded(scheme.text(key, "gptq"));
  if (layout != "gptq" && layout != "gptq_v2") refuse_scheme(scheme, key, "gptq and gptq_v2");
  if (layout == "gptq_v2") to.gptq_zero_offset = 0;
  to.needs_zero_points = true;
  to.gptq_symmetric = scheme.flag("sym", true);
  // Both keys give single layers settings of their own.
  for (const char* exceptions : {"dynamic", "extra_config"}) {
    const Config layers = scheme.child(exceptions);
    for (const std::string& name : layers.keys()) {
      const Json& layer = layers.content().at(name);
      if (layer.is_object() && !layers.child(name.c_str()).flag("sym", true)) {
        to.gptq_symmetric = false;
      }
    }
  }
  to.usual_format =
      read_int4_groups(to, scheme, kScaleBlock, ScaleType::kFloat16, !to.gptq_symmetric);
  if (scheme.flag("desc_act", false) && !scheme.flag("static_groups", false) &&
      !to.int4_groups.empty()) {
    refuse_scheme(scheme, "desc_act", "GPTQ whose groups are consecutive channels");
  }
}

/// AutoRound's own config, over tensors that are packed as AWQ or GPTQ packs them.
void read_auto_round_config(Quantization& to, const Config& scheme) {
  if (scheme.text("data_type", "int") != "int") {
    refuse_scheme(scheme, "data_type", "AutoRound's INT4");
  }
  const char* key =
      scheme.has("backend") && !scheme.has("packing_format") ? "backend" : "packing_format";
  const std::string packing = scheme.text(key, "auto_round:auto_gptq");
  if (packing.find("awq") != std::string::npos) {
    to.method = "awq";
    return read_awq_config(to, scheme);
  }
  const bool as_gptq = packing.find("gptq") != std::string::npos;
  if (!as_gptq && packing != "auto_round") {
    refuse_scheme(scheme, key, "AutoRound's own packing, and those of AWQ and GPTQ");
  }
  to.method = "gptq";
  read_gptq_config(to, scheme);
  if (!as_gptq || packing.ends_with("gptqmodel")) to.gptq_zero_offset = 0;
}

/// The files in which ModelOpt, AutoGPTQ and AutoAWQ keep a config that config.json may lack.
constexpr MethodName kSchemeFiles[] = {
    {"hf_quant_config.json", "modelopt"},
    {"quantize_config.json", "gptq"},
    {"quant_config.json", "awq"},
};

Quantization read_scheme(const Config& scheme, std::string_view usual_method) {
  const bool by_modelopt = scheme.has("quant_algo") || scheme.has("quantization");
  const std::string name =
      scheme.text("quant_method", std::string(by_modelopt ? "modelopt" : usual_method));
  Quantization to{.method = std::string(method_named(folded(name)))};
  if (to.method == "fp8") {
    read_fp8_config(to, scheme);
  } else if (to.method == "compressed-tensors") {
    read_compressed_config(to, scheme);
  } else if (to.method == "modelopt") {
    read_modelopt_config(to, scheme);
  } else if (to.method == "awq") {
    read_awq_config(to, scheme);
  } else if (to.method == "gptq") {
    read_gptq_config(to, scheme);
  } else if (name == "auto-round") {
    read_auto_round_config(to, scheme);
  } else {
    refuse_scheme(scheme, "quant_method",
                  "fp8, compressed-tensors, modelopt, awq, gptq and auto-round");
  }
  return to;
}

}  // namespace

WeightFormat Quantization::dummy_format(std::string_view name, bool quantizable) const {
  if (at_load.quantized()) return quantizable ? at_load : WeightFormat();
  if (!quantizable && !name.starts_with("lm_head")) return {};
  // A listed module may hold many matrices, as `experts` does.
  for (std::string_view module = from_layers_on(name); !module.empty();) {
    if (const auto found = module_formats.find(module); found != module_formats.end()) {
      return found->second;
    }
    const size_t dot = module.rfind('.');
    module = module.substr(0, dot == std::string_view::npos ? 0 : dot);
  }
  return quantizable ? usual_format : WeightFormat();
}

Quantization read_quantization(const Config& config, const std::filesystem::path& folder) {
  for (const Config& level : {config, config.child("text_config")}) {
    for (const char* key : {"quantization_config", "compression_config"}) {
      if (level.has(key)) return read_scheme(level.child(key), "");
    }
  }
  for (const auto& [file, method] : kSchemeFiles) {
    if (std::filesystem::exists(folder / file)) {
      return read_scheme(Config::read(folder / file), method);
    }
  }
  return {};
}

bool is_quantization_name(std::string_view name) { return !method_named(name).empty(); }

std::string quantization_names() {
  std::string names;
  for (const MethodName& each : kMethodNames)
    names.append(names.empty() ? "" : ", ").append(each.name);
  return names;
}

void apply_quantization_flag(Quantization& quantization, std::string_view name) {
  const std::string_view method = method_named(name);
  const std::string& stored = quantization.method;
  if (stored.empty()) {
    if (method != "fp8") {
      throw LoadError(
          "--quantization {} needs a checkpoint of that method, and this one is not quantized; "
          "leave the flag out, or pass --quantization fp8 to quantize it as it loads",
          name);
    }
    quantization.at_load =
        name == "fp8_per_block" ? WeightFormat::block_fp8() : WeightFormat::row_fp8();
    quantization.fp8_activations = true;
    return;
  }
  const bool is_fp8 = quantization.usual_format.element == WeightFormat::Element::kE4m3;
  if (method == stored || (method == "fp8" && is_fp8)) return;
  if (method == "int4" && (stored == "awq" || stored == "gptq")) return;
  throw LoadError(
      "--quantization {} does not suit this checkpoint, which is quantized by {}; leave the flag "
      "out",
      name, stored);
}

}  // namespace foveal
