// image_cost_probe FILE WIDTH HEIGHT decodes and resizes an image. For each of the two steps, it
// prints the bytes that were foretold and by how many the peak of resident memory rose. Under a
// sanitizer, whose own memory would count, it prints nothing.

#include <malloc.h>

#include <fstream>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "media/image/cost.h"

extern "C" [[gnu::weak]] void __sanitizer_set_report_path(const char*);  // NOLINT

namespace {

int64_t status_bytes(const std::string& name) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != name;) {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes << 10;
}

/// Library code that is paged in meanwhile does not count.
template <class Step>
void report(uint64_t foretold_bytes, const Step& step) {
  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
  const int64_t before = status_bytes("RssAnon:");
  step();
  fmt::print("{} {}\n", foretold_bytes, status_bytes("VmHWM:") - status_bytes("RssFile:") - before);
}

}  // namespace

int main(int count, char** arguments) {
  FOVEAL_CHECK(count == 4);
  if (__sanitizer_set_report_path != nullptr) return 0;
  mallopt(M_MMAP_THRESHOLD, 1 << 17);  // What one step frees is not kept for the next.
  const foveal::File file(arguments[1]);
  std::string bytes(file.size(), '\0');
  file.read_at(0, bytes.data(), bytes.size());
  const foveal::ImageSize target{std::stoi(arguments[2]), std::stoi(arguments[3])};

  const foveal::ImageCost cost = foveal::read_image_cost(bytes, {});
  foveal::Image image;
  report(cost.decoding_bytes, [&] { image = foveal::decode_image(bytes, {}); });
  report(foveal::resizing_bytes(cost.size, target),
         [&] { image = foveal::resize(std::move(image), target, foveal::Resampling::kLanczos); });
}
