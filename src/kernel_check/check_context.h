#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "kernel_check/table.h"
#include "kernel_check/tiling.h"
#include "ops/backend.h"

namespace foveal::kernel_check {

/// A row of an op's output. Rows with one key must agree, whichever back end or call gave them.
struct KeyedRow {
  int row = 0;
  int key = 0;
};

/// Some rows of the output of one call.
struct Observation {
  std::string call;  // Such as "at 47 rows".
  std::vector<KeyedRow> rows;
  DType dtype = DType::kFloat32;
  int cols = 0;
  std::vector<std::byte> bytes;
  bool overran = false;  // The call wrote past its last row.
  bool open = false;     // Of the reference: rounding may decide these rows, so any value passes.

  std::vector<float> values(size_t index) const;
};

/// Where a trial runs an op: it holds the device memory, and notes what the op wrote.
class CheckContext {
 public:
  explicit CheckContext(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }
  DType activation_type() const { return backend_.traits().activation_type; }

  /// Memory that is NaN in every float type.
  std::byte* take(size_t bytes);

  template <class T>
  T* upload(const std::vector<T>& values) {
    std::byte* device = reserve(values.size() * sizeof(T));
    backend_.upload(device, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<T*>(device);
  }

  /// All NaN, as is a row past its end that `observe` looks at.
  Matrix matrix(int rows, int cols, DType dtype);

  /// Such a matrix with the values of `table`; with a tiling, the columns that it names.
  Matrix matrix(const Table& table, DType dtype, const Tiling& tiling = {});

  /// The first rows of `whole`, as `matrix` would give them.
  Matrix cleared(Matrix whole, int rows);

  /// The same, filled with the rows of `pattern` over and over.
  Matrix filled(Matrix whole, int rows, Matrix pattern);

  void copy_rows(Matrix from, Matrix to);

  /// These wait for the queue.
  void read(void* to, const void* from, size_t bytes);
  void observe(std::string call, Matrix out, std::vector<KeyedRow> rows);

  /// For an output whose keys run from `first_key` and repeat after `period` rows. Of many rows it
  /// takes a sample, with both ends.
  void observe(std::string call, Matrix out, int period, int first_key = 0);

  /// A row that is already on the host.
  Observation& note(std::string call, KeyedRow row, std::span<const float> values);

  /// Ends a trial, and frees its memory.
  std::vector<Observation> finish();

 private:
  std::byte* reserve(size_t bytes);
  void read(void* to, std::span<const std::span<const std::byte>> pieces);

  Backend& backend_;
  std::vector<Buffer> memory_;
  std::span<std::byte> spare_;  // The rest of a buffer that small arrays share.
  Buffer landing_;
  std::vector<Observation> observations_;
};

}  // namespace foveal::kernel_check
