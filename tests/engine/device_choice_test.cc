#include "engine/device_choice.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace foveal {
namespace {

const GpuObstacle kNoCard{"there is no card"};
const GpuObstacle kOldDriver{"the driver is old; update it", true};

auto stops_with(const char* cause) {
  return testing::ThrowsMessage<LoadError>(
      testing::AllOf(testing::HasSubstr(cause), testing::HasSubstr("--device cpu")));
}

TEST(DeviceChoice, TheCpuIsTakenUnaskedOnlyWhereThereIsNoCard) {
  EXPECT_TRUE(takes_gpus({}, std::nullopt));
  EXPECT_FALSE(takes_gpus({}, kNoCard));
  EXPECT_FALSE(takes_gpus({.dtype = DType::kFloat32}, kNoCard));
  EXPECT_THAT([] { takes_gpus({}, kOldDriver); }, stops_with("update it"));
  EXPECT_THAT([] { takes_gpus({.dtype = DType::kFloat32}, std::nullopt); }, stops_with("float32"));
}

TEST(DeviceChoice, AFlagThatAsksForGpusNeedsThemUnlessTheCpuIsNamed) {
  const std::pair<EngineOptions, const char*> cases[] = {
      {{.gpu_memory_utilization = 0.92}, "--gpu-memory-utilization"},
      {{.tensor_parallel_size = 2}, "--tensor-parallel-size 2"},
      {{.data_parallel_size = 2}, "--data-parallel-size 2"}};
  for (const auto& each : cases) {
    EngineOptions options = each.first;
    EXPECT_THAT([&] { takes_gpus(options, kNoCard); }, stops_with(each.second));
    options.device = Device::kCpu;
    EXPECT_FALSE(takes_gpus(options, kOldDriver));
  }
}

TEST(DeviceChoice, ACardIsSeenWithoutItsDriver) {
  std::string name = testing::TempDir() + "foveal-root-XXXXXX";
  ASSERT_NE(mkdtemp(name.data()), nullptr);
  const std::filesystem::path root = name;
  const auto add_device = [&](const char* slot, const char* vendor, const char* kind) {
    const std::filesystem::path folder = root / "sys/bus/pci/devices" / slot;
    std::filesystem::create_directories(folder);
    std::ofstream(folder / "vendor") << vendor << '\n';
    std::ofstream(folder / "class") << kind << '\n';
  };
  EXPECT_FALSE(kernel_shows_nvidia_card(root));
  add_device("other-display", "0x8086", "0x030000");
  add_device("nvidia-audio", "0x10de", "0x040300");
  std::filesystem::create_directories(root / "dev/nvidiactl");
  EXPECT_FALSE(kernel_shows_nvidia_card(root));
  std::filesystem::create_directories(root / "dev/nvidia3");
  EXPECT_TRUE(kernel_shows_nvidia_card(root));
  std::filesystem::remove_all(root / "dev");
  add_device("nvidia-card", "0x10de", "0x030200");
  EXPECT_TRUE(kernel_shows_nvidia_card(root));
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace foveal
