#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/error.h"

namespace foveal {

/// A limit on the size of grammars, which is `usual` unless FOVEAL_MAX_GRAMMAR_SIZE is set.
size_t grammar_limit(size_t usual);

/// A compilation has passed its trial time: a short CPU time that tells quick grammars from slow
/// ones. The grammar may still compile within the full limit.
class TrialExpired : public Error {
 public:
  TrialExpired() : Error("the grammar is not a quick one") {}
};

/// The CPU time and the memory that one compilation may take, on all of its threads. xgrammar is
/// built with calls of `checkpoint` in its long loops; see cmake/grammar.cmake.
class GrammarBudget {
 public:
  /// If a `trial` time is given, passing it throws TrialExpired. `is_unwanted` may be null; any
  /// thread may call it.
  GrammarBudget(std::optional<std::chrono::milliseconds> trial, std::function<bool()> is_unwanted);

  /// While it lives, the calling thread's work counts against a budget, or with null against none.
  class Scope {
   public:
    explicit Scope(GrammarBudget* budget);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    GrammarBudget* outer_;
  };

  /// The calling thread's; null if it has none.
  static GrammarBudget* current();

  /// Counts `bytes` and the time so far against the current budget, and now and then checks it.
  static void checkpoint(size_t bytes);

  /// Throws TrialExpired, or RequestError once a limit is passed or the grammar is unwanted.
  void check() const;

  /// Whether a limit has been passed, so that another try would fail too.
  bool is_exhausted() const;

 private:
  static void settle();

  std::optional<std::chrono::milliseconds> trial_;
  std::function<bool()> is_unwanted_;
  std::chrono::milliseconds most_time_;
  size_t most_bytes_;
  std::atomic<int64_t> nanoseconds_ = 0;
  std::atomic<size_t> bytes_ = 0;
};

}  // namespace foveal
