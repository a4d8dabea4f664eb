#pragma once

#include <memory>
#include <utility>

#include "ops/backend.h"

namespace foveal {

/// Hands every call on to another back end.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  const Traits& traits() const override { return inner_->traits(); }
  MemoryInfo memory() const override { return inner_->memory(); }
  Buffer allocate(size_t bytes) override { return inner_->allocate(bytes); }
  Buffer allocate_host(size_t bytes) override { return inner_->allocate_host(bytes); }
  void upload(void* to, const void* from, size_t bytes) override {
    inner_->upload(to, from, bytes);
  }
  void download(void* to, const void* from, size_t bytes) override {
    inner_->download(to, from, bytes);
  }
  void copy(void* to, const void* from, size_t bytes) override { inner_->copy(to, from, bytes); }
  void fill(void* to, uint8_t byte, size_t bytes) override { inner_->fill(to, byte, bytes); }
  std::unique_ptr<Event> make_event() override { return inner_->make_event(); }
  std::unique_ptr<Stopwatch> make_stopwatch() override { return inner_->make_stopwatch(); }
  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    return inner_->capture(enqueue);
  }
  std::unique_ptr<Op> make(const OpSpec& spec) override { return inner_->make(spec); }
  void finish_loading() override { inner_->finish_loading(); }
  void run(const RowOp& op) override { inner_->run(op); }

 protected:
  Backend& inner() const { return *inner_; }

 private:
  std::unique_ptr<Backend> inner_;
};

}  // namespace foveal
