// Decodes and resizes images for the Python tests.
//
// Each request on standard input is one line, then the file:
//   <bytes> <max pixels> <red> <green> <blue> <width> <height> <bilinear|bicubic|lanczos>
// A width of 0 keeps the size. Each answer is "error <message>", or "ok <width> <height>" and the
// pixels. With the argument "baseline", it runs the kernels that a CPU without AVX2 would.

#include <hwy/targets.h>

#include <cstdio>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "media/image/cost.h"
#include "media/image/image.h"

namespace foveal {
namespace {

Resampling resampling_named(const std::string& name) {
  if (name == "lanczos") return Resampling::kLanczos;
  return name == "bicubic" ? Resampling::kBicubic : Resampling::kBilinear;
}

bool stops_when_cancelled(std::string_view bytes, const DecodeOptions& options) {
  try {
    decode_image(bytes, options, [] { return true; });
    return false;
  } catch (const RequestError& error) {
    return std::string_view(error.what()).find("cancelled") != std::string_view::npos;
  }
}

void answer(const char* line) {
  size_t size = 0;
  DecodeOptions options;
  ImageSize target;
  std::string resampling;
  std::istringstream fields(line);
  fields >> size >> options.max_pixels;
  for (uint8_t& channel : options.background) {
    int value = 0;
    fields >> value;
    channel = value;
  }
  fields >> target.width >> target.height >> resampling;
  // No spare capacity, so that a sanitizer sees any read past the end.
  std::vector<char> file(size);
  FOVEAL_CHECK(fields && (size == 0 || std::fread(file.data(), size, 1, stdin) == 1));
  const std::string_view bytes(file.data(), size);

  Image image;
  try {
    image = decode_image(bytes, options);
  } catch (const RequestError& error) {
    fmt::print("error {}\n", error.what());
    return;
  }
  FOVEAL_CHECK(read_image_cost(bytes, options).size == image.size);
  FOVEAL_CHECK(stops_when_cancelled(bytes, options));
  if (target.width != 0) {
    image = resize(std::move(image), target, resampling_named(resampling));
  }
  fmt::print("ok {} {}\n", image.size.width, image.size.height);
  std::fwrite(image.pixels.data(), 1, image.pixels.size(), stdout);
}

}  // namespace
}  // namespace foveal

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "baseline") hwy::DisableTargets(HWY_AVX2);
  for (char line[200]; std::fgets(line, sizeof line, stdin) != nullptr; std::fflush(stdout)) {
    foveal::answer(line);
  }
}
