#include "layers/tensor_store.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace foveal {
namespace {

std::string canonical_name(const std::string& stored, const TensorNames& names) {
  for (const TensorNames::Alias& alias : names.aliases) {
    if (stored.starts_with(alias.stored)) {
      return std::string(alias.canonical) + stored.substr(alias.stored.size());
    }
  }
  return stored;
}

uint64_t key_of(std::string_view name) {
  uint64_t key = 0;
  for (const char c : name) key = random_bits(key, static_cast<unsigned char>(c));
  return key;
}

/// The shape of a tensor's FP8 scales, if it is made of whole blocks.
std::optional<Shape> in_scale_blocks(Shape shape) {
  if (shape.size() < 2) return std::nullopt;
  for (int64_t& extent : std::span(shape).last(2)) {
    if (extent % kScaleBlock != 0) return std::nullopt;
    extent /= kScaleBlock;
  }
  return shape;
}

bool is_cache_scale(std::string_view name) {
  constexpr std::string_view kEndings[] = {".k_scale", ".v_scale", ".kv_scale", ".q_scale",
                                           ".prob_scale"};
  return std::ranges::any_of(kEndings, [&](std::string_view end) { return name.ends_with(end); });
}

void describe(std::vector<std::string>& problems, std::string_view kind,
              std::span<const std::string> tensors) {
  constexpr size_t kMostShown = 12;
  if (tensors.empty()) return;
  const size_t shown = std::min(tensors.size(), kMostShown);
  problems.push_back(fmt::format(
      "{}: {}{}", kind, fmt::join(tensors.first(shown), ", "),
      tensors.size() > shown ? fmt::format(" and {} more", tensors.size() - shown) : ""));
}

}  // namespace

TensorStore::TensorStore(std::optional<std::vector<StoredTensor>> tensors, TensorNames names,
                         Quantization quantization)
    : random_(!tensors), quantization_(quantization), names_(std::move(names)) {
  if (random_) return;
  for (const StoredTensor& tensor : *tensors) {
    const auto [entry, added] =
        entries_.emplace(canonical_name(tensor.name, names_), Entry{tensor});
    if (!added) {
      const StoredTensor& twin = entry->second.tensor;
      throw LoadError(
          "the checkpoint holds one tensor twice, as {} in {} and as {} in {}; remove "
          "the one that does not belong",
          quote(twin.name), twin.file->path().string(), quote(tensor.name),
          tensor.file->path().string());
    }
  }
}

std::optional<Shape> TensorStore::stored_shape(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? std::nullopt : std::optional(found->second.tensor.shape);
}

const StoredTensor* TensorStore::find(const std::string& name, const Shape& shape) {
  if (random_) return nullptr;
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    missing_.push_back(name);
    return nullptr;
  }
  found->second.taken = true;
  const StoredTensor& tensor = found->second.tensor;
  if (tensor.shape == shape) return &tensor;
  misshapen_.push_back(fmt::format("{} is {} instead of {}", tensor.name, tensor.shape, shape));
  return nullptr;
}

Weight TensorStore::take(const std::string& name, const Shape& shape, Use use) {
  if (on_take_) on_take_();
  const auto product = [](auto first, auto last) {
    return std::reduce(first, last, int64_t{1}, std::multiplies());
  };
  const auto columns = shape.begin() + (shape.size() > 1 ? use.row_dimensions : 0);
  const int64_t rows = product(shape.begin(), columns);
  const int64_t cols = product(columns, shape.end());
  const auto random = [&](float mean, float spread) {
    return Weight(RandomValues{key_of(name), mean, spread}, rows, cols);
  };

  const StoredTensor* tensor = find(name, shape);
  const auto entry = entries_.find(name);
  const bool is_fp8 = entry != entries_.end() ? entry->second.tensor.type_name == kFp8TypeName
                                              : quantization_ == Quantization::kBlockFp8;
  const std::optional<Shape> blocks = use.may_be_fp8 ? in_scale_blocks(shape) : std::nullopt;
  if (is_fp8 && blocks) {
    constexpr float kDummyCodes = 224;  // Half of FP8's range.
    const float scale = use.spread / kDummyCodes;
    return Weight::block_fp8(
        tensor != nullptr ? Weight(StoredValues{tensor->file, tensor->offset}, rows, cols)
                          : random(0, kDummyCodes),
        take(name + "_scale_inv", *blocks,
             {.mean = scale, .spread = scale / 4, .row_dimensions = use.row_dimensions}));
  }
  if (tensor == nullptr) return random(use.mean, use.spread);
  if (tensor->dtype)
    return {StoredValues{tensor->file, tensor->offset, *tensor->dtype}, rows, cols};
  misshapen_.push_back(fmt::format("{} has type {} instead of BF16, F16 or F32", tensor->name,
                                   quote(tensor->type_name)));
  return random(use.mean, use.spread);
}

void TensorStore::verify(bool fp8_cache) const {
  std::vector<std::string> extra;
  std::map<std::string_view, int> skipped;
  for (const auto& [name, entry] : entries_) {
    if (entry.taken) continue;
    if (is_cache_scale(name)) {
      if (fp8_cache) {
        throw LoadError(
            "the checkpoint has scales for an FP8 cache, such as {}, and using them is not built; "
            "leave --kv-cache-dtype out",
            quote(entry.tensor.name));
      }
      ++skipped["scales for an FP8 cache, which is not in use"];
      continue;
    }
    const auto skip = std::ranges::find_if(names_.skips, [&](const TensorNames::Skip& rule) {
      return name.find(rule.part) != std::string::npos;
    });
    if (skip == names_.skips.end()) {
      extra.push_back(quote(entry.tensor.name));
    } else {
      ++skipped[skip->reason];
    }
  }

  std::vector<std::string> problems;
  describe(problems, "missing", missing_);
  describe(problems, "misshapen", misshapen_);
  describe(problems, "unexpected", extra);
  if (!problems.empty()) {
    throw LoadError(
        "the checkpoint's tensors do not match its config.json ({}); check that the "
        "files are complete and all belong to one model",
        fmt::join(problems, "; "));
  }
  for (const auto& [reason, count] : skipped) log::info("Skipping {} tensors: {}", count, reason);
}

}  // namespace foveal
