#include "commands/bench/traffic.h"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <memory>
#include <random>

#include "net/transfers.h"

namespace foveal::load {
namespace {

using SteadyClock = std::chrono::steady_clock;

/// The most requests started between two polls. More would delay the timestamps of arriving tokens,
/// and the sending of requests whose clock already runs.
constexpr int kStartsAtOnce = 8;
constexpr double kProgressSeconds = 0.25;

double seconds_now() {
  return std::chrono::duration<double>(SteadyClock::now().time_since_epoch()).count();
}

SteadyClock::time_point time_at(double seconds) {
  return SteadyClock::time_point(
      std::chrono::ceil<SteadyClock::duration>(std::chrono::duration<double>(seconds)));
}

void send(net::Transfers& transfers, const Target& target, const Shot& shot, Record& record) {
  const auto reader = std::make_shared<RecordReader>(record, target.is_chat());
  net::Request request = target.request_for(shot);
  request.on_body = [reader](const net::Response&, std::string_view bytes) {
    reader->take(bytes, seconds_now());
  };
  transfers.start(std::move(request), [reader](const net::Transfers::Outcome& outcome) {
    reader->end(outcome, seconds_now());
  });
  record.prompt_tokens = shot.prompt_tokens;
  record.sent = seconds_now();
}

}  // namespace

std::vector<double> arrival_times(size_t count, const TrafficOptions& options) {
  std::vector<double> times(count);
  if (std::isinf(options.rate)) return times;
  std::mt19937_64 rng(options.seed);
  const bool is_even = std::isinf(options.burstiness);
  std::gamma_distribution<double> gap(is_even ? 1 : options.burstiness);
  double total = 0;
  for (double& time : times) time = total += is_even ? 1 : gap(rng);
  for (double& time : times) time = (total > 0 ? time / total : 1) * count / options.rate;
  return times;
}

Run play(const Target& target, std::span<const Shot> shots, const TrafficOptions& options) {
  const std::vector<double> offsets = arrival_times(shots.size(), options);
  const size_t most_open = options.max_concurrency ? *options.max_concurrency : shots.size();
  Run run{.records = std::vector<Record>(shots.size())};
  net::Transfers transfers;
  const double start = seconds_now();
  double shown = start;
  for (size_t next = 0; next < shots.size() || transfers.open() > 0;) {
    const auto has_room = [&] { return next < shots.size() && transfers.open() < most_open; };
    const double now = seconds_now();
    for (int i = 0; i < kStartsAtOnce && has_room() && start + offsets[next] <= now; ++i, ++next) {
      run.records[next].due = start + offsets[next];
      send(transfers, target, shots[next], run.records[next]);
    }
    if (options.show_progress && now >= shown + kProgressSeconds) {
      shown = now;
      fmt::print(stderr, "\r\x1b[K{} of {} done, {} open, {:.0f} s", next - transfers.open(),
                 shots.size(), transfers.open(), now - start);
    }
    const double latest = now + kProgressSeconds;
    transfers.advance(time_at(has_room() ? std::min(latest, start + offsets[next]) : latest));
  }
  run.seconds = seconds_now() - start;
  if (options.show_progress) std::fputs("\r\x1b[K", stderr);
  return run;
}

}  // namespace foveal::load
