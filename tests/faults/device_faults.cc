// A device that fails on order. The word in the file of orders is one of:
//
//   hold     It finishes no work while this stands.
//   throw    A few steps later it is lost, and says so in every call.
//   vanish   The same, as soon as it is next waited for.
//   hang     A few steps later it never answers again, not even to free memory or at exit.
//   dead     It never answers, from the start.
//   slow     Each norm takes a tenth of a second to load.
//   illegal  A few steps later a kernel writes to an address that is not mapped. For a GPU.
//   nan      While this stands, images and the token 400 turn into NaN. For a CPU.

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>
#include <utility>

#include "base/error.h"
#include "tests/faults/faulty_backend.h"
#include "tests/faults/forwarding_backend.h"

namespace foveal {
namespace {

constexpr int kStepsBeforeLoss = 6;
constexpr std::chrono::milliseconds kSlowNorm{100};
constexpr TokenId kPoisonedToken = 400;

void nap() { std::this_thread::sleep_for(std::chrono::milliseconds(5)); }

std::atomic<bool> any_device_hangs = false;

/// As a driver does.
void wait_for_devices_at_exit() {
  std::atexit([] {
    while (any_device_hangs) nap();
  });
}

class DeviceState {
 public:
  explicit DeviceState(std::filesystem::path orders) : orders_(std::move(orders)) {
    if (order() == "dead") any_device_hangs = hangs_ = true;
  }

  std::string order() const {
    std::string word;
    std::ifstream(orders_) >> word;
    return word;
  }

  void end_step() {
    while (order() == "hold") nap();
    const std::string word = order();
    if (word == "vanish") throws_ = true;
    answer();
    if (word.empty() || word == "nan" || word == "slow" || ++steps_ < kStepsBeforeLoss) return;
    (word == "hang" ? hangs_ : word == "throw" ? throws_ : strays_) = true;
    if (hangs_) any_device_hangs = true;
    answer();
  }

  void answer() const {
    wait();
    if (throws_) throw DeviceError("the device has fallen off the bus");
  }

  void wait() const {
    while (hangs_) nap();
  }

  bool strays() const { return strays_; }

 private:
  std::filesystem::path orders_;
  std::atomic<int> steps_ = 0;
  std::atomic<bool> hangs_ = false;
  std::atomic<bool> throws_ = false;
  std::atomic<bool> strays_ = false;
};

struct WatchedEvent : Event {
  void record() override { real->record(); }
  void wait() override {
    // Checks at the start make an event for each wait, and are no steps.
    if (std::exchange(was_used, true)) state->end_step();
    real->wait();
  }

  DeviceState* state = nullptr;
  bool was_used = false;
  std::unique_ptr<Event> real;
};

struct PoisonedEmbedding : Embedding {
  void run(const TokenId* ids, const TokenId* latest, Matrix out) const override {
    real->run(ids, latest, out);
    if (state->order() != "nan") return;
    for (int row = 0; row < out.rows; ++row) {
      if (ids[row] == kPoisonedToken) backend->fill(out.at(row), 0xff, sizeof(float));
    }
  }

  Backend* backend = nullptr;
  DeviceState* state = nullptr;
  std::unique_ptr<Embedding> real;
};

class FailingDevice final : public ForwardingBackend {
 public:
  FailingDevice(std::unique_ptr<Backend> inner, std::filesystem::path orders)
      : ForwardingBackend(std::move(inner)), state_(std::move(orders)) {}

  Buffer allocate(size_t bytes) override {
    Buffer real = inner().allocate(bytes);
    const auto release = [this, free = real.get_deleter()](std::byte* data) {
      state_.wait();
      free(data);
    };
    return {real.release(), release};
  }

  void upload(void* to, const void* from, size_t bytes) override {
    state_.answer();
    if (state_.strays()) {
      const Matrix nowhere{.data = static_cast<std::byte*>(to) + (int64_t{1} << 44),
                           .rows = 1,
                           .cols = 64,
                           .stride = 64};
      inner().run(CopyRows{.from = nowhere, .to = nowhere, .count = 1});
    }
    inner().upload(to, from, bytes);
  }

  std::unique_ptr<Event> make_event() override {
    auto event = std::make_unique<WatchedEvent>();
    event->state = &state_;
    event->real = inner().make_event();
    return event;
  }

  std::unique_ptr<Op> make(const OpSpec& spec) override {
    if (std::holds_alternative<Norm::Spec>(spec) && state_.order() == "slow") {
      std::this_thread::sleep_for(kSlowNorm);
    }
    const auto* embedding = std::get_if<Embedding::Spec>(&spec);
    if (embedding == nullptr) return inner().make(spec);
    auto op = std::make_unique<PoisonedEmbedding>();
    op->backend = this;
    op->state = &state_;
    op->real = inner().make<Embedding>(*embedding);
    return op;
  }

  void run(const RowOp& op) override {
    inner().run(op);
    const auto* cut = std::get_if<CutPatches>(&op);
    if (cut != nullptr && state_.order() == "nan") fill(cut->to.data, 0xff, sizeof(float));
  }

 private:
  DeviceState state_;
};

}  // namespace

std::unique_ptr<Backend> with_device_faults(std::unique_ptr<Backend> backend,
                                            std::filesystem::path orders) {
  wait_for_devices_at_exit();
  return std::make_unique<FailingDevice>(std::move(backend), std::move(orders));
}

}  // namespace foveal
