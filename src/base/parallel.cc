#include "base/parallel.h"

#include <future>
#include <vector>

namespace foveal {

void in_parallel(int count, const std::function<void(int)>& body) {
  std::vector<std::future<void>> others;  // Each waits for its thread when it is destroyed.
  for (int i = 1; i < count; ++i) others.push_back(std::async(std::launch::async, body, i));
  if (count > 0) body(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace foveal
