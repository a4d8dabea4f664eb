// An input is a header, which gets its length and some data, or else a whole file.

#include <vector>

#include "checkpoint/safetensors.h"
#include "tests/fuzz/harness.h"

namespace foveal::fuzz {
namespace {

std::string file_with_header(std::string_view header) {
  constexpr size_t kDataBytes = 256;
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size)
      .append(header)
      .append(kDataBytes, '\0');
}

/// Of a tensor that can be loaded.
uint64_t bytes_of(const StoredTensor& tensor) {
  uint64_t bytes = tensor.dtype ? size_of(*tensor.dtype) : 1;
  for (const int64_t extent : tensor.shape) {
    FOVEAL_CHECK(extent >= 0 && !__builtin_mul_overflow(bytes, extent, &bytes));
  }
  return bytes;
}

}  // namespace

void test_input(std::string_view input) {
  static ScratchFile file("model.safetensors");
  const std::string bytes = input.starts_with("{\"") ? file_with_header(input) : std::string(input);
  file.write(bytes);
  std::vector<StoredTensor> tensors;
  if (!is_accepted<LoadError>([&] { tensors = read_safetensors(file.path()); })) return;

  // Each tensor lies in the data, and shares no byte with another.
  const size_t data_start = sizeof(uint64_t) + *reinterpret_cast<const uint64_t*>(bytes.data());
  std::vector<bool> is_taken(bytes.size());
  for (const StoredTensor& tensor : tensors) {
    FOVEAL_CHECK(is_utf8(tensor.name) && is_utf8(tensor.type_name));
    FOVEAL_CHECK(tensor.offset >= data_start && tensor.offset <= bytes.size());
    if (!tensor.dtype && tensor.type_name != kFp8TypeName) continue;
    const uint64_t size = bytes_of(tensor);
    FOVEAL_CHECK(size <= bytes.size() - tensor.offset);
    for (uint64_t at = tensor.offset; at < tensor.offset + size; ++at) {
      FOVEAL_CHECK(!is_taken[at]);
      is_taken[at] = true;
    }
  }
}

}  // namespace foveal::fuzz
