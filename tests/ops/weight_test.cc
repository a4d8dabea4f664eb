#include "ops/weight.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <string>

#include "base/error.h"
#include "base/file.h"

namespace foveal {
namespace {

using Floats = std::vector<float>;

Weight counting(float first, int rows, int cols) {
  Floats values(rows * cols);
  std::iota(values.begin(), values.end(), first);
  return {values, rows, cols};
}

Floats values_of(const Weight& weight) { return weight.to_floats(DType::kFloat32); }

/// `weight` as `dtype`, at an odd offset in a file.
StoredValues stored(const Weight& weight, DType dtype) {
  std::string bytes(5 + weight.size() * size_of(dtype), '\0');
  weight.read(dtype, &bytes[5]);
  const int descriptor = memfd_create("weight", 0);
  EXPECT_EQ(write(descriptor, bytes.data(), bytes.size()), std::ssize(bytes));
  auto file = std::make_shared<const File>("/proc/self/fd/" + std::to_string(descriptor));
  close(descriptor);
  return {.file = std::move(file), .offset = 5, .dtype = dtype};
}

TEST(Weight, AnAbsentOneHasNoValues) {
  EXPECT_TRUE(Weight().empty());
  EXPECT_EQ(values_of(Weight()), Floats());
  EXPECT_FALSE(counting(0, 1, 1).empty());
}

TEST(Weight, RangesComposeInEitherOrder) {
  const Weight weight = counting(0, 4, 5);
  EXPECT_EQ(values_of(weight.row_range(1, 2).col_range(2, 3)), (Floats{7, 8, 9, 12, 13, 14}));
  EXPECT_EQ(values_of(weight.col_range(1, 4).row_range(1, 3).col_range(1, 1).row_range(1, 2)),
            (Floats{12, 17}));
}

TEST(Weight, RangesOfAStackCrossItsParts) {
  const Weight parts[] = {counting(0, 2, 2), counting(10, 2, 4).col_range(1, 2),
                          counting(20, 2, 2)};
  const Weight stack = Weight::stacked(parts);
  EXPECT_EQ(stack.rows(), 6);
  EXPECT_EQ(values_of(stack.row_range(1, 4)), (Floats{2, 3, 11, 12, 15, 16, 20, 21}));
  EXPECT_EQ(values_of(stack.col_range(1, 1)), (Floats{1, 3, 12, 16, 21, 23}));
  EXPECT_EQ(stack.row_range(2, 2).parts().size(), 1u);
}

TEST(Weight, RefusesRangesOutsideItAndStacksOfUnequalWidth) {
  const Weight parts[] = {counting(0, 2, 3), counting(0, 2, 2)};
  EXPECT_THROW(parts[0].row_range(1, 2), InternalError);
  EXPECT_THROW(parts[0].col_range(-1, 2), InternalError);
  EXPECT_THROW(Weight::stacked(parts), InternalError);
}

TEST(Weight, RoundsToTheNearestEven) {
  const Weight weight({257, 259, 2049, 2051}, 1, 4);
  EXPECT_EQ(weight.to_floats(DType::kBFloat16), (Floats{256, 260, 2048, 2048}));
  EXPECT_EQ(weight.to_floats(DType::kFloat16), (Floats{257, 259, 2048, 2052}));
}

TEST(Weight, ReadsAFileOfAnyTypeAsAnyType) {
  constexpr DType kTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
  const Weight random(RandomValues{.key = 1, .spread = 2}, 150, 251);  // Several chunks.
  for (const DType file_type : kTypes) {
    const Weight held(random.to_floats(file_type), 150, 251);
    const Weight file(stored(random, file_type), 150, 251);
    for (const DType dtype : kTypes) {
      EXPECT_EQ(file.to_floats(dtype), held.to_floats(dtype));
      EXPECT_EQ(file.row_range(7, 9).col_range(3, 100).to_floats(dtype),
                held.row_range(7, 9).col_range(3, 100).to_floats(dtype));
    }
  }
}

TEST(Weight, AFileThatIsTooShortIsALoadError) {
  const Weight weight(stored(counting(0, 2, 3), DType::kFloat32), 3, 3);
  EXPECT_EQ(values_of(weight.row_range(1, 1)), (Floats{3, 4, 5}));
  EXPECT_THROW(values_of(weight), LoadError);
}

TEST(Weight, RandomValuesFillTheirRangeAndDoNotDependOnSlicing) {
  const Weight weight(RandomValues{.key = 9, .mean = 3, .spread = 0.5f}, 200, 100);
  const Floats all = values_of(weight);
  EXPECT_NEAR(std::ranges::min(all), 2.5005, 0.0006);
  EXPECT_NEAR(std::ranges::max(all), 3.4995, 0.0006);
  EXPECT_NEAR(std::accumulate(all.begin(), all.end(), 0.0) / all.size(), 3, 0.01);
  EXPECT_EQ(values_of(weight.row_range(170, 2).col_range(40, 1)), (Floats{all[17040], all[17140]}));
}

}  // namespace
}  // namespace foveal
