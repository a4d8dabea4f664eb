#include "layers/tensor_store.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace foveal {
namespace {

std::string canonical_name(const std::string& stored, const TensorNames& names) {
  for (const TensorNames::Alias& alias : names.aliases) {
    if (stored.starts_with(alias.stored)) {
      return alias.canonical + stored.substr(alias.stored.size());
    }
  }
  return stored;
}

constexpr std::string_view kCacheScales = "scales for an FP8 cache, which is not in use";
constexpr std::string_view kAttentionScales =
    "scales for FP8 queries and attention weights, which keep 16 bits";
constexpr std::string_view kInputScales =
    "fixed scales for activations, which keep 16 bits or are scaled token by token";

/// The endings of tensors that quantizers write and a model may rightly leave unread.
constexpr TensorNames::Skip kUnreadScales[] = {
    {".k_scale", kCacheScales},           {".v_scale", kCacheScales},
    {".kv_scale", kCacheScales},          {".q_scale", kAttentionScales},
    {".prob_scale", kAttentionScales},    {"input_scale", kInputScales},
    {"input_global_scale", kInputScales}, {"activation_scale", kInputScales},
};

std::optional<std::string_view> reason_to_skip(std::string_view name, const TensorNames& names) {
  for (const TensorNames::Skip& rule : names.skips) {
    if (name.find(rule.part) != std::string::npos) return rule.reason;
  }
  for (const TensorNames::Skip& rule : kUnreadScales) {
    if (name.ends_with(rule.part)) return rule.reason;
  }
  return std::nullopt;
}

void describe(std::vector<std::string>& problems, std::string_view kind,
              const std::set<std::string>& tensors) {
  constexpr size_t kMostShown = 12;
  if (tensors.empty()) return;
  const size_t shown = std::min(tensors.size(), kMostShown);
  problems.push_back(fmt::format(
      "{}: {}{}", kind, fmt::join(tensors.begin(), std::next(tensors.begin(), shown), ", "),
      tensors.size() > shown ? fmt::format(" and {} more", tensors.size() - shown) : ""));
}

}  // namespace

struct TensorStore::Catalog {
  std::vector<StoredTensor> tensors;
  std::unordered_map<std::string, size_t> places;  // By canonical name.
};

TensorStore::TensorStore(std::optional<std::vector<StoredTensor>> tensors, TensorNames names,
                         Quantization quantization)
    : random_(!tensors),
      quantization_(std::make_shared<const Quantization>(std::move(quantization))),
      names_(std::move(names)) {
  Catalog catalog;
  if (tensors) catalog.tensors = std::move(*tensors);
  catalog.places.reserve(catalog.tensors.size());
  for (const StoredTensor& tensor : catalog.tensors) {
    const auto [entry, added] =
        catalog.places.emplace(canonical_name(tensor.name, names_), catalog.places.size());
    if (!added) {
      const StoredTensor& twin = catalog.tensors[entry->second];
      throw LoadError(
          "the checkpoint holds one tensor twice, as {} in {} and as {} in {}; remove "
          "the one that does not belong",
          quote(twin.name), twin.file->path().string(), quote(tensor.name),
          tensor.file->path().string());
    }
  }
  taken_.resize(catalog.tensors.size());
  catalog_ = std::make_shared<const Catalog>(std::move(catalog));
}

uint64_t TensorStore::random_key(std::string_view name) {
  uint64_t key = 0;
  for (const char c : name) key = random_bits(key, static_cast<unsigned char>(c));
  return key;
}

const StoredTensor* TensorStore::peek(const std::string& name) const {
  const auto found = catalog_->places.find(name);
  return found == catalog_->places.end() ? nullptr : &catalog_->tensors[found->second];
}

const StoredTensor* TensorStore::take_stored(const std::string& name) {
  if (on_take_) on_take_();
  const StoredTensor* tensor = peek(name);
  if (tensor != nullptr) {
    taken_[tensor - catalog_->tensors.data()] = true;
  } else if (!random_) {
    missing_.insert(name);
  }
  return tensor;
}

void TensorStore::note_shape(const StoredTensor& tensor, std::string_view expected) {
  misshapen_.insert(fmt::format("{} is {} instead of {}", tensor.name, tensor.shape, expected));
}

void TensorStore::note_type(const StoredTensor& tensor, std::string_view expected) {
  misshapen_.insert(
      fmt::format("{} has type {} instead of {}", tensor.name, quote(tensor.type_name), expected));
}

Weight TensorStore::take(const std::string& name, const Shape& shape, Use use) {
  const auto product = [](auto first, auto last) {
    return std::reduce(first, last, int64_t{1}, std::multiplies());
  };
  const auto columns = shape.begin() + (shape.size() > 1 ? use.row_dimensions : 0);
  const int64_t rows = product(shape.begin(), columns);
  const int64_t cols = product(columns, shape.end());
  if (const StoredTensor* tensor = take_stored(name)) {
    if (tensor->shape != shape) {
      note_shape(*tensor, fmt::format("{}", shape));
    } else if (!tensor->dtype) {
      note_type(*tensor, "BF16, F16 or F32");
    } else {
      return {StoredValues{tensor->file, tensor->offset, *tensor->dtype}, rows, cols};
    }
  }
  return {RandomValues{random_key(name), use.mean, use.spread}, rows, cols};
}

void TensorStore::verify() const {
  std::set<std::string> extra;
  std::map<std::string_view, int> skipped;
  for (const auto& [name, place] : catalog_->places) {
    if (taken_[place]) continue;
    if (const std::optional<std::string_view> reason = reason_to_skip(name, names_)) {
      ++skipped[*reason];
    } else {
      extra.insert(quote(catalog_->tensors[place].name));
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
