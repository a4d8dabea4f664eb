#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/file.h"

namespace foveal {

using Shape = std::vector<int64_t>;

inline constexpr std::string_view kFp8TypeName = "F8_E4M3";

// The types that hold several 4-bit values each.
inline constexpr std::string_view kByteTypeName = "U8";
inline constexpr std::string_view kWordTypeName = "I32";

/// Where one tensor lies. Its bytes are inside the file and match its shape.
struct StoredTensor {
  std::string name;
  std::shared_ptr<const File> file;
  uint64_t offset = 0;
  Shape shape;
  std::string type_name;       // As the file spells it, such as "BF16".
  std::optional<DType> dtype;  // Absent for FP8 and all other types.

  bool holds_floats() const { return dtype || type_name == kFp8TypeName; }

  /// 0 for a type whose values are never read.
  int64_t element_bytes() const {
    if (dtype) return static_cast<int64_t>(size_of(*dtype));
    if (type_name == kWordTypeName) return 4;
    return type_name == kFp8TypeName || type_name == kByteTypeName ? 1 : 0;
  }
};

/// The tensors of one file, from its header. Throws LoadError.
std::vector<StoredTensor> read_safetensors(const std::filesystem::path& path);

/// The tensors of a checkpoint folder, sharded or not. Throws LoadError.
std::vector<StoredTensor> list_tensors(const std::filesystem::path& folder);

}  // namespace foveal
