#include "backends/cuda/cuda_backend.h"

#include "backends/cuda/attention/layout.h"
#include "backends/cuda/cards.h"
#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/gemm/kernels.h"
#include "backends/cuda/kernels/norm.h"
#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/kernels/transfer.h"
#include "backends/cuda/nccl_collective.h"
#include "backends/cuda/op_factory.h"
#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/cublas_library.h"
#include "base/error.h"

namespace foveal {
namespace cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Context& context) : context_(context) {}

  void record() override {
    check(cudaEventRecord(event_.get(), context_.stream()), "recording an event");
  }

  void wait() override {
    context_.activate();
    check(cudaEventSynchronize(event_.get()), "waiting for the GPU");
  }

 private:
  const Context& context_;
  Owned<cudaEvent_t> event_ = create_event();
};

class CudaStopwatch final : public Stopwatch {
 public:
  explicit CudaStopwatch(const Context& context) : context_(context) {}

  void start() override { record(start_.get()); }
  void stop() override { record(stop_.get()); }

  double seconds() const override {
    context_.activate();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), "reading a stopwatch");
    return milliseconds / 1000.0;
  }

 private:
  void record(cudaEvent_t event) const {
    check(cudaEventRecord(event, context_.stream()), "recording an event");
  }

  const Context& context_;
  Owned<cudaEvent_t> start_ = create_event(cudaEventDefault);
  Owned<cudaEvent_t> stop_ = create_event(cudaEventDefault);
};

/// Ends the capture on `stream`. The graph is null if the capture went wrong.
Owned<cudaGraph_t> end_capture(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  cudaStreamEndCapture(stream, &graph);
  return {graph, cudaGraphDestroy};
}

Owned<cudaGraph_t> record_graph(cudaStream_t stream, const std::function<void()>& enqueue) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "capturing a graph");
  try {
    enqueue();
  } catch (...) {
    end_capture(stream);
    throw;
  }
  Owned<cudaGraph_t> graph = end_capture(stream);
  if (!graph) check(cudaGetLastError(), "capturing a graph");
  return graph;
}

class CudaGraph final : public Graph {
 public:
  CudaGraph(const Context& context, const std::function<void()>& enqueue) : context_(context) {
    const Owned<cudaGraph_t> graph = record_graph(context.stream(), enqueue);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get(), 0), "building a graph");
    executable_.reset(executable);
    check(cudaGraphUpload(executable, context.stream()), "building a graph");
  }

  void launch() override {
    check(cudaGraphLaunch(executable_.get(), context_.stream()), "launching a graph");
  }

 private:
  const Context& context_;
  Owned<cudaGraphExec_t> executable_{nullptr, cudaGraphExecDestroy};
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : context_(options),
        traits_{.name = fmt::format("cuda ({}{})", context_.properties().name,
                                    options.general_kernels ? ", general kernels" : ""),
                .model_type = options.model_type,
                .activation_type = options.model_type,
                .block_tokens = kBlockTokens,
                .uses_graphs = true,
                .fp8_activations = context_.hopper()} {
    prepare_skinny_gemm(context_);
    prepare_grouped_skinny(context_);
    prepare_gated_gemm(context_);
    prepare_transfer(context_);
    prepare_epilogue(context_);
    prepare_norm(context_);
    prepare_row_ops(context_);
    prepare_gemv(context_);
  }

  const Context& context() const { return context_; }

  const Traits& traits() const override { return traits_; }
  MemoryInfo memory() const override { return context_.memory(); }
  Buffer allocate(size_t bytes) override { return context_.allocate(bytes); }

  Buffer allocate_host(size_t bytes) override {
    context_.activate();
    return allocate_pinned(bytes);
  }

  void upload(void* to, const void* from, size_t bytes) override {
    context_.upload(to, from, bytes);
  }

  void download(void* to, const void* from, size_t bytes) override {
    transfer(context_, to, from, bytes, cudaMemcpyDeviceToHost);
  }

  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, context_.stream()), "a copy");
  }

  void copy_pages(std::span<const Copy> copies, size_t page_bytes) override {
    cuda::copy_pages(context_, copies, page_bytes);
  }

  void fill(void* to, uint8_t byte, size_t bytes) override { context_.fill(to, byte, bytes); }

  std::unique_ptr<Event> make_event() override {
    context_.activate();
    return std::make_unique<CudaEvent>(context_);
  }

  std::unique_ptr<Stopwatch> make_stopwatch() override {
    context_.activate();
    return std::make_unique<CudaStopwatch>(context_);
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    return std::make_unique<CudaGraph>(context_, enqueue);
  }

  std::unique_ptr<Op> make(const OpSpec& spec) override {
    return std::visit(
        [&](const auto& each) -> std::unique_ptr<Op> {
          return cuda::make(Resources{context_, loader_, cublas_, rounded_}, each);
        },
        spec);
  }

  void run(const RowOp& op) override {
    std::visit([&](const auto& each) { run_row_op(context_, each); }, op);
  }

  void finish_loading() override {
    context_.allocate_scratch();
    rounded_.allocate();
    cublas_.warm_up();
    loader_.finish();
  }

 private:
  Context context_;
  Traits traits_;
  WeightLoader loader_{context_};
  CublasLtGemm cublas_{context_};
  RoundedInput rounded_{context_};
};

std::optional<std::string> why_no_card() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0)
    return "no NVIDIA driver is installed; install one, or start the container with `--gpus all`";
  if (driver / 1000 < CUDART_VERSION / 1000) {
    return fmt::format("the NVIDIA driver supports CUDA {}.{} but this build needs {}; update it",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  int major = 0;
  const cudaError_t status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  if (status != cudaSuccess) {
    return fmt::format("CUDA finds no usable GPU ({}); check nvidia-smi and CUDA_VISIBLE_DEVICES",
                       cudaGetErrorString(status));
  }
  if (major < 8) {
    return fmt::format("the GPU has compute capability {}.x, and foveal needs 8.0 (A100) or later",
                       major);
  }
  return std::nullopt;
}

}  // namespace
}  // namespace cuda

std::optional<std::string> why_no_cuda() {
  if (auto reason = cuda::why_no_card()) return reason;
  try {
    cuda::cublas();
  } catch (const LoadError& error) {
    return error.what();
  }
  return std::nullopt;
}

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options) {
  if (options.model_type == DType::kFloat32) {
    throw LoadError(
        "float32 is not supported on CUDA; use --dtype bfloat16 or float16, or --device cpu");
  }
  if (const auto reason = why_no_cuda()) throw LoadError("cannot use CUDA: {}", *reason);
  return std::make_unique<cuda::CudaBackend>(options);
}

int count_cuda_cards() {
  int count = 0;
  cuda::check(cudaGetDeviceCount(&count), "counting GPUs");
  return count;
}

std::vector<std::unique_ptr<Collective>> join_by_nccl(std::span<Backend* const> backends) {
  std::vector<const cuda::Context*> contexts;
  contexts.reserve(backends.size());
  for (const Backend* backend : backends) {
    contexts.push_back(&dynamic_cast<const cuda::CudaBackend&>(*backend).context());
  }
  return cuda::make_nccl_collectives(contexts);
}

}  // namespace foveal
