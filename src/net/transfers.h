#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "net/http.h"

namespace foveal::net {

/// Many requests at once on the calling thread, over connections that are kept and used again.
/// An event costs the same however many are open. Redirects are not followed, and
/// `Request::cancelled` is not asked: destroying this drops whatever is still open.
class Transfers {
 public:
  struct Outcome {
    Response response;
    std::string failure;  // Why there is no response, or what `on_body` threw; empty otherwise.
    std::exception_ptr error;  // The same, as it was thrown.
  };

  /// Names a transfer until it ends or is dropped.
  using Id = void*;

  /// It may start further requests.
  using OnEnd = std::function<void(Outcome)>;

  Transfers();
  ~Transfers();

  /// The request goes out in the next `advance`. Throws Failure if it cannot be made at all.
  Id start(Request request, OnEnd on_end);

  /// Ends a transfer without calling its `on_end`. Not from within a callback of its `Request`.
  void drop(Id id);

  /// Lets a transfer go on that `Request::has_room` stopped. Throws Failure if it cannot.
  void resume(Id id);

  /// Waits until something happens, but not past `deadline`, and runs the callbacks that are due.
  void advance(std::chrono::steady_clock::time_point deadline);

  /// Ends the wait of the present or the next `advance`. Any thread may call this one.
  void wake() const;

  size_t open() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace foveal::net
