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

TensorStore::TensorStore(std::optional<std::vector<StoredTensor>> tensors, TensorNames names)
    : random_(!tensors), names_(std::move(names)) {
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

Weight TensorStore::take(const std::string& name, const Shape& shape, Dummy dummy) {
  const int64_t size = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  const int64_t rows = shape.size() > 1 ? shape.front() : 1;
  Weight random(RandomValues{key_of(name), dummy.mean, dummy.spread}, rows, size / rows);
  if (random_) return random;

  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    missing_.push_back(name);
    return random;
  }
  found->second.taken = true;
  const StoredTensor& tensor = found->second.tensor;
  if (tensor.shape != shape) {
    misshapen_.push_back(fmt::format("{} is {} instead of {}", tensor.name, tensor.shape, shape));
    return random;
  }
  if (!tensor.dtype) {
    misshapen_.push_back(fmt::format("{} has type {} instead of BF16, F16 or F32", tensor.name,
                                     quote(tensor.type_name)));
    return random;
  }
  return {StoredValues{tensor.file, tensor.offset, *tensor.dtype}, rows, size / rows};
}

void TensorStore::verify() const {
  std::vector<std::string> extra;
  std::map<std::string_view, int> skipped;
  for (const auto& [name, entry] : entries_) {
    if (entry.taken) continue;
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
