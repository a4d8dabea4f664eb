#include "net/http.h"

#include <algorithm>
#include <charconv>
#include <thread>
#include <utility>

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
    if (running == 0) break;
    curl_multi_poll(multi.get(), nullptr, 0, kPollInterval.count(), nullptr);
  }
  int queued = 0;
  return exchange.finish(curl_multi_info_read(multi.get(), &queued)->data.result);
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

std::optional<uint64_t> Response::number(const std::string& name) const {
  const std::string text = header(name);
  uint64_t value = 0;
  const bool parsed =
      std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
  return parsed ? std::optional(value) : std::nullopt;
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
  for (auto polls = back_off_time(failures) / kPollInterval; polls > 0; --polls) {
    stop_if(cancelled);
    std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace foveal::net
