#include "media/source/downloads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/system.h"
#include "net/transfers.h"
#include "net/url.h"

namespace foveal {
namespace {

using Clock = std::chrono::steady_clock;
using net::Failure;

constexpr std::chrono::milliseconds kSweepInterval{50};

/// One URL, over all its tries and redirects.
struct Download {
  /// A proxy resolves names itself. So once a request turns out to need one, its host is resolved
  /// and judged here, and then it is sent again.
  enum class Leg { kDirect, kResolving, kProxied };

  Downloads::Order order;
  Url first;
  Url current = first;
  int failures = 0;
  int redirects = 0;
  Leg leg = Leg::kDirect;
  std::string address;  // What `current` was resolved to for a proxy, if it could be.
  std::optional<net::Transfers::Id> transfer;  // None between tries.
  Clock::time_point due;                       // The try's deadline, or the start of the next.
  std::string body;
  uint64_t room_bytes = 0;  // Granted so far. A later try uses them again.
  std::optional<Clock::time_point> waiting_since;

  void follow(const net::Response& redirect) {
    using enum Failure::Kind;
    if (!order.access.follow_redirects) {
      throw Failure(kForbidden,
                    "it redirects, and redirects are off; give the final URL, or set "
                    "VLLM_MEDIA_URL_ALLOW_REDIRECTS");
    }
    current = net::redirect_target(current, redirect, redirects++);
    leg = Leg::kDirect;
  }

  /// A host that a redirect leads to is not quoted, since it is part of what was fetched.
  AddressClass reach() const {
    if (const auto allowed = allowed_reach(order.access, current.host())) return *allowed;
    throw Failure(Failure::Kind::kForbidden,
                  "it redirects to a host that is not among --allowed-media-domains");
  }

  /// Whether the proxy is given the checked address instead of the name, so that DNS cannot give it
  /// another answer. With https, checking the certificate already rules that out.
  bool is_pinned() const {
    return leg == Leg::kProxied && reach() == AddressClass::kPublic &&
           current.origin().starts_with("http:");
  }

  /// Moves to the next leg if `outcome` ends one that is not the last.
  bool next_leg(const net::Transfers::Outcome& outcome) {
    try {
      if (outcome.error) std::rethrow_exception(outcome.error);
      if (leg != Leg::kResolving) return false;
      address = outcome.response.addresses.at(0);
    } catch (const Failure& failure) {
      if (failure.kind() == Failure::Kind::kProxied) {
        leg = Leg::kResolving;
        return true;
      }
      if (leg != Leg::kResolving || failure.kind() == Failure::Kind::kGuardedAddress) throw;
      if (reach() == AddressClass::kPublic) {
        throw Failure(Failure::Kind::kGuardedAddress,
                      "it leads to a name that does not resolve on this machine, so the proxy "
                      "might take it to a private address");
      }
    }
    leg = Leg::kProxied;
    return true;
  }

  void check(const net::Response& response) const {
    using enum Failure::Kind;
    if (!response.ok()) {
      throw Failure(response.status >= 500 ? kTransient : kLasting,
                    fmt::format("the server answered with status {}", response.status));
    }
    if (body.empty()) throw Failure(kLasting, "the server sent nothing");
  }

  Failure timeout() const {
    return {Failure::Kind::kTransient,
            fmt::format("the server took too long, over {} s for a try; use a faster one, or "
                        "raise {}",
                        std::chrono::duration<double>(order.access.timeout).count(),
                        order.timeout_variable)};
  }

  RequestError explain(const Failure& failure) const {
    using enum Failure::Kind;
    const Failure::Kind kind = failure.kind();
    std::string_view remedy;
    if (kind == kTooLarge) {
      remedy = "; send a smaller file, or raise VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB";
    } else if (kind == kGuardedAddress) {
      remedy = "; send the media as a data: URL, or name that host in --allowed-media-domains";
    } else if (is_pinned()) {
      remedy =
          "; if the proxy allows no tunnel for plain http, use https, or name the host in "
          "--allowed-media-domains";
    }
    const bool refused = kind == kTooLarge || kind == kForbidden || kind == kGuardedAddress;
    return {refused ? RequestError::Kind::kBadValue : RequestError::Kind::kUnusableUrl,
            "",
            "cannot fetch {}: {}{}",
            first.shown(),
            failure.what(),
            remedy};
  }
};

}  // namespace

class Downloads::Loop {
 public:
  Loop() : thread_([this] { run(); }) {}
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  ~Loop() {
    stopping_ = true;
    transfers_.wake();
    thread_.join();
  }

  void start(Download download) {
    post([this, download = std::move(download)]() mutable {
      const uint64_t id = next_id_++;
      open_.emplace(id, std::move(download));
      attempt(id, [&](Download& added) { begin_try(id, added); });
    });
  }

 private:
  void post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    inbox_.push_back(std::move(task));
    transfers_.wake();
  }

  void run() {
    name_thread("foveal-download");
    while (!stopping_) {
      try {
        turn();
      } catch (const std::exception& error) {  // What is open still ends, by its deadline.
        log::error("fetching media failed: {}", error.what());
      }
    }
  }

