#include "server/api/http_metrics.h"

#include <fmt/format.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/summary.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

namespace foveal {
namespace {

/// Probes and scrapes are not counted, since they would outnumber the requests that do work.
constexpr std::string_view kUncountedRoutes[] = {"/metrics", "/health",      "/load",  "/ping",
                                                 "/version", "/server_info", "/status"};

constexpr std::string_view kKnownMethods[] = {"GET",    "HEAD",    "POST", "PUT",
                                              "DELETE", "OPTIONS", "PATCH"};

template <class Metric>
prometheus::Family<Metric>& add_family(prometheus::Registry& registry, const char* name,
                                       const char* help) {
  return prometheus::detail::Builder<Metric>().Name(name).Help(help).Register(registry);
}

}  // namespace

struct HttpMetrics::Series {
  using Counter = prometheus::Counter;
  using Histogram = prometheus::Histogram;
  using Summary = prometheus::Summary;

  prometheus::Registry registry;
  prometheus::Family<Counter>& requests = add_family<Counter>(
      registry, "http_requests_total", "Requests, by route, method and class of status.");
  prometheus::Family<Summary>& request_bytes =
      add_family<Summary>(registry, "http_request_size_bytes", "The bodies of requests, by route.");
  prometheus::Family<Summary>& response_bytes =
      add_family<Summary>(registry, "http_response_size_bytes", "The bodies of replies, by route.");
  prometheus::Family<Histogram>& seconds =
      add_family<Histogram>(registry, "http_request_duration_seconds",
                            "Time to the end of a reply, by route and method.");
  Histogram& fine_seconds =
      add_family<Histogram>(registry, "http_request_duration_highr_seconds",
                            "Time to the end of a reply, on all routes and in fine buckets.")
          .Add({}, Histogram::BucketBoundaries{0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5,
                                               0.75, 1,     1.5,  2,     2.5, 3,    3.5,
                                               4,    4.5,   5,    7.5,   10,  30,   60});
};

HttpMetrics::HttpMetrics() : series_(std::make_unique<Series>()) {}

HttpMetrics::~HttpMetrics() = default;

void HttpMetrics::count(const http::AnsweredRequest& request, std::string_view route) {
  if (std::ranges::count(kUncountedRoutes, route) > 0) return;
  const std::string method =
      std::ranges::count(kKnownMethods, request.method) > 0 ? request.method : "other";
  prometheus::Labels labels{{"handler", route.empty() ? "none" : std::string(route)}};
  const prometheus::Summary::Quantiles none;
  series_->request_bytes.Add(labels, none).Observe(static_cast<double>(request.request_bytes));
  series_->response_bytes.Add(labels, none).Observe(static_cast<double>(request.response_bytes));
  labels.emplace("method", method);
  series_->seconds.Add(labels, prometheus::Histogram::BucketBoundaries{0.1, 0.5, 1})
      .Observe(request.seconds);
  series_->fine_seconds.Observe(request.seconds);
  labels.emplace("status", fmt::format("{}xx", request.status / 100));
  series_->requests.Add(labels).Increment();
}

std::string HttpMetrics::text() const {
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

}  // namespace foveal
