#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/dtype.h"
#include "base/system.h"
#include "ops/op_list.h"

namespace foveal {

/// Memory from a back end, aligned to 256 bytes and not initialized. Free it before the back end.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// A point in a back end's queue.
class Event {
 public:
  virtual ~Event() = default;

  /// Moves the point to the end of what is enqueued now.
  virtual void record() = 0;

  /// Blocks until the work before the point is done. Any thread may call it.
  virtual void wait() = 0;
};

/// Times a stretch of a back end's queue, without waiting for it.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;

  /// Each marks the end of what is enqueued now.
  virtual void start() = 0;
  virtual void stop() = 0;

  /// Between the marks, once an event after both has been reached. Any thread may call it.
  virtual double seconds() const = 0;
};

/// Recorded work that can be enqueued again at a fraction of the cost.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch() = 0;
};

/// One device and its queue of work, used by one thread at a time.
///
/// Ops are made at load, which chooses kernels, reads weights and reserves scratch memory. After
/// `finish_loading`, running an op only enqueues work: it never allocates, waits or reads a device
/// value. Work runs in the order enqueued; a host back end does it before returning. Every op
/// accepts zero rows. Ops must not outlive their back end.
class Backend {
 public:
  struct Traits {
    std::string name;       // For the log, such as "cuda (NVIDIA H100 80GB HBM3)".
    DType model_type;       // Of weights and the cache. Every parameter is rounded to it.
    DType activation_type;  // Of the values passed between ops.
    int block_tokens = 0;   // Tokens in one page of an attention layer.
    bool uses_graphs = false;
    bool fp8_activations = false;  // Whether its GEMMs take `WeightFormat::fp8_activations`.
  };

  virtual ~Backend() = default;

  virtual const Traits& traits() const = 0;
  virtual MemoryInfo memory() const = 0;

  /// Device memory. Throws LoadError with the bytes needed and free if there is too little.
  virtual Buffer allocate(size_t bytes) = 0;

  /// Host memory that `download` can write.
  virtual Buffer allocate_host(size_t bytes) = 0;

  /// `from` is any host memory, and may be reused as soon as this returns.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;

  /// `to` comes from `allocate_host`, and is filled once a later event is reached.
  virtual void download(void* to, const void* from, size_t bytes) = 0;

  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void fill(void* to, uint8_t byte, size_t bytes) = 0;

  struct Copy {
    std::byte* to;
    const std::byte* from;
  };

  /// Copies pages, in order. Each starts on 16 bytes and has a multiple of 16, and any two are the
  /// same or apart.
  virtual void copy_pages(std::span<const Copy> copies, size_t page_bytes) {
    for (const Copy& each : copies) copy(each.to, each.from, page_bytes);
  }

  virtual std::unique_ptr<Event> make_event() = 0;
  virtual std::unique_ptr<Stopwatch> make_stopwatch() = 0;

  /// Records the ops, copies and fills that `enqueue` issues, without running them. Only where
  /// `uses_graphs`; uploads, segment attention and the sampler cannot be recorded.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) = 0;

  /// Returns an op of the spec's `Interface`. Callers use the typed form below.
  virtual std::unique_ptr<Op> make(const OpSpec& spec) = 0;

  /// As in `backend.make<Linear>({.weight = weight, .max_rows = 8})`.
  template <class Interface>
  std::unique_ptr<Interface> make(const typename Interface::Spec& spec) {
    return std::unique_ptr<Interface>(static_cast<Interface*>(make(OpSpec(spec)).release()));
  }

  /// Waits for the weights of the ops made so far and reserves their scratch memory. More ops may
  /// be made, and this called again, until a graph is captured.
  virtual void finish_loading() = 0;

  virtual void run(const RowOp& op) = 0;
};

}  // namespace foveal
