#include "backends/cuda/weight_loader.h"

#include <algorithm>
#include <deque>
#include <exception>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "backends/cuda/kernels/rows.h"
#include "base/error.h"
#include "base/worker_pool.h"

namespace foveal::cuda {
namespace {

constexpr int kMaxThreads = 12;
constexpr int kSlotsPerThread = 2;  // One is read into while the other is copied from.
constexpr size_t kSlotBytes = size_t{2} << 20;

}  // namespace

class WeightLoader::Pipeline {
 public:
  explicit Pipeline(const Context& context) : context_(context) {
    const int threads = std::min(kMaxThreads, usable_cores());
    const size_t slots = threads * kSlotsPerThread;
    pinned_ = allocate_pinned(slots * kSlotBytes);
    for (size_t i = 0; i < slots; ++i) {
      free_slots_.push_back({pinned_.get() + i * kSlotBytes, create_event()});
    }
    workers_.emplace("load-weights", threads);
  }

  /// Drops the pieces that have not been started.
  ~Pipeline() {
    fail(std::make_exception_ptr(LoadError("loading was abandoned")));
    workers_.reset();
    cudaStreamSynchronize(stream_.get());
  }

  /// `piece` fits a slot.
  void post(const Weight& piece, const std::shared_ptr<std::byte>& to) {
    workers_->post([this, piece, to] {
      try {
        copy(piece, to.get());
      } catch (...) {
        fail(std::current_exception());
      }
    });
  }

  void finish() {
    workers_.reset();
    if (error_) std::rethrow_exception(error_);
    check(cudaStreamSynchronize(stream_.get()), "loading weights");
  }

 private:
  struct Slot {
    std::byte* data;
    Owned<cudaEvent_t> copied;
  };

  void fail(const std::exception_ptr& error) {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = error;
  }

  void copy(const Weight& piece, std::byte* to) {
    std::unique_lock lock(mutex_);
    if (error_) return;
    Slot slot = std::move(free_slots_.front());
    free_slots_.pop_front();
    lock.unlock();

    context_.activate();
    check(cudaEventSynchronize(slot.copied.get()), "loading weights");
    piece.read(context_.dtype(), slot.data);
    const size_t bytes = piece.size() * size_of(context_.dtype());
    check(cudaMemcpyAsync(to, slot.data, bytes, cudaMemcpyHostToDevice, stream_.get()),
          "loading weights");
    check(cudaEventRecord(slot.copied.get(), stream_.get()), "loading weights");

    lock.lock();
    free_slots_.push_back(std::move(slot));
  }

  const Context& context_;
  Owned<cudaStream_t> stream_ = create_stream();
  Buffer pinned_;
  std::mutex mutex_;
  std::deque<Slot> free_slots_;  // Never empty, since there are more slots than threads.
  std::exception_ptr error_;
  std::optional<WorkerPool> workers_;
};

WeightLoader::WeightLoader(Context& context) : context_(context) {}

WeightLoader::~WeightLoader() = default;

DeviceWeight WeightLoader::load(const Weight& weight) {
  if (weight.empty()) return {};
  FOVEAL_CHECK(std::max(weight.rows(), weight.cols()) <= std::numeric_limits<int>::max());
  const DType dtype = context_.dtype();
  const std::shared_ptr<std::byte> memory = context_.allocate(weight.size() * size_of(dtype));
  const Matrix matrix{memory.get(), dtype, static_cast<int>(weight.rows()),
                      static_cast<int>(weight.cols()), weight.cols()};
  int top = 0;
  for (const Weight::Part& part : weight.parts()) {
    const Matrix rows = matrix.row_range(top, static_cast<int>(part.rows));
    if (const auto* random = std::get_if<RandomValues>(&part.values)) {
      run_row_op(context_, DrawRows{*random, part.first, part.stride, rows});
    } else {
      post_pieces(weight.row_range(top, part.rows), memory, rows);
    }
    top += rows.rows;
  }
  return {memory, matrix};
}

void WeightLoader::post_pieces(const Weight& weight, const std::shared_ptr<std::byte>& owner,
                               Matrix to) {
  if (weight.empty() || weight.cols() == 0) return;
  if (!pipeline_) pipeline_ = std::make_unique<Pipeline>(context_);
  // A piece is whole rows, or part of one row that is too long for a slot.
  const auto slot_elements = static_cast<int64_t>(kSlotBytes / size_of(to.dtype));
  const int64_t cols = std::min(weight.cols(), slot_elements);
  const int64_t rows = slot_elements / cols;
  for (int64_t row = 0; row < weight.rows(); row += rows) {
    const Weight band = weight.row_range(row, std::min(rows, weight.rows() - row));
    for (int64_t col = 0; col < weight.cols(); col += cols) {
      pipeline_->post(band.col_range(col, std::min(cols, weight.cols() - col)),
                      {owner, to.at(row, col)});
    }
  }
}

void WeightLoader::finish() {
  if (const auto pipeline = std::move(pipeline_)) pipeline->finish();
  context_.synchronize();
}

}  // namespace foveal::cuda
