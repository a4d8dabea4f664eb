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
  std::unique_ptr<Embedding> make_embedding(const Embedding::Spec& spec) override {
    return inner_->make_embedding(spec);
  }
  std::unique_ptr<Linear> make_linear(const Linear::Spec& spec) override {
    return inner_->make_linear(spec);
  }
  std::unique_ptr<Norm> make_norm(const Norm::Spec& spec) override {
    return inner_->make_norm(spec);
  }
  std::unique_ptr<PagedAttention> make_attention(const PagedAttention::Spec& spec) override {
    return inner_->make_attention(spec);
  }
  std::unique_ptr<SegmentAttention> make_attention(const SegmentAttention::Spec& spec) override {
    return inner_->make_attention(spec);
  }
  std::unique_ptr<DeltaRule> make_delta_rule(const DeltaRule::Spec& spec) override {
    return inner_->make_delta_rule(spec);
  }
  std::unique_ptr<Experts> make_experts(const Experts::Spec& spec) override {
    return inner_->make_experts(spec);
  }
  std::unique_ptr<Sampler> make_sampler(const Sampler::Spec& spec) override {
    return inner_->make_sampler(spec);
  }
  void finish_loading() override { inner_->finish_loading(); }
  void run(const CopyRows& op) override { inner_->run(op); }
  void run(const BlendRows& op) override { inner_->run(op); }
  void run(const GateRows& op) override { inner_->run(op); }
  void run(const CutPatches& op) override { inner_->run(op); }

 protected:
  Backend& inner() const { return *inner_; }

 private:
  std::unique_ptr<Backend> inner_;
};

}  // namespace foveal
