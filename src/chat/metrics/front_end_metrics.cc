#include "chat/metrics/front_end_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <map>
#include <string>
#include <tuple>

namespace foveal {

struct FrontEndMetrics::Series {
  Series() {
    auto& family = prometheus::BuildCounter()
                       .Name("vllm:tool_call_parser_invocations_total")
                       .Help("Deltas of streams, and other choices, that the tool parser read.")
                       .Register(registry);
    for (const char* type : {"chat_completions", "responses", "other"}) {
      for (const bool streamed : {false, true}) {
        for (const bool found : {false, true}) {
          parsings[{type, streamed, found}] =
              &family.Add({{"request_type", type},
                           {"mode", streamed ? "streaming" : "non_streaming"},
                           {"outcome", found ? "tool_call" : "no_tool_call"}});
        }
      }
    }
  }

  prometheus::Histogram& rendering(const char* request_type) {
    const prometheus::Histogram::BucketBoundaries buckets = {
        .0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10};
    return prometheus::BuildHistogram()
        .Name("vllm:request_render_duration_seconds")
        .Help("Making a request's prompt: its template, tokens and media.")
        .Register(registry)
        .Add({{"request_type", request_type}}, buckets);
  }

  prometheus::Registry registry;
  prometheus::Histogram& chats = rendering("chat");
  prometheus::Histogram& completions = rendering("completion");
  std::map<std::tuple<std::string_view, bool, bool>, prometheus::Counter*> parsings;
};

FrontEndMetrics::FrontEndMetrics() : series_(std::make_unique<Series>()) {}

FrontEndMetrics::~FrontEndMetrics() = default;

void FrontEndMetrics::record_rendering(bool is_chat, std::chrono::steady_clock::time_point start) {
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  (is_chat ? series_->chats : series_->completions).Observe(taken.count());
}

void FrontEndMetrics::record_tool_parsing(std::string_view request_type, bool is_streamed,
                                          bool found_call) {
  series_->parsings.at({request_type, is_streamed, found_call})->Increment();
}

std::vector<prometheus::MetricFamily> FrontEndMetrics::collect() const {
  return series_->registry.Collect();
}

}  // namespace foveal
