// An input is the end of a Matroska file.

#include <vector>

#include "media/video/last_cluster.h"
#include "tests/fuzz/harness.h"

namespace foveal::fuzz {

void test_input(std::string_view input) {
  // Only the last cluster counts. The copy has no spare bytes, so a read past its end is caught.
  const std::string longer = "\x1f\x43\xb6\x75" + std::string(input);
  const std::vector<char> exact(longer.begin(), longer.end());
  const ClusterEnd end = read_last_cluster({exact.data(), exact.size()});
  FOVEAL_CHECK(end == read_last_cluster("\x1f\x43\xb6\x75\x8c\xa3" + longer));
}

}  // namespace foveal::fuzz
