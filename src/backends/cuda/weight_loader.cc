#include "backends/cuda/weight_loader.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "backends/cuda/gemm/weights.h"
#include "base/error.h"
#include "base/worker_pool.h"

namespace foveal::cuda {
namespace {

constexpr int kMaxThreads = 12;
constexpr int kSlotsPerThread = 2;  // One is read into while the other is copied from.
constexpr size_t kSlotBytes = size_t{2} << 20;
constexpr size_t kStagingBytes = size_t{256} << 20;  // Or one weight's, if that is more.

/// Rows that fit a slot, and where on the GPU they go.
struct WeightPiece {
  std::function<void(std::byte*)> read;
  size_t rows = 0;
  size_t row_bytes = 0;
  std::shared_ptr<std::byte> to;
  size_t stride_bytes = 0;
};

Matrix matrix_like(const Weight& weight, void* data, DType dtype) {
  FOVEAL_CHECK(std::max(weight.rows(), weight.cols()) <= std::numeric_limits<int>::max());
  return {data, dtype, static_cast<int>(weight.rows()), static_cast<int>(weight.cols()),
          weight.cols()};
}

}  // namespace

/// Where the rows of a weight go, as values of `dtype` or as those of a quantized `format`.
struct WeightLoader::Target {
  std::shared_ptr<std::byte> memory;
  size_t offset = 0;
  int64_t stride = 0;
  DType dtype = DType::kFloat32;
  WeightFormat format;

  size_t bytes(int64_t values) const {
    return format.quantized() ? format.row_bytes(values) : values * size_of(dtype);
  }
  std::byte* at(int64_t row, int64_t col = 0) const {
    return memory.get() + offset + row * bytes(stride) + bytes(col);
  }
};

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

  void post(WeightPiece piece) {
    count_pending(1);
    workers_->post([this, piece = std::move(piece)] {
      try {
        copy(piece);
      } catch (...) {
        fail(std::current_exception());
      }
      count_pending(-1);
    });
  }

  /// Waits until all pieces are on the GPU, and throws the first error met.
  void drain() {
    std::unique_lock lock(mutex_);
    drained_.wait(lock, [&] { return pending_ == 0; });
    if (error_) std::rethrow_exception(error_);
    check(cudaStreamSynchronize(stream_.get()), "loading weights");
  }

 private:
  struct Slot {
    std::byte* data;
    Owned<cudaEvent_t> copied;
  };

  void count_pending(int change) {
    const std::lock_guard lock(mutex_);
    pending_ += change;
    if (pending_ == 0) drained_.notify_all();
  }

  void fail(const std::exception_ptr& error) {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = error;
  }

