#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <thread>

#include "base/dtype.h"
#include "base/error.h"
#include "base/log.h"
#include "base/log_stream.h"
#include "base/sha256.h"
#include "base/worker_pool.h"

namespace foveal {
namespace {

TEST(DType, RoundsTiesToEven) {
  EXPECT_EQ(rounded_to(DType::kBFloat16, 257), 256);
  EXPECT_EQ(rounded_to(DType::kBFloat16, 259), 260);
  EXPECT_EQ(rounded_to(DType::kFloat16, 2049), 2048);
  EXPECT_EQ(rounded_to(DType::kFloat16, 2051), 2052);
  EXPECT_EQ(rounded_to(DType::kFloat16, 1e5f), std::numeric_limits<float>::infinity());
}

TEST(DType, EverySixteenBitValueSurvivesFloat32) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16}) {
    for (uint32_t each = 0; each < 65536; ++each) {
      const auto bits = static_cast<uint16_t>(each);
      float wide = 0;
      uint16_t back = 0;
      convert(&bits, dtype, &wide, DType::kFloat32, 1);
      convert(&wide, DType::kFloat32, &back, dtype, 1);
      ASSERT_TRUE(std::isnan(wide) ? std::isnan(rounded_to(dtype, wide)) : back == bits) << each;
    }
  }
}

TEST(Quote, EscapesAndCutsText) {
  EXPECT_EQ(quote("a\n\"\xff"), R"("a\n\"\xff")");
  EXPECT_EQ(quote("ab\xc3\xa9", 3), R"("ab\xc3"...)");
}

TEST(Log, AMessageCannotStartALineOfItsOwn) {
  testing::internal::CaptureStderr();
  log::warning("{}", "a\nb\x1b[0m");
  EXPECT_TRUE(testing::internal::GetCapturedStderr().ends_with("warning: a\\x0ab\\x1b[0m\n"));
}

TEST(Log, OnlyPrintableUnicodeIsKept) {
  testing::internal::CaptureStderr();
  log::warning("{}", "é\u009b\u2028 \xff");
  EXPECT_TRUE(testing::internal::GetCapturedStderr().ends_with("é\\x9b\\u2028 \\xff\n"));
}

TEST(Log, APipeThatIsNotReadCostsOnlyLines) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  {
    log::Stream stream(ends[1], 1000);
    const std::string line = std::string(99, 'x') + '\n';
    constexpr int kLines = 20'000;
    for (int i = 0; i < kLines; ++i) stream.write(line);
    std::string read_back;
    std::thread reader([&] {
      char bytes[4096];
      while (!read_back.ends_with("last\n")) read_back.append(bytes, read(ends[0], bytes, 4096));
    });
    stream.flush(std::chrono::seconds(30));
    stream.write("last\n");
    reader.join();
    const size_t note = read_back.find("warning: ");
    ASSERT_NE(note, std::string::npos);
    EXPECT_EQ(note % line.size(), 0);
    EXPECT_EQ(note / line.size() + std::stoi(read_back.substr(note + 9)), kLines);
  }
  for (const int end : ends) close(end);
}

TEST(WorkerPool, NothingThatATaskThrowsEndsItsThread) {
  bool ran = false;
  {
    WorkerPool pool("test", 1);
    pool.post([] { throw 7; });
    pool.post([] { throw std::bad_alloc(); });
    pool.post([&] { ran = true; });
  }
  EXPECT_TRUE(ran);
}

TEST(RequestError, KeepsTheInnermostField) {
  EXPECT_STREQ(bad_value("", "too {}", "long").at("inner").at("outer").what(), "inner: too long");
}

TEST(Sha256, GivesTheStandardDigest) {
  EXPECT_EQ(to_hex(Sha256().add_bytes("a").add_bytes("bc").finish()),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace
}  // namespace foveal
