#include "text/grammar/budget.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/limits.h"
#include "base/system.h"

namespace foveal {
namespace {

constexpr size_t kUsualCompileBytes = size_t{512} << 20;

// Reading a thread's clock is a system call, so it is done only so often.
constexpr int kCheckpointsPerCheck = 512;
constexpr size_t kBytesPerCheck = 16 << 10;

/// What the calling thread has not yet added to its budget.
struct Tab {
  GrammarBudget* budget = nullptr;
  int64_t since_nanoseconds = 0;
  size_t bytes = 0;
  int checkpoints = 0;
};

thread_local Tab tab;

}  // namespace

size_t grammar_limit(size_t usual) {
  return std::max<size_t>(usual * request_limits().grammar_size / RequestLimits().grammar_size, 1);
}

GrammarBudget::GrammarBudget(std::optional<std::chrono::milliseconds> trial,
                             std::function<bool()> is_unwanted)
    : trial_(trial),
      is_unwanted_(std::move(is_unwanted)),
      most_time_(request_limits().grammar_time),
      most_bytes_(grammar_limit(kUsualCompileBytes)) {}

GrammarBudget::Scope::Scope(GrammarBudget* budget) : outer_(tab.budget) {
  settle();
  tab.budget = budget;
}

GrammarBudget::Scope::~Scope() {
  settle();
  tab.budget = outer_;
}

GrammarBudget* GrammarBudget::current() { return tab.budget; }

void GrammarBudget::settle() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  const int64_t now = int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
  if (tab.budget) {
    tab.budget->nanoseconds_ += now - tab.since_nanoseconds;
    tab.budget->bytes_ += tab.bytes;
  }
  tab = {.budget = tab.budget, .since_nanoseconds = now};
}

void GrammarBudget::checkpoint(size_t bytes) {
  Tab& own = tab;
  if (!own.budget) return;
  own.bytes += bytes;
  if (++own.checkpoints < kCheckpointsPerCheck && own.bytes < kBytesPerCheck) return;
  settle();
  own.budget->check();
}

void GrammarBudget::check() const {
  const std::chrono::nanoseconds time(nanoseconds_);
  if (time > most_time_) {
    throw bad_value("",
                    "takes more than {} s of CPU time to compile; use fewer or shorter bounds on "
                    "lengths and counts, or raise FOVEAL_GRAMMAR_COMPILE_TIMEOUT",
                    std::chrono::duration<double>(most_time_).count());
  }
  if (bytes_ > most_bytes_) {
    throw bad_value("", "needs more than {} to compile; simplify it, or raise {}",
                    format_bytes(most_bytes_), "FOVEAL_MAX_GRAMMAR_SIZE");
  }
  if (is_unwanted_ && is_unwanted_()) {
    throw RequestError(RequestError::Kind::kUnavailable, "", "the request was cancelled");
  }
  if (trial_ && time > *trial_) throw TrialExpired();
}

bool GrammarBudget::is_exhausted() const {
  return std::chrono::nanoseconds(nanoseconds_) > most_time_ || bytes_ > most_bytes_;
}

}  // namespace foveal

// The calls that cmake/grammar.cmake adds to xgrammar.
namespace xgrammar {

void Checkpoint(size_t bytes) { foveal::GrammarBudget::checkpoint(bytes); }

void* CurrentBudget() { return foveal::GrammarBudget::current(); }

void RunUnderBudget(void* budget, const std::function<void()>& task) {
  auto* const own = static_cast<foveal::GrammarBudget*>(budget);
  const foveal::GrammarBudget::Scope scope(own);
  if (own) own->check();
  task();
}

}  // namespace xgrammar