  void turn() {
    if (Clock::now() >= next_sweep_) sweep();
    transfers_.advance(open_.empty() ? Clock::now() + std::chrono::hours(1) : next_sweep_);
    std::unique_lock lock(mutex_);
    const auto tasks = std::exchange(inbox_, {});
    lock.unlock();
    for (const std::function<void()>& task : tasks) task();
  }

  void sweep() {
    const Clock::time_point now = Clock::now();
    next_sweep_ = now + kSweepInterval;
    for (auto next = open_.begin(); next != open_.end();) {
      const uint64_t id = (next++)->first;
      attempt(id, [&](Download& download) {
        if (download.order.cancelled()) {
          throw Failure(Failure::Kind::kCancelled, "the transfer was cancelled");
        }
        if (download.waiting_since || now < download.due) return;
        if (download.transfer) throw download.timeout();
        begin_try(id, download);
      });
    }
  }

  /// Runs `step` if the download is still open. What it throws ends the try or the download.
  template <class Step>
  void attempt(uint64_t id, const Step& step) {
    const auto found = open_.find(id);
    if (found == open_.end()) return;
    Download& download = found->second;
    try {
      step(download);
    } catch (const Failure& failure) {
      if (failure.kind() != Failure::Kind::kTransient ||
          ++download.failures >= download.order.access.tries) {
        return end(id, std::make_exception_ptr(download.explain(failure)));
      }
      drop_transfer(download);
      download.due = Clock::now() + net::back_off_time(download.failures);
    } catch (...) {
      end(id, std::current_exception());
    }
  }

  void begin_try(uint64_t id, Download& download) {
    download.current = download.first;
    download.redirects = 0;
    download.leg = Download::Leg::kDirect;
    download.body.clear();
    download.due = Clock::now() + download.order.access.timeout;
    send(id, download);
  }

  void send(uint64_t id, Download& download) {
    const AddressClass reach = download.reach();
    const bool needs_no_lookup =
        reach == AddressClass::kLinkLocal || classify_address(download.current.host());
    net::Request request{
        .url = download.current,
        .max_bytes = download.order.access.max_bytes,
        .stall_timeout = {},
        .reach = reach,
        .may_use_proxy = needs_no_lookup || download.leg == Download::Leg::kProxied,
        .only_resolves = download.leg == Download::Leg::kResolving,
        .connect_to = download.is_pinned() ? download.address : "",
        .on_body = [&download](const net::Response&,
                               std::string_view bytes) { download.body += bytes; },
        .has_room = [this, id, &download](size_t bytes) { return has_room(id, download, bytes); }};
    download.transfer =
        transfers_.start(std::move(request), [this, id](const net::Transfers::Outcome& outcome) {
          attempt(id, [&](Download& ended) { receive(id, ended, outcome); });
        });
  }

  void receive(uint64_t id, Download& download, const net::Transfers::Outcome& outcome) {
    download.transfer.reset();
    if (download.next_leg(outcome)) return send(id, download);
    if (outcome.response.is_redirect()) {
      download.follow(outcome.response);
      return send(id, download);
    }
    download.check(outcome.response);
    end(id, nullptr);
  }

  bool has_room(uint64_t id, Download& download, size_t bytes) {
    const uint64_t needed = download.body.size() + bytes;
    if (needed <= download.room_bytes) return true;
    if (download.waiting_since) return false;
    const auto granted = [this, id, needed] { post([this, id, needed] { resume(id, needed); }); };
    if (!download.order.reserve_bytes(needed - download.room_bytes, granted)) {
      download.waiting_since = Clock::now();
      return false;
    }
    download.room_bytes = needed;
    return true;
  }

  void resume(uint64_t id, uint64_t room_bytes) {
    attempt(id, [&](Download& download) {
      download.room_bytes = room_bytes;
      const Clock::duration waited = Clock::now() - *std::exchange(download.waiting_since, {});
      if (!download.transfer) return;
      download.due += waited;
      transfers_.resume(*download.transfer);
    });
  }

  void drop_transfer(Download& download) {
    if (const auto transfer = std::exchange(download.transfer, {})) transfers_.drop(*transfer);
  }

  void end(uint64_t id, const std::exception_ptr& error) {
    const auto node = open_.extract(id);
    Download& download = node.mapped();
    drop_transfer(download);
    download.order.done(error ? std::string() : std::move(download.body), error);
  }

  std::unordered_map<uint64_t, Download> open_;
  net::Transfers transfers_;  // Its callbacks refer to `open_`.
  uint64_t next_id_ = 0;
  Clock::time_point next_sweep_;

  std::mutex mutex_;
  std::vector<std::function<void()>> inbox_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

Downloads::Downloads() : loop_(std::make_unique<Loop>()) {}
Downloads::~Downloads() = default;

void Downloads::start(Order order) {
  std::optional<Url> url = Url::parse(trimmed(order.url));
  if (!url) throw bad_value("", "the URL is malformed; write it as https://host/path");
  if (!allowed_reach(order.access, url->host())) {
    throw bad_value("", "the host {} is not among --allowed-media-domains", quote(url->host()));
  }
  loop_->start({.order = std::move(order), .first = std::move(*url)});
}

}  // namespace foveal
