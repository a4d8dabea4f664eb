// An input is a config.json with one more key, `tensors`: the type and shape of each tensor of one
// matrix, by the last part of its name. Their bytes are random.

#include <cmath>
#include <string>
#include <vector>

#include "layers/formats/readers.h"
#include "ops/derived_weights.h"
#include "tests/fuzz/harness.h"

namespace foveal::fuzz {
namespace {

constexpr int kRows = 24;
constexpr int kCols = 200;
constexpr int64_t kMostValues = 1 << 16;

std::shared_ptr<const File> random_file() {
  static ScratchFile scratch("model.safetensors");
  std::string bytes(kMostValues * sizeof(float), 0);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(random_bits(1, i));
  scratch.write(bytes);
  return std::make_shared<const File>(scratch.path());
}

std::vector<StoredTensor> tensors_of(const Config& listing) {
  static const std::shared_ptr<const File> file = random_file();
  std::vector<StoredTensor> tensors;
  for (const std::string& part : listing.keys()) {
    const Config entry = listing.child(part.c_str());
    StoredTensor tensor{.name = part, .file = file, .type_name = entry.text("dtype")};
    if (tensor.type_name == "F32") tensor.dtype = DType::kFloat32;
    if (tensor.type_name == "F16") tensor.dtype = DType::kFloat16;
    if (tensor.type_name == "BF16") tensor.dtype = DType::kBFloat16;
    int64_t values = 1;
    for (const int extent : entry.integers("shape")) {
      values *= extent;
      if (extent < 0 || values > kMostValues) throw LoadError("the file is too short");
      tensor.shape.push_back(extent);
    }
    tensors.push_back(tensor);
  }
  return tensors;
}

}  // namespace

void test_input(std::string_view input) {
  is_accepted<LoadError>([&] {
    const Config config = Config::parse(input, "config.json");
    TensorStore tensors(tensors_of(config.child("tensors")), {},
                        read_quantization(config, fixture_folder()));
    StoredMatrix matrix(tensors, "weight", kRows, kCols, DType::kBFloat16);
    if (choice(input, 0, 4) == 0) matrix.select({.index = 1, .count = 2});
    const std::optional<Weight> weight = read_quantized(matrix);
    tensors.verify();
    if (!weight) return;

    // Any region holds what the whole does.
    const std::vector<float> whole = weight->to_floats(DType::kFloat32);
    const auto row = static_cast<int64_t>(choice(input, 1, kRows));
    std::vector<float> part(kCols);
    read_region(dequantized(*weight), {row, 1, 0, kCols}, part.data());
    for (int col = 0; col < kCols; ++col) {
      FOVEAL_CHECK(part[col] == whole[row * kCols + col] || std::isnan(part[col]));
    }
  });
}

}  // namespace foveal::fuzz
