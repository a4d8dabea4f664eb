#include "checkpoint/safetensors.h"

#include <simdjson.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr std::string_view kRemedy = "download it again";

std::optional<DType> dtype_named(std::string_view name) {
  if (name == "BF16") return DType::kBFloat16;
  if (name == "F16") return DType::kFloat16;
  if (name == "F32") return DType::kFloat32;
  return std::nullopt;
}

bool holds_exactly(const StoredTensor& tensor, uint64_t bytes) {
  uint64_t needed = tensor.element_bytes();
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || __builtin_mul_overflow(needed, extent, &needed)) return false;
  }
  return needed == bytes;
}

StoredTensor read_entry(const std::shared_ptr<const File>& file, uint64_t data_start,
                        std::string_view name, simdjson::dom::element entry) {
  StoredTensor tensor{.name = std::string(name), .file = file};
  tensor.type_name = std::string_view(entry["dtype"]);
  tensor.dtype = dtype_named(tensor.type_name);
  for (const int64_t extent : simdjson::dom::array(entry["shape"])) tensor.shape.push_back(extent);

  const uint64_t begin = entry["data_offsets"].at(0);
  const uint64_t end = entry["data_offsets"].at(1);
  if (end > file->size() - data_start) {
    throw LoadError("{} is cut off: it has {} bytes, but tensor {} lies past them; {}",
                    file->path().string(), file->size(), quote(name), kRemedy);
  }
  if (begin > end || (tensor.element_bytes() > 0 && !holds_exactly(tensor, end - begin))) {
    throw LoadError("{} is damaged: the bytes of tensor {} do not match its shape; {}",
                    file->path().string(), quote(name), kRemedy);
  }
  tensor.offset = data_start + begin;
  return tensor;
}

void refuse_overlaps(std::vector<StoredTensor>& tensors) {
  std::ranges::sort(tensors, {}, &StoredTensor::offset);
  uint64_t taken = 0;
  for (const StoredTensor& tensor : tensors) {
    uint64_t bytes = tensor.element_bytes();
    for (const int64_t extent : tensor.shape) bytes *= extent;
    if (bytes == 0) continue;
    if (tensor.offset < taken) {
      throw LoadError("{} is damaged: tensor {} overlaps another; {}", tensor.file->path().string(),
                      quote(tensor.name), kRemedy);
    }
    taken = tensor.offset + bytes;
  }
}

std::set<fs::path> shards_in_index(const fs::path& index) {
  std::set<fs::path> shards;
  try {
    simdjson::dom::parser parser;
    const simdjson::dom::object map = parser.parse(read_text(index))["weight_map"];
    for (const auto [tensor, shard] : map) shards.insert(std::string_view(shard));
  } catch (const simdjson::simdjson_error& error) {
    throw LoadError("{} has no valid weight_map ({}); {}", index.string(), error.what(), kRemedy);
  }
  std::set<fs::path> paths;
  for (const fs::path& shard : shards) {
    if (shard != shard.filename()) {
      throw LoadError("{} names {}, but shards must lie beside it", index.string(),
                      quote(shard.string()));
    }
    const fs::path path = index.parent_path() / shard;
    if (!fs::exists(path)) {
      throw LoadError("{} is missing, though {} lists it; {}", path.string(),
                      index.filename().string(), kRemedy);
    }
    paths.insert(path);
  }
  return paths;
}

/// The order of preference is transformers'. Folders may hold the weights twice, under two names.
std::set<fs::path> weight_files(const fs::path& folder) {
  if (fs::exists(folder / "model.safetensors")) return {folder / "model.safetensors"};
  const fs::path index = folder / "model.safetensors.index.json";
  if (fs::exists(index)) return shards_in_index(index);

  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    const bool hidden = path.filename().string().starts_with('.');
    if (path.extension() == ".safetensors" && !hidden) files.insert(path);
  }
  if (files.empty()) {
    throw LoadError(
        "{} holds no .safetensors file; download the weights in that format, or pass "
        "--load-format dummy for random ones",
        folder.string());
  }
  return files;
}

}  // namespace

std::vector<StoredTensor> read_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const File>(path);
  refuse_lfs_pointer(*file);
  uint64_t header_bytes = 0;
  file->read_at(0, &header_bytes, sizeof header_bytes);
  if (header_bytes > kLongestHeader) {
    throw LoadError("{} is not a safetensors file; {}", path.string(), kRemedy);
  }
  simdjson::padded_string header(header_bytes);
  file->read_at(sizeof header_bytes, header.data(), header_bytes);

  std::vector<StoredTensor> tensors;
  try {
    simdjson::dom::parser parser;
    for (const auto [name, entry] : simdjson::dom::object(parser.parse(header))) {
      if (name == "__metadata__") continue;
      tensors.push_back(read_entry(file, sizeof header_bytes + header_bytes, name, entry));
    }
  } catch (const simdjson::simdjson_error& error) {
    throw LoadError("{} has a damaged header ({}); {}", path.string(), error.what(), kRemedy);
  }
  refuse_overlaps(tensors);
  return tensors;
}

std::vector<StoredTensor> list_tensors(const fs::path& folder) {
  std::vector<StoredTensor> tensors;
  for (const fs::path& path : weight_files(folder)) {
    std::ranges::move(read_safetensors(path), std::back_inserter(tensors));
  }
  return tensors;
}

}  // namespace foveal
