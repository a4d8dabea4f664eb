#pragma once

#include <cstdint>
#include <optional>

#include "base/error.h"

namespace foveal {

/// Counts the unfinished requests, and the prompt tokens of those that have no output yet, against
/// --max-num-queued-reqs and --max-num-queued-tokens.
class Backlog {
 public:
  struct Limits {
    std::optional<int> requests;
    std::optional<int64_t> tokens;
  };

  explicit Backlog(Limits limits) : limits_(limits) {}

  /// Throws unless `requests` more may enter; the error is kUnavailable only if waiting can help.
  /// Their own tokens do not count, so a long prompt gets in once the others are through. `pending`
  /// counts requests that are about to enter, which come first.
  void require_room(int64_t requests, int64_t pending) {
    if (limits_.requests && requests > *limits_.requests) {
      throw bad_value("n",
                      "times the prompts makes {} sequences, but --max-num-queued-reqs is {}; "
                      "split the request, or raise that limit",
                      requests, *limits_.requests);
    }
    if (limits_.tokens == 0) {
      throw bad_value("", "no prompt can be queued, since --max-num-queued-tokens is 0; raise it");
    }
    if (limits_.requests && requests_ + pending + requests > *limits_.requests) {
      ++rejected_for_requests_;
      throw RequestError(RequestError::Kind::kUnavailable, "",
                         "the queue is full: {} sequences are waiting or running, this request "
                         "adds {}, and --max-num-queued-reqs is {}; try again later",
                         requests_ + pending, requests, *limits_.requests);
    }
    if (limits_.tokens && tokens_ >= *limits_.tokens) {
      ++rejected_for_tokens_;
      throw RequestError(RequestError::Kind::kUnavailable, "",
                         "the queue is full: {} prompt tokens are waiting, and "
                         "--max-num-queued-tokens is {}; try again later",
                         tokens_, *limits_.tokens);
    }
  }

  void add(int prompt_tokens) {
    ++requests_;
    tokens_ += prompt_tokens;
  }

  void remove(int requests, int prompt_tokens) {
    requests_ -= requests;
    tokens_ -= prompt_tokens;
  }

  int64_t rejected_for_requests() const { return rejected_for_requests_; }
  int64_t rejected_for_tokens() const { return rejected_for_tokens_; }

 private:
  Limits limits_;
  int64_t requests_ = 0;
  int64_t tokens_ = 0;
  int64_t rejected_for_requests_ = 0;
  int64_t rejected_for_tokens_ = 0;
};

}  // namespace foveal
