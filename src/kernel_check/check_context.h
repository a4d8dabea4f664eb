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
  bool open = false;     // Reference only: rounding may decide these rows, so any value passes.

  std::vector<float> values(size_t index) const;
};

/// Runs one side of an OpCheck on one back end: it owns the device memory, and records what the op
/// wrote.
class CheckContext {
 public:
  explicit CheckContext(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }
  DType activation_type() const { return backend_.traits().activation_type; }

  /// Allocates memory whose bytes are NaN in every float type.
  std::byte* take(size_t bytes);

  template <class T>
  T* upload(const std::vector<T>& values) {
    std::byte* device = reserve(values.size() * sizeof(T));
    backend_.upload(device, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<T*>(device);
  }

  /// Allocates a matrix of NaN, with a guard row after it in which `observe` finds overruns.
  Matrix matrix(int rows, int cols, DType dtype);

  /// The same with the values of `table`; with a tiling, the columns that it names.
  Matrix matrix(const Table& table, DType dtype, const Tiling& tiling = {});

  /// Resets the first `rows` of `whole` and their guard row to NaN, and returns those rows.
  Matrix cleared(Matrix whole, int rows);

  /// The same, filled with the rows of `pattern` over and over.
  Matrix filled(Matrix whole, int rows, Matrix pattern);

  void copy_rows(Matrix from, Matrix to);

  /// Both wait for the queue. `observe` records some `rows` of `out`.
  void read(void* to, const void* from, size_t bytes);
  void observe(std::string call, Matrix out, std::vector<KeyedRow> rows);

  /// Records an output whose keys run from `first_key` and repeat after `period` rows. If there are
  /// many rows it takes a sample, which includes the first and the last.
  void observe(std::string call, Matrix out, int period, int first_key = 0);

  /// Records a row that is already on the host.
  Observation& note(std::string call, KeyedRow row, std::span<const float> values);

  /// Returns what was recorded, and frees the check's memory.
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
