#include "net/transfers.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "net/exchange.h"

namespace foveal::net {
namespace {

constexpr long kMostResolverThreads = 256;  // Names that never resolve must not hold up the rest.

}  // namespace

class Transfers::Loop {
 public:
  using Time = std::chrono::steady_clock::time_point;

  Loop() : epoll_(::epoll_create1(EPOLL_CLOEXEC)), bell_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (epoll_ < 0 || bell_ < 0) throw Error("cannot watch connections: {}", std::strerror(errno));
    curl_multi_setopt(multi_.get(), CURLMOPT_RESOLVE_THREADS_MAX, kMostResolverThreads);
    curl_multi_setopt(multi_.get(), CURLMOPT_QUICK_EXIT, 1L);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, &watch);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERDATA, this);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERFUNCTION, &set_timer);
  }

  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  ~Loop() {
    open_.clear();
    multi_.reset();  // It still calls `watch`.
    ::close(epoll_);
    ::close(bell_);
  }

  Id start(Request request, OnEnd on_end) {
    auto transfer = std::make_unique<Transfer>(multi_.get(), std::move(request), std::move(on_end));
    CURL* const handle = transfer->exchange.handle();
    open_.emplace(handle, std::move(transfer));
    return handle;
  }

  void drop(Id id) { open_.erase(id); }

  void resume(Id id) {
    const CURLcode result = curl_easy_pause(id, CURLPAUSE_CONT);
    if (result != CURLE_OK) open_.at(id)->exchange.finish(result);
  }

  void wake() const { ::eventfd_write(bell_, 1); }

  void advance(Time deadline) {
    wait_until(std::min(deadline, timer_));
    std::array<epoll_event, 256> events;
    const int ready = ::epoll_wait(epoll_, events.data(), events.size(), 0);
    for (int i = 0; i < ready; ++i) {
      const uint32_t happened = events[i].events;
      act(events[i].data.fd, (happened & (EPOLLIN | EPOLLHUP) ? CURL_CSELECT_IN : 0) |
                                 (happened & EPOLLOUT ? CURL_CSELECT_OUT : 0) |
                                 (happened & EPOLLERR ? CURL_CSELECT_ERR : 0));
    }
    if (Time::clock::now() >= timer_) {
      timer_ = Time::max();
      act(CURL_SOCKET_TIMEOUT, 0);
    }
    end_finished();
  }

  size_t open() const { return open_.size(); }

 private:
  struct Transfer {
    Transfer(CURLM* multi, Request sent, OnEnd then)
        : request(std::move(sent)),
          on_end(std::move(then)),
          exchange(multi, request, request.url) {}

    Request request;
    OnEnd on_end;
    Exchange exchange;
  };

  static int watch(CURL* /*easy*/, curl_socket_t socket, int what, void* loop, void* /*mine*/) {
    const int epoll = static_cast<Loop*>(loop)->epoll_;
    if (what == CURL_POLL_REMOVE) {
      ::epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
      return 0;
    }
    epoll_event event{.data = {.fd = socket}};
    if (what & CURL_POLL_IN) event.events |= EPOLLIN;
    if (what & CURL_POLL_OUT) event.events |= EPOLLOUT;
    const bool watched = ::epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) == 0 ||
                         ::epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event) == 0;
    return watched ? 0 : -1;
  }

  static int set_timer(CURLM* /*multi*/, long milliseconds, void* loop) {
    static_cast<Loop*>(loop)->timer_ =
        milliseconds < 0 ? Time::max()
                         : Time::clock::now() + std::chrono::milliseconds(milliseconds);
    return 0;
  }

  /// epoll's own time-out counts whole milliseconds, which would make arrivals late.
  void wait_until(Time deadline) const {
    const Time now = Time::clock::now();
    if (deadline <= now) return;
    const int64_t nanoseconds = std::chrono::nanoseconds(deadline - now).count();
    const timespec span{.tv_sec = nanoseconds / 1'000'000'000,
                        .tv_nsec = nanoseconds % 1'000'000'000};
    std::array<pollfd, 2> watched{
        {{.fd = epoll_, .events = POLLIN}, {.fd = bell_, .events = POLLIN}}};
    ::ppoll(watched.data(), watched.size(), &span, nullptr);
    if (eventfd_t rings = 0; watched[1].revents != 0) ::eventfd_read(bell_, &rings);
  }

  void act(curl_socket_t socket, int happened) {
    int running = 0;
    const CURLMcode result = curl_multi_socket_action(multi_.get(), socket, happened, &running);
    if (result != CURLM_OK) throw Error("the HTTP client failed: {}", curl_multi_strerror(result));
  }

  void end_finished() {
    int queued = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &queued)) {
      if (open_.at(message->easy_handle)->exchange.starts_over(message->data.result)) continue;
      std::unique_ptr<Transfer> transfer = std::move(open_.extract(message->easy_handle).mapped());
      Outcome outcome;
      try {
        outcome.response = transfer->exchange.finish(message->data.result);
      } catch (const std::exception& error) {
        outcome.failure = error.what();
        outcome.error = std::current_exception();
      }
      const OnEnd on_end = std::move(transfer->on_end);
      transfer.reset();
      on_end(std::move(outcome));
    }
  }

  MultiHandle multi_ = make_multi_handle();
  int epoll_;
  int bell_;
  Time timer_ = Time::max();
  std::unordered_map<CURL*, std::unique_ptr<Transfer>> open_;
};

Transfers::Transfers() : loop_(std::make_unique<Loop>()) {}
Transfers::~Transfers() = default;

Transfers::Id Transfers::start(Request request, OnEnd on_end) {
  return loop_->start(std::move(request), std::move(on_end));
}

void Transfers::drop(Id id) { loop_->drop(id); }

void Transfers::resume(Id id) { loop_->resume(id); }

void Transfers::wake() const { loop_->wake(); }

void Transfers::advance(std::chrono::steady_clock::time_point deadline) {
  loop_->advance(deadline);
}

size_t Transfers::open() const { return loop_->open(); }

}  // namespace foveal::net
