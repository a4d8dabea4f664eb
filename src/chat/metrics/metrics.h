#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "chat/metrics/front_end_metrics.h"
#include "chat/metrics/stats_log.h"
#include "chat/options.h"
#include "chat/output/reply.h"
#include "chat/pending_requests.h"
#include "engine/engine.h"

namespace foveal {

/// Prometheus metrics under vLLM's names, with an `engine` label for each replica, and the periodic
/// stats log. One thread records, except where noted; any may render.
class Metrics {
 public:
  using Clock = std::chrono::steady_clock;

  /// What is remembered of one choice from delta to delta.
  struct Timeline {
    Clock::time_point arrival;
    int prompt_tokens = 0;
    int max_tokens = 0;
    int replica = 0;        // Set before anything is recorded.
    int cached_tokens = 0;  // Of the prompt. Set before its first token is recorded.
    int preemptions = 0;
    int tokens = 0;
    Clock::time_point first_token;
    Clock::time_point last_token;
  };

  /// The arguments must outlive it. Pending requests, having no replica, count under the first.
  Metrics(const Engine& engine, const PendingRequests& pending, const ChatOptions& options);
  ~Metrics();

  void record(Timeline& timeline, const RequestUpdate::Times& times, const ChoiceDelta& delta);

  /// Once for each choice that had not ended when its request failed.
  void record_error(int replica);

  /// Once for each choice whose logits were not finite.
  void record_corruption(int replica);

  /// Once all of a prompt's `n` choices have ended.
  void record_prompt(int replica, int n, int longest_output);

  /// Any thread may call it. Replicas share the media cache, which counts towards the first.
  void record_media_lookup(bool hit);

  /// As above, for one file's fetch or one item's decoding and resizing, from `start` until now.
  void record_media_fetch(Clock::time_point start);
  void record_media_decoding(Clock::time_point start);

  FrontEndMetrics& front_end() { return front_end_; }

  /// Over all replicas.
  LoadReading load() const;

  /// In Prometheus' text format.
  std::string render(const std::string& model_name);

 private:
  struct Series;

  SchedulerStats with_pending(SchedulerStats stats) const;
  SchedulerStats stats_of(size_t replica) const;

  const Engine* engine_;
  const PendingRequests* pending_;
  std::vector<std::unique_ptr<Series>> series_;  // For each replica.
  FrontEndMetrics front_end_;
  std::jthread stats_log_;
};

}  // namespace foveal
