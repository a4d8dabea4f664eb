#include "backends/host/host_backend.h"

#include <chrono>
#include <cstring>
#include <utility>

#include "backends/host/memory.h"
#include "base/error.h"

namespace foveal {
namespace {

/// The queue is always empty, so every point in it has been reached.
class ReachedEvent final : public Event {
 public:
  void record() override {}
  void wait() override {}
};

class HostStopwatch final : public Stopwatch {
 public:
  void start() override { start_ = std::chrono::steady_clock::now(); }
  void stop() override { elapsed_ = std::chrono::steady_clock::now() - start_; }
  double seconds() const override { return elapsed_.count(); }

 private:
  std::chrono::steady_clock::time_point start_;
  std::chrono::duration<double> elapsed_{};
};

}  // namespace

HostBackend::HostBackend(std::string name, DType model_type, int block_tokens)
    : traits_{.name = std::move(name),
              .model_type = model_type,
              .activation_type = DType::kFloat32,
              .block_tokens = block_tokens} {}

MemoryInfo HostBackend::memory() const { return host_memory(); }

Buffer HostBackend::allocate(size_t bytes) { return allocate_host_memory(bytes); }

Buffer HostBackend::allocate_host(size_t bytes) { return allocate_host_memory(bytes); }

void HostBackend::upload(void* to, const void* from, size_t bytes) { copy(to, from, bytes); }

void HostBackend::download(void* to, const void* from, size_t bytes) { copy(to, from, bytes); }

void HostBackend::copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memmove(to, from, bytes);
}

void HostBackend::fill(void* to, uint8_t byte, size_t bytes) {
  if (bytes > 0) std::memset(to, byte, bytes);
}

std::unique_ptr<Event> HostBackend::make_event() { return std::make_unique<ReachedEvent>(); }

std::unique_ptr<Stopwatch> HostBackend::make_stopwatch() {
  return std::make_unique<HostStopwatch>();
}

std::unique_ptr<Graph> HostBackend::capture(const std::function<void()>& /*enqueue*/) {
  throw InternalError("the {} back end has no graphs", traits_.name);
}

}  // namespace foveal
