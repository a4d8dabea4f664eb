#include "backends/reference/reference_backend.h"

#include "backends/host/host_backend.h"
#include "backends/reference/ops.h"

namespace foveal {
namespace {

class ReferenceBackend final : public HostBackend {
 public:
  using HostBackend::HostBackend;

  std::unique_ptr<Op> make(const OpSpec& spec) override {
    return std::visit(
        [&](const auto& each) -> std::unique_ptr<Op> { return reference::make(each, traits()); },
        spec);
  }

  void run(const RowOp& op) override {
    std::visit([&](const auto& each) { reference::run(each); }, op);
  }
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend(DType model_type, int block_tokens) {
  return std::make_unique<ReferenceBackend>("reference", model_type, block_tokens);
}

}  // namespace foveal
