// vision_tower MODEL_FOLDER SIDE: times a model's whole vision tower with random weights, from the
// pixels of a square image in host memory to its encoder rows. Prints JSON.

#include <fmt/ranges.h>

#include <chrono>
#include <filesystem>
#include <string>

#include "base/error.h"
#include "base/random.h"
#include "engine/device.h"
#include "engine/dry_run.h"

namespace foveal {
namespace {

constexpr int kWarmUps = 2;
constexpr int kRuns = 11;
constexpr int kMostRows = 16384;

std::vector<double> time_tower(const std::filesystem::path& folder, int side) {
  const Config config = Config::read(folder / "config.json");
  const std::unique_ptr<Family> family = open_family(config, folder);
  const std::unique_ptr<MediaProcessor> processor = family->make_media_processor({}, kMostRows);
  if (!processor) throw LoadError("{} has no vision tower", folder.string());
  MediaItem item{.plan = processor->plan_image({side, side}, {})};
  for (size_t i = 0; i < item.plan.pixel_bytes(); ++i) item.pixels.push_back(random_bits(0, i));

  const std::unique_ptr<Backend> backend = std::move(open_devices({}, config)[0][0].backend);
  const int rows = item.plan.rows();
  const PassLimits limits{
      .tokens = 1, .sequences = 1, .context = 1, .logit_rows = 1, .encoder_rows = rows};
  TensorStore tensors(std::nullopt, family->tensor_names(true));
  const DryRun dry_run = dry_run_model(*family, tensors, limits, backend->traits());
  Loader::Shared shared{*backend, tensors, limits};
  const Model model = family->load(Loader(shared, {}));
  backend->finish_loading();

  Workspace workspace(*backend, dry_run.workspaces.encoder);
  const Matrix out = workspace.activations(rows, model.encoder->row_width());
  const MediaItem* const items[] = {&item};
  const std::unique_ptr<Event> done = backend->make_event();
  std::vector<double> milliseconds;
  for (int run = -kWarmUps; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    model.encoder->encode(workspace, items, out).finish();
    done->record();
    done->wait();
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - start;
    if (run >= 0) milliseconds.push_back(taken.count());
  }
  return milliseconds;
}

}  // namespace
}  // namespace foveal

int main(int count, char** words) {
  try {
    if (count != 3) throw foveal::LoadError("usage: vision_tower MODEL_FOLDER SIDE");
    fmt::println(R"({{"milliseconds": {}}})", foveal::time_tower(words[1], std::stoi(words[2])));
  } catch (const std::exception& error) {
    fmt::println(stderr, "{}", error.what());
    return 1;
  }
}
