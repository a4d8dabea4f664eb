#include "ops/weight.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "base/error.h"
#include "base/file.h"
#include "ops/fp8.h"

namespace foveal {
namespace {

using Floats = std::vector<float>;

Weight counting(float first, int rows, int cols) {
  Floats values(rows * cols);
  std::iota(values.begin(), values.end(), first);
  return {values, rows, cols};
}

Floats values_of(const Weight& weight) { return weight.to_floats(DType::kFloat32); }

/// `contents` at an odd offset in a file.
StoredValues stored(const std::string& contents, DType dtype) {
  const std::string bytes = "12345" + contents;
  const int descriptor = memfd_create("weight", 0);
  EXPECT_EQ(write(descriptor, bytes.data(), bytes.size()), std::ssize(bytes));
  auto file = std::make_shared<const File>("/proc/self/fd/" + std::to_string(descriptor));
  close(descriptor);
  return {.file = std::move(file), .offset = 5, .dtype = dtype};
}

StoredValues stored(const Weight& weight, DType dtype) {
  std::string bytes(weight.size() * size_of(dtype), '\0');
  weight.read(dtype, bytes.data());
  return stored(bytes, dtype);
}

Weight held(const Weight& weight, DType dtype = DType::kFloat32) {
  return {weight.to_floats(dtype), weight.rows(), weight.cols()};
}

Weight turned_by_hand(const Weight& weight) {
  const Floats values = values_of(weight);
  Floats turned;
  for (int col = 0; col < weight.cols(); ++col) {
    for (int row = 0; row < weight.rows(); ++row) {
      turned.push_back(values[row * weight.cols() + col]);
    }
  }
  return {turned, weight.cols(), weight.rows()};
}

/// 256 by 384 in a file, with every code but NaN and the scales 1 to 6.
Weight stored_fp8() {
  std::string codes;
  for (int i = 0; i < 256 * 384; ++i) codes += static_cast<char>(i % 127 + i % 2 * 128);
  return Weight::block_fp8({stored(codes, DType::kBFloat16), 256, 384},
                           {stored(counting(1, 2, 3), DType::kBFloat16), 2, 3});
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
    const Weight want = held(random, file_type);
    const Weight file(stored(random, file_type), 150, 251);
    for (const DType dtype : kTypes) {
      EXPECT_EQ(file.to_floats(dtype), want.to_floats(dtype));
      EXPECT_EQ(file.row_range(7, 9).col_range(3, 100).to_floats(dtype),
                want.row_range(7, 9).col_range(3, 100).to_floats(dtype));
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

TEST(Weight, AnyRangeOfATransposedFileReadsAsIfTurnedByHand) {
  for (const auto& [rows, cols] : {std::pair(1, 5), {5, 1}, {83, 150}, {70, 2300}}) {
    const Weight values = held({RandomValues{.key = 2, .spread = 2}, rows, cols}, DType::kBFloat16);
    const Weight want = turned_by_hand(values);
    for (const DType file_type : {DType::kFloat32, DType::kBFloat16}) {
      const Weight got = Weight(stored(values, file_type), rows, cols).transposed();
      for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
        const auto middle = [&](const Weight& weight) {
          return weight.row_range(cols / 3, (cols + 2) / 3).col_range(rows / 2, (rows + 1) / 2);
        };
        EXPECT_EQ(got.to_floats(dtype), values_of(want));
        EXPECT_EQ(middle(got).to_floats(dtype), values_of(middle(want)));
        EXPECT_EQ(middle(got).transposed().to_floats(dtype),
                  values_of(turned_by_hand(middle(want))));
      }
    }
  }
}

TEST(Weight, Fp8ReadsAsCodeTimesScale) {
  const Weight weight = stored_fp8();
  Floats want;
  for (int i = 0; i < 256 * 384; ++i) {
    const int scale = 1 + i / 384 / 128 * 3 + i % 384 / 128;
    want.push_back(from_e4m3(i % 127 + i % 2 * 128) * static_cast<float>(scale));
  }
  EXPECT_EQ(values_of(weight), want);
  EXPECT_EQ(weight.bytes(DType::kBFloat16), 256u * 384 + 6 * 4);
}

TEST(Weight, Fp8ScalesFollowRangesStacksAndTransposition) {
  const Weight weight = stored_fp8();
  const auto reshaped = [](const Weight& whole) {
    const Weight parts[] = {whole.row_range(128, 128).col_range(128, 256),
                            whole.transposed().row_range(128, 256)};
    return Weight::stacked(parts).row_range(0, 256);
  };
  EXPECT_TRUE(reshaped(weight).is_fp8());
  EXPECT_EQ(values_of(reshaped(weight)), values_of(reshaped(held(weight))));
}

TEST(Weight, Fp8CodesAreReadFromAnyRow) {
  std::vector<uint8_t> codes(size_t{37} * 256);
  stored_fp8().transposed().read_codes(101, 37, codes.data());
  for (int i = 0; i < 37 * 256; ++i) {
    const int index = i % 256 * 384 + 101 + i / 256;
    ASSERT_EQ(codes[i], index % 127 + index % 2 * 128) << i;
  }
}

TEST(Weight, Fp8RoundsValuesThatAreNotStored) {
  const Weight random(RandomValues{.key = 4, .spread = 500}, 128, 128);
  Floats want = values_of(random);
  for (float& value : want) value = from_e4m3(to_e4m3(value));
  EXPECT_EQ(values_of(Weight::block_fp8(random, counting(1, 1, 1))), want);
  EXPECT_EQ(values_of(Weight::block_fp8(held(random), counting(1, 1, 1))), want);
}

TEST(Weight, Fp8RefusesToSplitABlockOrToStackWithOthers) {
  const Weight parts[] = {stored_fp8(), counting(0, 128, 384)};
  EXPECT_THROW(parts[0].row_range(64, 128), InternalError);
  EXPECT_THROW(parts[0].col_range(100, 128), InternalError);
  EXPECT_THROW(Weight::stacked(parts), InternalError);
  EXPECT_THROW(Weight::block_fp8(parts[1], counting(0, 3, 1)), InternalError);
}

TEST(E4m3, CodesHaveTheValuesOfTheStandard) {
  for (int code = 0; code < 0x7f; ++code) {
    const double want = code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + code % 8, code / 8 - 10);
    EXPECT_EQ(from_e4m3(code), want);
    EXPECT_EQ(from_e4m3(code | 0x80), -want);
  }
  EXPECT_TRUE(std::isnan(from_e4m3(0x7f)) && std::isnan(from_e4m3(0xff)));
}

TEST(E4m3, RoundsToTheNearestEvenAndSaturates) {
  for (int code = 0; code < 0x7e; ++code) {
    const float between = (from_e4m3(code) + from_e4m3(code + 1)) / 2;
    EXPECT_EQ(to_e4m3(-from_e4m3(code)), code | 0x80);
    EXPECT_EQ(to_e4m3(std::nextafter(between, 0.0f)), code);
    EXPECT_EQ(to_e4m3(between), code + code % 2);
    EXPECT_EQ(to_e4m3(std::nextafter(between, INFINITY)), code + 1);
  }
  EXPECT_EQ(to_e4m3(480), 0x7e);
  EXPECT_EQ(to_e4m3(-INFINITY), 0xfe);
  EXPECT_EQ(to_e4m3(NAN), 0x7f);
}

}  // namespace
}  // namespace foveal
