#pragma once

#include <coroutine>
#include <utility>

namespace foveal {

/// A vision tower's run over some items, as a coroutine, so that decode steps can come between its
/// blocks. The tower does `co_yield share` after each block, with the share of its work that is
/// enqueued. Across a `co_yield` it keeps values only in its workspace, not in `Matrix::rounded`.
class [[nodiscard]] EncoderPass {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name.
    double share = 0;

    EncoderPass get_return_object() { return EncoderPass(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(double enqueued) {
      share = enqueued;
      return {};
    }
    void return_void() {}
    void unhandled_exception() { throw; }
  };

  EncoderPass(EncoderPass&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  EncoderPass& operator=(EncoderPass&&) = delete;
  ~EncoderPass() {
    if (handle_) handle_.destroy();
  }

  /// Enqueues work until at least `share` of it is enqueued.
  void run_until(double share) {
    while (!handle_.done() && handle_.promise().share < share) handle_.resume();
  }

  void finish() {
    while (!handle_.done()) handle_.resume();
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit EncoderPass(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace foveal
