#include "kernel_check/check_context.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace foveal::kernel_check {
namespace {

constexpr uint8_t kNanByte = 0xff;
constexpr size_t kSharedBytes = size_t{1} << 20;
constexpr size_t kLandingBytes = size_t{1} << 20;

// An observation holds about this many values, in rows within these bounds.
constexpr int kObservedValues = 1 << 17;
constexpr int kFewestObservedRows = 3;
constexpr int kMostObservedRows = 16;

size_t bytes_of(const Matrix& matrix, int rows) {
  FOVEAL_CHECK(matrix.stride == matrix.cols);
  return size_of(matrix.dtype) * rows * matrix.cols;
}

}  // namespace

std::vector<float> Observation::values(size_t index) const {
  std::vector<float> row(cols);
  convert(&bytes[index * cols * size_of(dtype)], dtype, row.data(), DType::kFloat32, cols);
  return row;
}

std::byte* CheckContext::reserve(size_t bytes) {
  bytes = round_up<size_t>(bytes, 256);
  if (bytes > kSharedBytes / 4) return memory_.emplace_back(backend_.allocate(bytes)).get();
  if (bytes > spare_.size()) spare_ = {reserve(kSharedBytes), kSharedBytes};
  return std::exchange(spare_, spare_.subspan(bytes)).data();
}

std::byte* CheckContext::take(size_t bytes) {
  std::byte* device = reserve(bytes);
  backend_.fill(device, kNanByte, bytes);
  return device;
}

Matrix CheckContext::matrix(int rows, int cols, DType dtype) {
  return {take(size_of(dtype) * (rows + 1) * cols), dtype, rows, cols, cols};
}

Matrix CheckContext::matrix(const Table& table, DType dtype, const Tiling& tiling) {
  const Tiling runs = tiling.empty() ? Tiling{{0, table.cols}} : tiling;
  const Matrix device = matrix(table.rows, channels_of(runs), dtype);
  const size_t element = size_of(dtype);
  std::vector<std::byte> distinct(table.cols * element);
  const int band_rows = std::max<int>(1, kSharedBytes / 4 / bytes_of(device, 1));
  std::vector<std::byte> band(bytes_of(device, std::min(band_rows, table.rows)));
  for (int first = 0; first < table.rows; first += band_rows) {
    std::byte* next = band.data();
    for (int row = first; row < std::min(table.rows, first + band_rows); ++row) {
      convert(table.row(row), DType::kFloat32, distinct.data(), dtype, table.cols);
      for (const Run& run : runs) {
        next = std::copy_n(&distinct[run.first * element], run.count * element, next);
      }
    }
    backend_.upload(device.at(first), band.data(), next - band.data());
  }
  return device;
}

Matrix CheckContext::cleared(Matrix whole, int rows) {
  FOVEAL_CHECK(rows <= whole.rows);
  backend_.fill(whole.data, kNanByte, bytes_of(whole, rows + 1));
  return whole.row_range(0, rows);
}

Matrix CheckContext::filled(Matrix whole, int rows, Matrix pattern) {
  const Matrix to = cleared(whole, rows);
  copy_rows(pattern.row_range(0, std::min(rows, pattern.rows)), to);
  for (int done = pattern.rows; done < rows; done *= 2) {
    const int count = std::min(done, rows - done);
    copy_rows(to.row_range(0, count), to.row_range(done, count));
  }
  return to;
}

void CheckContext::copy_rows(Matrix from, Matrix to) {
  FOVEAL_CHECK(from.dtype == to.dtype && from.cols == to.cols && from.rows <= to.rows);
  backend_.copy(to.data, from.data, bytes_of(from, from.rows));
}

void CheckContext::read(void* to, std::span<const std::span<const std::byte>> pieces) {
  if (!landing_) landing_ = backend_.allocate_host(kLandingBytes);
  const std::unique_ptr<Event> done = backend_.make_event();
  auto* next = static_cast<std::byte*>(to);
  size_t landed = 0;
  const auto collect = [&] {
    done->record();
    done->wait();
    next = std::copy_n(landing_.get(), std::exchange(landed, 0), next);
  };
  for (std::span<const std::byte> piece : pieces) {
    while (!piece.empty()) {
      if (landed == kLandingBytes) collect();
      const size_t bytes = std::min(piece.size(), kLandingBytes - landed);
      backend_.download(landing_.get() + landed, piece.data(), bytes);
      landed += bytes;
      piece = piece.subspan(bytes);
    }
  }
  collect();
}

void CheckContext::read(void* to, const void* from, size_t bytes) {
  const std::span piece(static_cast<const std::byte*>(from), bytes);
  read(to, {&piece, 1});
}

void CheckContext::observe(std::string call, Matrix out, std::vector<KeyedRow> rows) {
  const size_t row_bytes = bytes_of(out, 1);
  std::vector<std::span<const std::byte>> pieces;
  const auto add = [&](int row) {
    if (pieces.empty() || pieces.back().data() + pieces.back().size() != out.at(row)) {
      pieces.emplace_back(out.at(row), row_bytes);
    } else {
      pieces.back() = {pieces.back().data(), pieces.back().size() + row_bytes};
    }
  };
  for (const KeyedRow& row : rows) add(row.row);
  add(out.rows);
  std::vector<std::byte> bytes((rows.size() + 1) * row_bytes);
  read(bytes.data(), pieces);
  const bool overran = std::ranges::any_of(
      std::span(bytes).last(row_bytes), [](std::byte byte) { return byte != std::byte{kNanByte}; });
  observations_.push_back(
      {std::move(call), std::move(rows), out.dtype, out.cols, std::move(bytes), overran});
}

void CheckContext::observe(std::string call, Matrix out, int period, int first_key) {
  const int most = std::clamp(kObservedValues / out.cols, kFewestObservedRows, kMostObservedRows);
  const int count = out.rows <= period ? out.rows : std::min(out.rows, most);
  std::vector<KeyedRow> rows;
  for (int i = 0; i < count; ++i) {
    const int row = count == 1 ? 0 : i * (out.rows - 1) / (count - 1);
    rows.push_back({row, first_key + row % period});
  }
  observe(std::move(call), out, std::move(rows));
}

Observation& CheckContext::note(std::string call, KeyedRow row, std::span<const float> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  return observations_.emplace_back(Observation{.call = std::move(call),
                                                .rows = {row},
                                                .cols = static_cast<int>(values.size()),
                                                .bytes = {bytes.begin(), bytes.end()}});
}

std::vector<Observation> CheckContext::finish() {
  spare_ = {};
  memory_.clear();
  return std::exchange(observations_, {});
}

}  // namespace foveal::kernel_check
