#include "net/http.h"

#include <algorithm>
#include <charconv>
#include <thread>
#include <utility>

#include "base/log.h"
#include "net/exchange.h"

namespace foveal::net {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = Failure::Kind;

constexpr int kMaxRedirects = 10;
constexpr std::chrono::milliseconds kPollInterval{50};

void stop_if(const std::function<bool()>& cancelled) {
  if (cancelled && cancelled()) throw Failure(Kind::kCancelled, "the transfer was cancelled");
}

Response fetch_once(const Request& request, const Url& url, Clock::time_point deadline) {
  const MultiHandle multi = make_multi_handle();
  Exchange exchange(multi.get(), request, url);
  for (int running = 0;;) {
    stop_if(request.cancelled);
    if (Clock::now() > deadline) throw failure_of(CURLE_OPERATION_TIMEDOUT);
    FOVEAL_CHECK(curl_multi_perform(multi.get(), &running) == CURLM_OK);
    if (running > 0) {
      curl_multi_poll(multi.get(), nullptr, 0, kPollInterval.count(), nullptr);
      continue;
    }
    int queued = 0;
    const CURLcode result = curl_multi_info_read(multi.get(), &queued)->data.result;
    if (!exchange.starts_over(result)) return exchange.finish(result);
  }
}

void wait_for(std::chrono::milliseconds time, const std::function<bool()>& cancelled) {
  for (auto polls = time / kPollInterval; polls > 0; --polls) {
    stop_if(cancelled);
    std::this_thread::sleep_for(kPollInterval);
  }
}

/// The number that `text` starts with.
std::optional<uint64_t> leading_number(std::string_view text) {
  uint64_t value = 0;
  const bool parsed = std::from_chars(text.begin(), text.end(), value).ec == std::errc();
  return parsed ? std::optional(value) : std::nullopt;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

std::optional<uint64_t> Response::number(const std::string& name) const {
  return leading_number(header(name));
}

std::optional<std::chrono::seconds> Response::retry_after() const {
  constexpr uint64_t kYearSeconds = uint64_t{365} * 86400;
  // As in `RateLimit: "api";r=0;t=55`: no requests remain, for 55 seconds.
  constexpr std::string_view kSpent = ";r=0;t=";
  std::string limit = header("ratelimit");
  std::erase(limit, ' ');
  const size_t spent = status == 429 ? limit.find(kSpent) : std::string::npos;
  const std::optional<uint64_t> seconds = spent == std::string::npos
                                              ? number("retry-after")
                                              : leading_number(limit.substr(spent + kSpent.size()));
  if (!seconds && status != 429) return std::nullopt;
  return std::chrono::seconds(std::min(seconds.value_or(0), kYearSeconds));
}

bool is_valid_header(std::string_view name, std::string_view value) {
  const auto fits_name = [](unsigned char c) {
    return c > ' ' && c < 0x7f && c != ':' && c != ';';
  };
  const auto fits_value = [](unsigned char c) { return c >= ' ' || c == '\t'; };
  return !name.empty() && std::ranges::all_of(name, fits_name) &&
         std::ranges::all_of(value, fits_value);
}

Response fetch(const Request& request) {
  const auto deadline =
      request.timeout.count() > 0 ? Clock::now() + request.timeout : Clock::time_point::max();
  Url url = request.url;
  for (int redirects = 0;; ++redirects) {
    Response response = fetch_once(request, url, deadline);
    const bool keeps_method = response.status == 307 || response.status == 308;
    if (!response.is_redirect() || (request.method != Method::kGet && !keeps_method)) {
      return response;
    }
    url = redirect_target(url, response, redirects);
    if (request.should_follow && !request.should_follow(response, url)) return response;
  }
}

Url redirect_target(const Url& from, const Response& redirect, int earlier) {
  if (earlier >= kMaxRedirects) {
    throw Failure(Kind::kLasting, fmt::format("it redirects more than {} times", kMaxRedirects));
  }
  std::optional<Url> target = from.follow(redirect.header("location"));
  if (!target) throw Failure(Kind::kForbidden, "it redirects to what is not an http(s) URL");
  return std::move(*target);
}

std::chrono::milliseconds back_off_time(int failures) {
  return kPollInterval * (1 << std::min(failures, 7));
}

void back_off(int failures, const std::function<bool()>& cancelled) {
  wait_for(back_off_time(failures), cancelled);
}

void back_off(const Failure& failure, int failures, const std::function<bool()>& cancelled) {
  using std::chrono::seconds;
  const std::optional<seconds> asked = failure.retry_after();
  if (!asked) return back_off(failures, cancelled);
  // Servers round their figure down. One that keeps refusing gets ever longer pauses.
  const seconds wait = std::max(*asked + seconds(1), seconds(1 << std::clamp(failures - 1, 0, 3)));
  log::warning("{}; waiting {} s before the next try", failure.what(), wait.count());
  wait_for(wait, cancelled);
}

}  // namespace foveal::net
