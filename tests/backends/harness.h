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

#include "kernel_check/table.h"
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

using kernel_check::kUnitSpread;
using kernel_check::random_table;
using kernel_check::random_weight;
using kernel_check::roundoff;
using kernel_check::Table;

/// The numbers below `count`, in an order that the seed fixes.
std::vector<int32_t> shuffled(uint64_t seed, int count);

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
