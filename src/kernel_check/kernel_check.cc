#include "kernel_check/kernel_check.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <memory>
#include <utility>

#include "backends/reference/reference_backend.h"
#include "base/log.h"
#include "base/worker_pool.h"
#include "kernel_check/op_check.h"

namespace foveal {
namespace {

constexpr int kMostCheckThreads = 8;
constexpr size_t kMostNamedFaults = 3;

template <class Work>
auto post_to(WorkerPool& pool, Work work) {
  auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
  auto result = task->get_future();
  pool.post([task] { (*task)(); });
  return result;
}

}  // namespace

std::vector<KernelFinding> check_kernels(Backend& backend, const KernelSpecs& specs,
                                         CheckExtent extent) {
  using namespace kernel_check;
  const Backend::Traits& traits = backend.traits();
  const Setting setting{traits.model_type, traits.activation_type, extent == CheckExtent::kWhole};
  std::vector<std::pair<std::string, OpCheck>> checks;
  for (const auto& [key, op] : specs.ops()) {
    checks.emplace_back(
        key.second, std::visit([&](const auto& each) { return make_check(each, setting); }, op));
  }

  WorkerPool pool("kernel-check", std::min(kMostCheckThreads, usable_cores()));
  std::vector<std::future<std::vector<Observation>>> expected;
  expected.reserve(checks.size());
  for (const auto& each : checks) {
    expected.push_back(post_to(pool, [&] {
      const auto reference = make_reference_backend(traits.model_type, traits.block_tokens);
      CheckContext context(*reference);
      each.second.reference(context);
      return context.finish();
    }));
  }

  // The pool starts tasks in order, so a verdict waits only for work that has begun.
  std::vector<std::future<KernelFinding>> verdicts;
  CheckContext context(backend);
  for (size_t i = 0; i < checks.size(); ++i) {
    const auto start = std::chrono::steady_clock::now();
    try {
      checks[i].second.tested(context);
    } catch (const DeviceError& error) {
      throw DeviceError("the device failed in the check of {}: {}", checks[i].first, error.what());
    }
    verdicts.push_back(post_to(
        pool, [&checks, i, want = std::move(expected[i]), got = context.finish()]() mutable {
          KernelFinding finding = judge(checks[i].second, want.get(), got);
          finding.op = checks[i].first;
          return finding;
        }));
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - start;
    log::debug("Ran {} in {:.1f} ms", checks[i].first, taken.count());
  }

  std::vector<KernelFinding> findings;
  findings.reserve(verdicts.size());
  for (std::future<KernelFinding>& verdict : verdicts) findings.push_back(verdict.get());
  return findings;
}

void require_agreement(std::span<const KernelFinding> findings, const Backend::Traits& traits) {
  std::vector<std::string> faults;
  for (const KernelFinding& finding : findings) {
    if (!finding.fault.empty()) faults.push_back(fmt::format("{} ({})", finding.op, finding.fault));
  }
  if (faults.empty()) return;
  if (const size_t count = faults.size(); count > kMostNamedFaults) {
    faults.resize(kMostNamedFaults);
    faults.push_back(fmt::format("and {} more", count - kMostNamedFaults));
  }
  throw KernelMismatch("on {}, kernels disagree with the reference: {}", traits.name,
                       fmt::join(faults, "; "));
}

}  // namespace foveal
