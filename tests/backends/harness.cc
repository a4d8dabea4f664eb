#include "tests/backends/harness.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#ifdef FOVEAL_WITH_CUDA
#include "backends/cuda/cuda_backend.h"
#endif

namespace foveal {
namespace {

constexpr size_t kGuardBytes = 1024;

/// Repeated, it is NaN in every float type, and not the NaN that arithmetic on it gives.
constexpr uint16_t kPoison = 0xff81;

std::vector<std::string> backend_names() {
  return {
      "cpu_float32",   "cpu_bfloat16", "cpu_float16",  "cpu_baseline",
#ifdef FOVEAL_WITH_CUDA
      "cuda_bfloat16", "cuda_float16", "cuda_general",
#endif
  };
}

DType model_type_of(const std::string& name) {
  if (name.ends_with("_float32")) return DType::kFloat32;
  return name.ends_with("_float16") ? DType::kFloat16 : DType::kBFloat16;
}

int64_t stride_of(Layout layout, int cols) {
  if (layout == Layout::kStrided) return round_up(cols, 8) + 24;
  return layout == Layout::kUnaligned ? (cols + 2) | 1 : cols;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Every, Ops, testing::ValuesIn(backend_names()),
                         [](const auto& test) { return test.param; });

void Ops::SetUp() {
  const DType dtype = model_type_of(GetParam());
#ifdef FOVEAL_WITH_CUDA
  if (GetParam().starts_with("cuda")) {
    if (const auto reason = why_no_cuda()) GTEST_SKIP() << *reason;
    tested_ =
        make_cuda_backend({.model_type = dtype, .general_kernels = GetParam() == "cuda_general"});
  }
#endif
  if (GetParam() == "cpu_baseline") {
    // An odd number of threads, to cut the work as a larger machine would.
    tested_ = make_cpu_backend({.model_type = dtype, .threads = 5, .baseline_kernels = true});
  } else if (GetParam().starts_with("cpu")) {
    tested_ = make_cpu_backend({.model_type = dtype});
  }
  reference_ = make_reference_backend(dtype, tested_->traits().block_tokens);
}

std::vector<int32_t> shuffled(uint64_t seed, int count) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < count; ++i) std::swap(order[i], order[random_bits(seed, i) % (i + 1)]);
  return order;
}

testing::AssertionResult is_close(const Table& got, const Table& want, Tolerance tolerance) {
  return is_close(got, want, static_cast<int>(want.values.size()), {tolerance});
}

