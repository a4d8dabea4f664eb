#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "ops/backend.h"

namespace foveal {

/// Device memory for the values inside one pass, handed out like a stack. The same calls give the
/// same addresses, which lets a pass be captured as a graph.
class Workspace {
 public:
  /// Gives back, when it ends, all that was taken since it began. Work already enqueued on that
  /// memory is safe, because the queue runs in order.
  class Scope {
   public:
    explicit Scope(Workspace& workspace) : workspace_(workspace), used_(workspace.used_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { workspace_.used_ = used_; }

   private:
    Workspace& workspace_;
    size_t used_;
  };

  Workspace(Backend& backend, size_t bytes);

  /// The capacity that holds pieces of these sizes at once.
  static size_t bytes_for(std::initializer_list<size_t> pieces);

  Backend& backend() const { return backend_; }

  /// The most that was ever in use.
  size_t peak_bytes() const { return peak_; }

  std::byte* take(size_t bytes);
  Matrix matrix(int rows, int cols, DType dtype);
  Matrix activations(int rows, int cols);

  template <class T>
  T* array(size_t count) {
    return reinterpret_cast<T*>(take(count * sizeof(T)));
  }

  /// Uploads `values`, into space for at least `capacity` of them.
  template <class T>
  Mirrored<T> upload(std::span<const T> values, size_t capacity = 0) {
    T* device = array<T>(std::max(values.size(), capacity));
    if (!values.empty()) backend_.upload(device, values.data(), values.size_bytes());
    return {values, device};
  }

 private:
  Backend& backend_;
  Buffer memory_;
  size_t capacity_;
  size_t used_ = 0;
  size_t peak_ = 0;
};

}  // namespace foveal
