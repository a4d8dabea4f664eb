#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/limits.h"

namespace foveal::jinja {

class Provenance;

inline constexpr int kMaxDepth = 1000;

/// The memory and the budget of one rendering. Values are never freed singly, so they copy as plain
/// bytes, may form cycles, and cost no recursion to destroy. While it lives, it is the calling
/// thread's `current()` arena. Passing a limit of `request_limits()` throws TemplateError.
class Arena {
 public:
  /// `provenance` may be null, and then copies of strings are not recorded.
  explicit Arena(Provenance* provenance);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  static Arena& current();

  void spend(uint64_t steps);
  void* allocate(size_t bytes);
  /// Counts memory that is held elsewhere for this rendering.
  void charge(size_t bytes);

  Provenance* provenance() const { return provenance_; }

  /// `left` followed by `right`. A long result keeps spare capacity behind it, so that growing a
  /// string or a list piece by piece takes linear time.
  const std::byte* join(std::span<const std::byte> left, std::span<const std::byte> right);

 private:
  friend class Nesting;

  Provenance* provenance_;
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
  std::span<std::byte> free_;
  std::unordered_map<const std::byte*, size_t> spare_bytes_after_;
  const RequestLimits* limits_ = &request_limits();
  size_t bytes_ = 0;
  uint64_t steps_ = 0;
  int depth_ = 0;
};

/// One level of recursion, which also costs a step.
class Nesting {
 public:
  Nesting();
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --arena_.depth_; }

 private:
  Arena& arena_;
};

inline void spend(uint64_t steps) { Arena::current().spend(steps); }

/// Pays for searching, comparing or copying text.
inline void spend_bytes(size_t bytes) { spend(bytes / 32); }

/// Throws the TemplateError for a rendering that has used up its memory.
[[noreturn]] void fail_for_memory();

/// Throws if one string may not be this long.
void check_text_size(size_t bytes);

template <class T, class... Args>
T& create(Args&&... args) {
  static_assert(std::is_trivially_destructible_v<T>);
  return *new (Arena::current().allocate(sizeof(T))) T{std::forward<Args>(args)...};
}

template <class T>
std::span<T> create_array(size_t count) {
  static_assert(std::is_trivially_destructible_v<T>);
  auto* first = static_cast<T*>(Arena::current().allocate(count * sizeof(T)));
  std::uninitialized_value_construct_n(first, count);
  return {first, count};
}

}  // namespace foveal::jinja