testing::AssertionResult is_close(const Table& got, const Table& want, int span,
                                  const std::vector<Tolerance>& tolerances) {
  if (got.rows != want.rows || got.cols != want.cols) {
    return testing::AssertionFailure()
           << fmt::format("got {}x{}, want {}x{}", got.rows, got.cols, want.rows, want.cols);
  }
  const float* gots = got.values.data();
  const float* wants = want.values.data();
  const Tolerance* limits = tolerances.data();
  const int size = want.rows * want.cols;
  int bad = 0;
  int nans = 0;
  int last = 0;
  double worst = 0;
  std::string examples;
  for (int i = 0; i < size; ++i) {
    const double error = fabs(double{gots[i]} - wants[i]);
    const double allowed =
        limits[i / span].absolute + limits[i / span].relative * fabs(double{wants[i]});
    if (error <= allowed) continue;
    if (++bad <= 3) {
      examples += fmt::format("\n  [{}, {}]: got {}, want {}, error {:.3g}, allowed {:.3g}",
                              i / want.cols, i % want.cols, gots[i], wants[i], error, allowed);
    }
    nans += std::isnan(error) ? 1 : 0;
    worst = std::fmax(worst, error / allowed);
    last = i;
  }
  if (bad == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format(
             "{} of {}x{} elements are off ({} NaN), the worst by {:.3g} times what is allowed, "
             "the last at [{}, {}]{}",
             bad, want.rows, want.cols, nans, worst, last / want.cols, last % want.cols, examples);
}

void read_back(Backend& backend, void* to, const void* from, size_t bytes) {
  const Buffer host = backend.allocate_host(bytes);
  backend.download(host.get(), from, bytes);
  const std::unique_ptr<Event> done = backend.make_event();
  done->record();
  done->wait();
  std::memcpy(to, host.get(), bytes);
}

GuardedMemory::GuardedMemory(Backend& backend, const Shape& shape)
    : backend_(&backend),
      shape_(shape),
      bytes_(2 * kGuardBytes + shape.offset + shape.rows * shape.stride),
      buffer_(backend.allocate(bytes_)) {
  write(nullptr);
}

std::byte* GuardedMemory::data() const { return buffer_.get() + kGuardBytes + shape_.offset; }

std::vector<std::byte> GuardedMemory::blank_image() const {
  std::vector<std::byte> image(bytes_);
  std::memcpy(image.data(), &kPoison, sizeof kPoison);
  for (size_t done = sizeof kPoison; done < bytes_; done *= 2) {
    std::memcpy(&image[done], image.data(), std::min(done, bytes_ - done));
  }
  return image;
}

void GuardedMemory::write(const void* rows) {
  std::vector<std::byte> image = blank_image();
  for (size_t row = 0; rows != nullptr && row < shape_.rows; ++row) {
    std::memcpy(&image[kGuardBytes + shape_.offset + row * shape_.stride],
                static_cast<const std::byte*>(rows) + row * shape_.row_bytes, shape_.row_bytes);
  }
  backend_->upload(buffer_.get(), image.data(), bytes_);
}

void GuardedMemory::read(void* rows) const {
  const std::vector<std::byte> blank = blank_image();
  std::vector<std::byte> image(bytes_);
  read_back(*backend_, image.data(), buffer_.get(), bytes_);
  const size_t first = kGuardBytes + shape_.offset;
  for (size_t row = 0; shape_.row_bytes > 0 && row < shape_.rows; ++row) {
    const size_t at = first + row * shape_.stride;
    std::memcpy(static_cast<std::byte*>(rows) + row * shape_.row_bytes, &image[at],
                shape_.row_bytes);
    std::memcpy(&image[at], &blank[at], shape_.row_bytes);
  }
  if (std::memcmp(image.data(), blank.data(), bytes_) == 0) return;
  const auto stray = std::mismatch(image.begin(), image.end(), blank.begin()).first - image.begin();
  ADD_FAILURE() << fmt::format("a stray write at byte {} of {} rows of {} bytes, {} apart",
                               stray - static_cast<int64_t>(first), shape_.rows, shape_.row_bytes,
                               shape_.stride);
}

const char* format_as(Layout layout) {
  constexpr const char* kNames[] = {"contiguous", "strided", "unaligned"};
  return kNames[static_cast<int>(layout)];
}

DeviceMatrix::DeviceMatrix(Backend& backend, DType dtype, int rows, int cols, Layout layout)
    : view_{.dtype = dtype, .rows = rows, .cols = cols, .stride = stride_of(layout, cols)},
      memory_(backend, {.rows = static_cast<size_t>(rows),
                        .row_bytes = cols * size_of(dtype),
                        .stride = view_.stride * size_of(dtype),
                        .offset = layout == Layout::kUnaligned ? size_of(dtype) : 0}) {
  view_.data = memory_.data();
}

DeviceMatrix::DeviceMatrix(Backend& backend, DType dtype, const Table& values, Layout layout)
    : DeviceMatrix(backend, dtype, values.rows, values.cols, layout) {
  write(values);
}

void DeviceMatrix::write(const Table& values) {
  std::vector<std::byte> stored(values.values.size() * size_of(view_.dtype));
  convert(values.values.data(), DType::kFloat32, stored.data(), view_.dtype, values.values.size());
  memory_.write(stored.data());
}

Table DeviceMatrix::read() const {
  Table table{view_.rows, view_.cols, std::vector<float>(int64_t{view_.rows} * view_.cols)};
  std::vector<std::byte> stored(table.values.size() * size_of(view_.dtype));
  memory_.read(stored.data());
  convert(stored.data(), view_.dtype, table.values.data(), DType::kFloat32, table.values.size());
  return table;
}

}  // namespace foveal
