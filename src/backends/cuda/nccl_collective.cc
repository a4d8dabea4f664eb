// NCCL in one process, with a thread and a communicator for each GPU, so no call needs a group.

#include "backends/cuda/nccl_collective.h"

#include <atomic>
#include <utility>

#include "backends/cuda/runtime/nccl_library.h"
#include "base/error.h"
#include "base/log.h"
#include "base/rendezvous.h"

namespace foveal::cuda {
namespace {

using NcclType = NcclLibrary::Type;

void check_nccl(NcclLibrary::Status status, const char* what) {
  if (status == 0) return;
  throw DeviceError("NCCL failed in {}: {} ({}); set NCCL_DEBUG=INFO for its own account", what,
                    nccl().status_string(status), quote(nccl().last_error(nullptr), 400));
}

NcclType nccl_type_of(DType dtype) {
  if (dtype == DType::kFloat32) return NcclType::kFloat32;
  return dtype == DType::kFloat16 ? NcclType::kFloat16 : NcclType::kBFloat16;
}

struct NcclGroup {
  explicit NcclGroup(int count) : ranks(count), rendezvous(count) {}

  int ranks;
  Rendezvous rendezvous;
  NcclLibrary::Id id{};
  std::atomic<bool> abandoned = false;
};

class NcclCollective final : public Collective {
 public:
  NcclCollective(std::shared_ptr<NcclGroup> group, const Context& context, int rank)
      : library_(nccl()), group_(std::move(group)), context_(context), rank_(rank) {}

  NcclCollective(const NcclCollective&) = delete;
  NcclCollective& operator=(const NcclCollective&) = delete;

  // NCCL waits here for the graphs that recorded its calls to be destroyed.
  ~NcclCollective() override {
    if (communicator_ == nullptr) return;
    (group_->abandoned ? library_.abort : library_.destroy)(communicator_);
  }

  void connect() override {
    context_.activate();
    if (rank_ == 0) {
      log::info("Joining {} ranks by NCCL {}.{}.{}", group_->ranks, library_.version / 10000,
                library_.version / 100 % 100, library_.version % 100);
      check_nccl(library_.create_id(&group_->id), "starting");
    }
    together([&] {
      check_nccl(library_.join(&communicator_, group_->ranks, group_->id, rank_), "connecting");
    });
  }

  bool can_be_captured() const override { return true; }

  void all_reduce(Matrix values) override {
    if (values.rows == 0) return;
    FOVEAL_CHECK(values.stride == values.cols);
    together([&] {
      check_nccl(library_.all_reduce(values.data, values.data, values.rows * values.stride,
                                     nccl_type_of(values.dtype), NcclLibrary::Operation::kSum,
                                     communicator_, context_.stream()),
                 "a sum");
    });
  }

  void gather(const void* mine, void* all, size_t bytes) override {
    if (bytes == 0) return;
    together([&] {
      check_nccl(
          library_.all_gather(mine, all, bytes, NcclType::kByte, communicator_, context_.stream()),
          "a gather");
    });
  }

  void broadcast(const void* from, void* to, size_t bytes, int root) override {
    if (bytes == 0) return;
    together([&] {
      check_nccl(library_.broadcast(from, to, bytes, NcclType::kByte, root, communicator_,
                                    context_.stream()),
                 "a broadcast");
    });
  }

  void launch(Graph& graph) override {
    together([&] { graph.launch(); });
  }

  void abandon() override {
    group_->abandoned = true;
    group_->rendezvous.abandon();
  }

 private:
  /// Enqueues a collective in step with the other ranks. NCCL's kernel spins until theirs run too.
  /// If another rank's thread were meanwhile blocked in a call that waits for this GPU, as loading
  /// a kernel may, both would hang. So no rank does anything else until all have enqueued theirs.
  template <class Enqueue>
  void together(const Enqueue& enqueue) {
    group_->rendezvous.meet();
    enqueue();
    NcclLibrary::Status earlier = 0;
    check_nccl(library_.background_status(communicator_, &earlier), "reading its state");
    check_nccl(earlier, "an earlier exchange");
    group_->rendezvous.meet();
  }

  const NcclLibrary& library_;
  std::shared_ptr<NcclGroup> group_;
  const Context& context_;
  int rank_;
  NcclLibrary::Communicator* communicator_ = nullptr;
};

}  // namespace

std::vector<std::unique_ptr<Collective>> make_nccl_collectives(
    std::span<const Context* const> contexts) {
  const auto group = std::make_shared<NcclGroup>(static_cast<int>(contexts.size()));
  std::vector<std::unique_ptr<Collective>> collectives;
  collectives.reserve(contexts.size());
  for (int rank = 0; rank < group->ranks; ++rank) {
    collectives.push_back(std::make_unique<NcclCollective>(group, *contexts[rank], rank));
  }
  return collectives;
}

}  // namespace foveal::cuda