  void copy(const WeightPiece& piece) {
    std::unique_lock lock(mutex_);
    if (error_) return;
    Slot slot = std::move(free_slots_.front());
    free_slots_.pop_front();
    lock.unlock();

    context_.activate();
    check(cudaEventSynchronize(slot.copied.get()), "loading weights");
    piece.read(slot.data);
    check(
        piece.row_bytes == piece.stride_bytes || piece.rows == 1
            ? cudaMemcpyAsync(piece.to.get(), slot.data, piece.rows * piece.row_bytes,
                              cudaMemcpyHostToDevice, stream_.get())
            : cudaMemcpy2DAsync(piece.to.get(), piece.stride_bytes, slot.data, piece.row_bytes,
                                piece.row_bytes, piece.rows, cudaMemcpyHostToDevice, stream_.get()),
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
  int64_t pending_ = 0;  // Pieces.
  std::condition_variable drained_;
  std::optional<WorkerPool> workers_;
};

WeightLoader::WeightLoader(Context& context) : context_(context) {}

WeightLoader::~WeightLoader() = default;

DeviceWeight WeightLoader::load(const Weight& weight) {
  if (weight.empty()) return {};
  const DType dtype = context_.dtype();
  if (weight.format().quantized()) {
    return load(Weight(weight.to_floats(dtype), weight.rows(), weight.cols()));
  }
  const std::shared_ptr<std::byte> memory = context_.allocate(weight.size() * size_of(dtype));
  const Matrix matrix = matrix_like(weight, memory.get(), dtype);
  place(weight, {.memory = memory, .stride = weight.cols(), .dtype = dtype});
  return {memory, matrix};
}

DeviceStack WeightLoader::load_stack(std::span<const Weight> weights, bool gated) {
  const Weight& first = weights.front();
  if (first.format().four_bits()) return load_four_bit_stack(weights, gated);
  const bool fp8 = first.is_fp8();
  const int64_t rows = round_up<int64_t>(first.rows(), kScaleBlock);
  const int64_t cols = round_up<int64_t>(first.cols(), kScaleBlock);
  Target values{.stride = cols, .dtype = context_.dtype(), .format = first.format()};
  const size_t value_bytes = values.bytes(rows * cols);
  const size_t scale_bytes = fp8 ? rows / kScaleBlock * (cols / kScaleBlock) * sizeof(float) : 0;
  const size_t row_scale_bytes = first.format().row_scales ? rows * sizeof(float) : 0;
  const size_t bytes = weights.size() * (value_bytes + scale_bytes + row_scale_bytes);
  values.memory = context_.allocate(bytes);
  Target row_scales{values.memory, weights.size() * value_bytes, 1};
  Target scales{values.memory, bytes - weights.size() * scale_bytes, cols / kScaleBlock};
  const WeightStack view{
      .values = values.at(0),
      .scales = fp8 ? reinterpret_cast<float*>(scales.at(0)) : nullptr,
      .cols = static_cast<int>(cols),
      .rows = static_cast<int>(rows * weights.size()),
      .row_scales = row_scale_bytes > 0 ? reinterpret_cast<float*>(row_scales.at(0)) : nullptr,
      .fp8_activations = first.format().fp8_activations};
  if (rows * cols != first.size()) {
    context_.fill(values.at(0), 0, bytes);
    context_.synchronize();  // The copies take another stream.
  }
  const Weight ones(RandomValues{.mean = 1}, rows / kScaleBlock, cols / kScaleBlock);
  for (const Weight& weight : weights) {
    FOVEAL_CHECK(weight == first);
    place(weight, values);
    if (fp8) place(view.row_scales ? ones : weight.scales(), scales);
    if (view.row_scales) place(weight.row_scales(), row_scales);
    values.offset += value_bytes;
    scales.offset += scale_bytes;
    row_scales.offset += row_scale_bytes;
  }
  DeviceStack stack{values.memory, view};
  if (fp8) new_fp8_stacks_.emplace_back(stack, rows * std::ssize(weights));
  return stack;
}

DeviceStack WeightLoader::load_four_bit_stack(std::span<const Weight> weights, bool gated) {
  const Weight& first = weights.front();
  const WeightFormat& format = first.format();
  const int64_t rows = round_up<int64_t>(first.rows(), gated ? 2 * kScaleBlock : kScaleBlock);
  FourBitStack stack{.weights = static_cast<int>(weights.size()),
                     .weight_strips = static_cast<int>(rows / kStripRows),
                     .strip_blocks = ceil_div(static_cast<int>(first.cols()), kBlockInputs),
                     .block_groups = kBlockInputs / format.group_cols,
                     .gated = gated,
                     .nvfp4 = format.element == WeightFormat::Element::kE2m1,
                     .zero_points = format.zero_points};
  const size_t strip_bytes = weights.size() * stack.weight_strips * stack.strip_bytes();
  const std::shared_ptr<std::byte> memory =
      context_.allocate(strip_bytes + weights.size() * rows * sizeof(float));
  stack.strips = reinterpret_cast<char*>(memory.get());
  stack.row_factors = reinterpret_cast<float*>(memory.get() + strip_bytes);
  for (int index = 0; index < stack.weights; ++index) {
    FOVEAL_CHECK(weights[index] == first);
    PackingJob job = stage_for_packing(weights[index]);
    job.to = stack;
    job.index = index;
    staging_.jobs.push_back(job);
    staging_.stacks.push_back(memory);
  }
  return {memory, {.cols = stack.strip_blocks * kBlockInputs, .four_bit = stack}};
}

PackingJob WeightLoader::stage_for_packing(const Weight& weight) {
  // bfloat16 holds every E4M3 scale and every zero point.
  const bool float16 = weight.format().scale == WeightFormat::Scale::kFloat16;
  const std::array<std::pair<const Weight&, DType>, 4> pieces{
      {{weight, {}},
       {weight.scales(), float16 ? DType::kFloat16 : DType::kBFloat16},
       {weight.zero_points(), DType::kBFloat16},
       {weight.row_scales(), DType::kFloat32}}};
  std::array<Target, 4> targets;
  size_t bytes = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto& [piece, dtype] = pieces[i];
    targets[i] = {nullptr, bytes, piece.cols(), dtype, piece.format()};
    bytes += round_up<size_t>(piece.rows() * targets[i].bytes(piece.cols()), 256);
  }
  if (staging_.used_bytes + bytes > staging_.bytes) pack_staged_weights();
  if (bytes > staging_.bytes) {
    staging_ = {};
    staging_.memory = context_.allocate(std::max(bytes, kStagingBytes));
    staging_.bytes = std::max(bytes, kStagingBytes);
  }
  std::array<Matrix, 4> staged;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto& [piece, dtype] = pieces[i];
    targets[i].memory = staging_.memory;
    targets[i].offset += staging_.used_bytes;
    place(piece, targets[i]);
    staged[i] = matrix_like(piece, targets[i].at(0), dtype);
  }
  staging_.used_bytes += bytes;
  return {.codes = static_cast<const uint8_t*>(staged[0].data),
          .rows = staged[0].rows,
          .cols = staged[0].cols,
          .scales = staged[1],
          .zero_points = staged[2],
          .row_scales = staged[3]};
}

