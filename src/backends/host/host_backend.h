#pragma once

#include <string>

#include "ops/backend.h"

namespace foveal {

/// The memory, events and stopwatches of a back end whose device is the host; subclasses add the
/// ops. Work is done before each call returns, and activations are float32.
class HostBackend : public Backend {
 public:
  HostBackend(std::string name, DType model_type, int block_tokens);

  const Traits& traits() const override { return traits_; }
  MemoryInfo memory() const override;
  Buffer allocate(size_t bytes) override;
  Buffer allocate_host(size_t bytes) override;
  void upload(void* to, const void* from, size_t bytes) override;
  void download(void* to, const void* from, size_t bytes) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void fill(void* to, uint8_t byte, size_t bytes) override;
  std::unique_ptr<Event> make_event() override;
  std::unique_ptr<Stopwatch> make_stopwatch() override;
  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override;
  void finish_loading() override {}

 private:
  Traits traits_;
};

}  // namespace foveal
