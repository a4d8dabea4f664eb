#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/http/http_server.h"

namespace foveal {

/// The `http_*` series of /metrics, with the names, labels and buckets that vLLM has from
/// prometheus-fastapi-instrumentator. Any thread may call it.
class HttpMetrics {
 public:
  HttpMetrics();
  ~HttpMetrics();

  /// `route` is the path of the route that was asked for, or empty if there is none. Labels never
  /// hold a client's own text, so that no client can add series without end.
  void count(const http::AnsweredRequest& request, std::string_view route);

  /// In Prometheus' text format.
  std::string text() const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace foveal