void WeightLoader::pack_staged_weights() {
  const std::vector<PackingJob> jobs = std::exchange(staging_.jobs, {});
  const auto stacks = std::exchange(staging_.stacks, {});
  if (jobs.empty()) return;
  draw_random_parts();
  if (pipeline_) pipeline_->drain();
  const Buffer list = context_.upload_constant(jobs.data(), jobs.size() * sizeof(PackingJob));
  pack_four_bit(context_, reinterpret_cast<const PackingJob*>(list.get()), jobs.size());
  context_.synchronize();
  staging_.used_bytes = 0;
}

DeviceWeight WeightLoader::dequantize_buffer(const Weight& weight) {
  const size_t bytes = weight.size() * size_of(context_.dtype());
  std::shared_ptr<std::byte> memory = dequantize_buffer_.lock();
  if (!memory || bytes > dequantize_bytes_) {
    memory = context_.allocate(bytes);
    dequantize_buffer_ = memory;
    dequantize_bytes_ = bytes;
  }
  return {memory, matrix_like(weight, memory.get(), context_.dtype())};
}

void WeightLoader::place(const Weight& weight, const Target& to) {
  int64_t top = 0;
  for (const Weight::Part& part : weight.parts()) {
    if (const auto* random = std::get_if<RandomValues>(&part.values)) {
      const Matrix rows{to.at(top), to.dtype, static_cast<int>(part.rows),
                        static_cast<int>(weight.cols()), to.stride};
      random_parts_.push_back(
          {*random, part.first, part.stride, part.col_stride, rows, to.format.element});
      random_memory_.push_back(to.memory);
    } else {
      post_pieces(weight, top, part.rows, to);
    }
    top += part.rows;
  }
}

void WeightLoader::post_pieces(const Weight& weight, int64_t first_row, int64_t rows,
                               const Target& to) {
  if (weight.empty() || weight.cols() == 0) return;
  if (!pipeline_) pipeline_ = std::make_unique<Pipeline>(context_);
  // A piece is whole rows, or part of one row that is too long for a slot.
  const auto piece_cols = std::min<int64_t>(weight.cols(), kSlotBytes / to.bytes(1));
  const auto piece_rows = static_cast<int64_t>(kSlotBytes / to.bytes(piece_cols));
  for (int64_t row = first_row; row < first_row + rows; row += piece_rows) {
    const int64_t count = std::min(piece_rows, first_row + rows - row);
    for (int64_t col = 0; col < weight.cols(); col += piece_cols) {
      const int64_t cols = std::min(piece_cols, weight.cols() - col);
      const auto read = [band = weight.col_range(col, cols), row, count,
                         dtype = to.dtype](std::byte* slot) {
        if (!band.format().quantized()) return band.row_range(row, count).read(dtype, slot);
        band.read_codes(row, count, reinterpret_cast<uint8_t*>(slot));
      };
      pipeline_->post({.read = read,
                       .rows = static_cast<size_t>(count),
                       .row_bytes = to.bytes(cols),
                       .to = {to.memory, to.at(row, col)},
                       .stride_bytes = to.bytes(to.stride)});
    }
  }
}

void WeightLoader::draw_random_parts() {
  const std::vector<RandomPart> parts = std::exchange(random_parts_, {});
  const auto memory = std::exchange(random_memory_, {});
  if (parts.empty()) return;
  const Buffer list = context_.upload_constant(parts.data(), parts.size() * sizeof(RandomPart));
  draw_parts(context_, reinterpret_cast<const RandomPart*>(list.get()), parts.size());
  context_.synchronize();
}

void WeightLoader::finish() {
  const auto new_fp8_stacks = std::exchange(new_fp8_stacks_, {});
  draw_random_parts();
  if (const auto pipeline = std::move(pipeline_)) pipeline->drain();
  pack_staged_weights();
  staging_ = {};
  for (const auto& [stack, rows] : new_fp8_stacks) mark_nan_scales(context_, stack.view, rows);
  context_.synchronize();
}

}  // namespace foveal::cuda
