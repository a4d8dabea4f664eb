// Prints, as one line of JSON, the rates at which this machine's cores read memory and run a large
// float32 product.

#include <fmt/format.h>

#include "backends/cpu/cpu_backend.h"
#include "base/system.h"
#include "cpu_measure.h"

int main() {
  const int threads = foveal::usable_cores();
  const std::string device = foveal::make_cpu_backend({.threads = threads})->traits().name;
  fmt::println(R"({{"device": "{}", "threads": {}, "read_gb_per_s": {:.2f}, "gflops": {:.1f}}})",
               device, threads, foveal::read_bytes_per_second(threads) / 1e9,
               foveal::large_matmul_rate() / 1e9);
}
