#include "text/grammar/library.h"

#include <pthread.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/system.h"
#include "text/grammar/budget.h"

namespace foveal {
namespace {

constexpr size_t kStackBytes = size_t{512} << 20;  // Only what is touched takes memory.
constexpr size_t kMostMessageBytes = 400;

struct LibraryCall {
  const std::function<void()>& task;
  GrammarBudget* budget;
  std::string warning;
  std::exception_ptr failure;
};

thread_local LibraryCall* current_call = nullptr;

/// Whether one of xgrammar's warnings can be ignored: escaped punctuation stands for itself, and
/// anchors add nothing to a match of the whole output.
bool is_harmless(std::string_view warning) {
  if (const size_t at = warning.find("Escape sequence"); at != std::string_view::npos) {
    const size_t escaped = warning.find('\\', at) + 1;
    return escaped < warning.size() && !std::isalnum(static_cast<unsigned char>(warning[escaped]));
  }
  return warning.starts_with("Anchor '") ||
         warning.find("but found in the middle") != std::string_view::npos;
}

void* run_call(void* argument) {
  name_thread("foveal-grammar");
  LibraryCall& call = *(current_call = static_cast<LibraryCall*>(argument));
  try {
    const GrammarBudget::Scope scope(call.budget);
    call.task();
  } catch (...) {
    call.failure = std::current_exception();
  }
  return nullptr;
}

}  // namespace

void run_xgrammar(const std::function<void()>& task) {
  LibraryCall call{task, GrammarBudget::current()};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::max(kStackBytes, grammar_limit(kStackBytes)));
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, run_call, &call);
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    throw RequestError(RequestError::Kind::kUnavailable, "",
                       "no thread is free to compile the grammar ({}); try again later",
                       std::strerror(error));
  }
  pthread_join(thread, nullptr);

  // xgrammar may have reworded an interruption, or gone another way because of it.
  if (call.budget) call.budget->check();
  try {
    if (call.failure) std::rethrow_exception(call.failure);
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& fault) {
    throw bad_value("", "cannot be compiled: {}", quote(fault.what(), kMostMessageBytes));
  }
  if (!call.warning.empty()) {
    throw bad_value("", "has a part that cannot be enforced; leave it out: {}",
                    quote(call.warning, kMostMessageBytes));
  }
}

}  // namespace foveal

// With XGRAMMAR_LOG_CUSTOMIZE, xgrammar calls these two instead of writing to stderr.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  // The condition that failed means nothing to a user.
  constexpr std::string_view kEndOfCondition = ") is false: ";
  const size_t end = message.find(kEndOfCondition);
  const size_t start = end == std::string::npos ? 0 : end + kEndOfCondition.size();
  throw std::runtime_error(start < message.size() ? message.substr(start) : message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& message) {
  foveal::LibraryCall* call = foveal::current_call;
  if (call && call->warning.empty() && !foveal::is_harmless(message)) call->warning = message;
}

}  // namespace xgrammar
