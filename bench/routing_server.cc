// `foveal serve`, with a back end that records how tokens are routed to experts:
//
//   ROUTING_LOG=FILE routing_server serve MODEL [flags]
//
// Each run of an MoE layer appends a line to FILE: its tokens, and how many experts they touched.
// It waits for the device in every such layer and uses no CUDA graphs, so it is never timed.

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "cli/serve.h"
#include "cli/settings.h"
#include "tests/faults/forwarding_backend.h"

namespace foveal {
namespace {

/// The number of experts that at least one token chooses. Overwrites `logits`, which has a row of
/// `experts` values for each token.
int count_touched(std::span<float> logits, int experts, int active) {
  std::vector<bool> touched(experts);
  int count = 0;
  for (size_t first = 0; first < logits.size() && count < experts; first += experts) {
    const std::span<float> row = logits.subspan(first, experts);
    for (int choice = 0; choice < active; ++choice) {
      const auto best = std::ranges::max_element(row);
      *best = -std::numeric_limits<float>::infinity();
      if (!touched[best - row.begin()]) ++count;
      touched[best - row.begin()] = true;
    }
  }
  return count;
}

/// Runs the layer's router once more on the layer's input, and reads its logits on the host.
class RecordedExperts final : public Experts {
 public:
  RecordedExperts(Backend& backend, const Spec& spec, std::ostream& log)
      : backend_(backend),
        log_(log),
        experts_(static_cast<int>(spec.router.rows())),
        active_(spec.active),
        layer_(backend.make<Experts>(spec)),
        router_(backend.make<Linear>({.weight = spec.router, .max_rows = spec.max_rows})),
        device_logits_(backend.allocate(logit_bytes(spec.max_rows))),
        host_logits_(backend.allocate_host(logit_bytes(spec.max_rows))),
        downloaded_(backend.make_event()) {}

  void route_and_run(Matrix routed_by, Matrix in, Matrix out) const override {
    if (in.rows == 0) return;
    router_->run(routed_by, {device_logits_.get(), DType::kFloat32, in.rows, experts_, experts_});
    backend_.download(host_logits_.get(), device_logits_.get(), logit_bytes(in.rows));
    downloaded_->record();
    layer_->route_and_run(routed_by, in, out);
    downloaded_->wait();
    const std::span logits(reinterpret_cast<float*>(host_logits_.get()),
                           logit_bytes(in.rows) / sizeof(float));
    log_ << fmt::format("{} {}\n", in.rows, count_touched(logits, experts_, active_)) << std::flush;
  }

 private:
  size_t logit_bytes(int tokens) const { return sizeof(float) * tokens * experts_; }

  Backend& backend_;
  std::ostream& log_;
  int experts_;
  int active_;
  std::unique_ptr<Experts> layer_;
  std::unique_ptr<Linear> router_;
  Buffer device_logits_;
  Buffer host_logits_;
  std::unique_ptr<Event> downloaded_;
};

class RecordingBackend final : public ForwardingBackend {
 public:
  RecordingBackend(std::unique_ptr<Backend> backend, const std::string& path)
      : ForwardingBackend(std::move(backend)),
        traits_(inner().traits()),
        log_(path, std::ios::app) {
    if (!log_) throw LoadError("cannot write {}; set ROUTING_LOG to another file", quote(path));
    traits_.uses_graphs = false;
  }

  const Traits& traits() const override { return traits_; }

  std::unique_ptr<Op> make(const OpSpec& spec) override {
    const auto* experts = std::get_if<Experts::Spec>(&spec);
    if (experts == nullptr) return inner().make(spec);
    return std::make_unique<RecordedExperts>(inner(), *experts, log_);
  }

 private:
  Traits traits_;
  std::ofstream log_;
};

int serve_and_record(std::span<const std::string> words) {
  const auto path = environment("ROUTING_LOG");
  if (!path || words.empty() || words.front() != "serve") {
    throw LoadError("usage: ROUTING_LOG=FILE routing_server serve MODEL [flags]");
  }
  cli::ServeOptions options = cli::parse_serve_options(words.subspan(1), cli::read_environment());
  options.engine.wrap_backend = [file = *path](std::unique_ptr<Backend> backend) {
    return std::make_unique<RecordingBackend>(std::move(backend), file);
  };
  return cli::serve(options);
}

}  // namespace
}  // namespace foveal

int main(int count, char** words) {
  try {
    return foveal::serve_and_record(std::vector<std::string>(words + 1, words + count));
  } catch (const std::exception& error) {
    fmt::println(stderr, "{}", error.what());
    return 1;
  }
}
