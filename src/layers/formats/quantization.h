#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "checkpoint/config.h"
#include "ops/weight_format.h"

namespace foveal {

/// What a checkpoint's config and the flags say of quantization. How each matrix is stored is left
/// to the tensors that are present, since configs list their exceptions unreliably.
struct Quantization {
  /// "fp8", "compressed-tensors", "modelopt", "awq" or "gptq"; empty for none.
  std::string method;
  bool fp8_activations = false;    // W8A8 is asked for.
  std::set<int> int4_groups;       // The group sizes that the config names.
  bool needs_zero_points = false;  // Every INT4 matrix must have them.
  int gptq_zero_offset = 1;        // GPTQ's first format stores each zero point less 1.
  bool gptq_symmetric = false;     // Every zero point is 8.
  WeightFormat at_load;            // If quantized, what 16-bit matrices become as they load.

  // For dummy weights.
  WeightFormat usual_format;
  std::map<std::string, WeightFormat, std::less<>> module_formats;  // From "layers." on.

  /// The format of the dummy tensor `name`. One that is not `quantizable` must be listed.
  WeightFormat dummy_format(std::string_view name, bool quantizable) const;
};

/// From `quantization_config` in `config`, or else from a quantizer's own file in `folder`. Throws
/// LoadError for a scheme that is not built.
Quantization read_quantization(const Config& config, const std::filesystem::path& folder);

/// The values of `--quantization`: whether `name` is one, and all of them as a list for a message.
bool is_quantization_name(std::string_view name);
std::string quantization_names();

/// Throws LoadError if `--quantization name` does not suit the checkpoint.
void apply_quantization_flag(Quantization& quantization, std::string_view name);

}  // namespace foveal
