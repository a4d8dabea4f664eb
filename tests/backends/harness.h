#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace foveal {

/// The fixture of the op suite, which holds each named back end to the reference.
class Ops : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  Backend& tested() { return *tested_; }
  Backend& reference() { return *reference_; }
  DType model_type() const { return tested_->traits().model_type; }
  DType activation_type() const { return tested_->traits().activation_type; }

 private:
  std::unique_ptr<Backend> tested_;
  std::unique_ptr<Backend> reference_;
};

/// A matrix on the host.
struct Table {
  int rows = 0;
  int cols = 0;
  std::vector<float> values;

  float* row(int index) { return values.data() + int64_t{index} * cols; }
  const float* row(int index) const { return values.data() + int64_t{index} * cols; }
  Table row_range(int first, int count) const {
    return {count, cols, {row(first), row(first + count)}};
  }
};

/// Uniform values within this of their mean have a variance of 1.
inline constexpr float kUnitSpread = 1.7320508f;

Weight random_weight(uint64_t seed, int rows, int cols, float mean = 0, float spread = kUnitSpread);

/// Random values that `dtype` holds exactly.
Table random_table(uint64_t seed, int rows, int cols, DType dtype, float mean = 0,
                   float spread = kUnitSpread);

/// The numbers below `count`, in an order that the seed fixes.
std::vector<int32_t> shuffled(uint64_t seed, int count);

/// The largest relative error of rounding to `dtype`.
double roundoff(DType dtype);

/// An element may be off by `absolute + relative × |want|`.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// NaN is close to nothing.
testing::AssertionResult is_close(const Table& got, const Table& want, Tolerance tolerance);

/// With one tolerance for each run of `span` elements.
testing::AssertionResult is_close(const Table& got, const Table& want, int span,
                                  const std::vector<Tolerance>& tolerances);

/// Waits for the queue, and copies device memory to the host.
void read_back(Backend& backend, void* to, const void* from, size_t bytes);

/// Rows of bytes on a device, with guards before, between and after them. Guards and unwritten rows
/// are NaN in every float type, so reading them spoils a result, and `read` fails the test if a
/// guard was written.
class GuardedMemory {
 public:
  struct Shape {
    size_t rows = 1;
    size_t row_bytes = 0;
    size_t stride = 0;
    size_t offset = 0;  // Of the first row from a multiple of 256.
  };

  GuardedMemory(Backend& backend, const Shape& shape);

  std::byte* data() const;

  /// Takes the rows end to end, or null to make them NaN again.
  void write(const void* rows);
  void read(void* rows) const;

 private:
  std::vector<std::byte> blank_image() const;

  Backend* backend_;
  Shape shape_;
  size_t bytes_;
  Buffer buffer_;
};

template <class T>
class DeviceArray {
 public:
  DeviceArray(Backend& backend, size_t size)
      : size_(size),
        memory_(backend, {.row_bytes = size * sizeof(T), .stride = size * sizeof(T)}) {}
  DeviceArray(Backend& backend, const std::vector<T>& values)
      : DeviceArray(backend, values.size()) {
    memory_.write(values.data());
  }

  T* data() const { return reinterpret_cast<T*>(memory_.data()); }

  std::vector<T> read() const {
    std::vector<T> values(size_);
    memory_.read(values.data());
    return values;
  }

 private:
  size_t size_;
  GuardedMemory memory_;
};

enum class Layout {
  kContiguous,
  kStrided,    // Rows start on 16 bytes, with gaps between them.
  kUnaligned,  // An odd start and an odd stride.
};

inline constexpr Layout kLayouts[] = {Layout::kContiguous, Layout::kStrided, Layout::kUnaligned};

const char* format_as(Layout layout);

class DeviceMatrix {
 public:
  /// All NaN.
  DeviceMatrix(Backend& backend, DType dtype, int rows, int cols,
               Layout layout = Layout::kContiguous);
  DeviceMatrix(Backend& backend, DType dtype, const Table& values,
               Layout layout = Layout::kContiguous);

  Matrix view() const { return view_; }
  void write(const Table& values);
  void poison() { memory_.write(nullptr); }
  Table read() const;

 private:
  Matrix view_;
  GuardedMemory memory_;
};

}  // namespace foveal
