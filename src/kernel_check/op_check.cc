#include "kernel_check/op_check.h"

#include <cmath>
#include <limits>
#include <map>

namespace foveal::kernel_check {
namespace {

// One row count for each GEMM kernel: GEMV takes one row or two, and others up to 8, 16, 32, 64,
// 128 and 256. The larger counts are next to those at which a GPU warms cuBLASLt up, so the check
// loads no further kernel.
constexpr int kWholeRowCounts[] = {1, 2, 7, 13, 29, 47, 95, 191, 1023, 4096};
constexpr int kBriefRowCounts[] = {1, 7, 13, 45};

/// One value may be off by so many times the noise of its row.
constexpr double kPeakNoise = 6;

/// A row narrower than this may be small by chance, so it is judged by the size of the largest row.
constexpr size_t kNarrowRow = 64;

struct Expectation {
  std::vector<float> values;
  double size = 0;
  bool open = false;
};

std::map<int, Expectation> expectations_of(std::span<const Observation> reference) {
  std::map<int, Expectation> expected;
  double largest = 0;
  for (const Observation& observation : reference) {
    for (size_t i = 0; i < observation.rows.size(); ++i) {
      Expectation row{.values = observation.values(i), .open = observation.open};
      for (const double value : row.values) row.size += value * value;
      row.size = std::sqrt(row.size / observation.cols);
      FOVEAL_CHECK(std::isfinite(row.size));
      largest = std::max(largest, row.size);
      expected[observation.rows[i].key] = std::move(row);
    }
  }
  for (auto& [key, row] : expected) {
    if (row.values.size() < kNarrowRow) row.size = largest;
  }
  return expected;
}

struct RowError {
  double share = 0;  // The error, as a fraction of the tolerance.
  int col = 0;       // The value that is furthest off.
  float got = 0;
  float want = 0;
};

RowError error_of(std::span<const float> got, const Expectation& want, const OpCheck& check) {
  const auto distinct = static_cast<int>(want.values.size());
  const Tiling whole{{0, distinct}};
  const Tiling& runs = check.columns.empty() ? whole : check.columns;
  FOVEAL_CHECK(channels_of(runs) == std::ssize(got));
  const double noise = check.tolerance.noise;
  const double absolute = check.tolerance.absolute + std::numeric_limits<float>::min();
  RowError worst;
  double squares = 0;
  int col = 0;
  for (const Run& run : runs) {
    for (const float wanted : std::span(want.values).subspan(run.first, run.count)) {
      const double error = std::abs(double{got[col]} - wanted);
      if (std::isnan(error)) return {INFINITY, col, got[col], wanted};
      const double allowed = kPeakNoise * noise * (want.size + std::abs(wanted)) + absolute;
      if (error > worst.share * allowed) worst = {error / allowed, col, got[col], wanted};
      squares += error * error;
      ++col;
    }
  }
  // A mean over few values varies more, so it is allowed more.
  const double scatter = 1 + 4 / std::sqrt(std::min(distinct, col));
  worst.share =
      std::max(worst.share, std::sqrt(squares / col) / (scatter * noise * want.size + absolute));
  return worst;
}

}  // namespace

std::vector<int> Setting::row_counts(int most) const {
  std::vector<int> counts;
  for (const int count : whole ? std::span<const int>(kWholeRowCounts) : kBriefRowCounts) {
    counts.push_back(std::min(count, most));
    if (count >= most) break;
  }
  return counts;
}

std::string at_rows(int rows) { return fmt::format("at {} row{}", rows, rows == 1 ? "" : "s"); }

KernelFinding judge(const OpCheck& check, std::span<const Observation> reference,
                    std::span<const Observation> tested) {
  const std::map<int, Expectation> expected = expectations_of(reference);
  FOVEAL_CHECK(!tested.empty());
  KernelFinding finding;
  for (const Observation& observation : tested) {
    if (observation.overran) {
      return {.error = INFINITY, .fault = observation.call + ", it wrote past its last row"};
    }
    for (size_t i = 0; i < observation.rows.size(); ++i) {
      const Expectation& want = expected.at(observation.rows[i].key);
      if (want.open) continue;
      const RowError error = error_of(observation.values(i), want, check);
      if (error.share <= finding.error) continue;
      finding.error = error.share;
      if (error.share <= 1) continue;
      finding.fault =
          fmt::format("{}, output [{}, {}] is {:.6g} instead of {:.6g}", observation.call,
                      observation.rows[i].row, error.col, error.got, error.want);
    }
  }
  return finding;
}

}  // namespace foveal::kernel_check
