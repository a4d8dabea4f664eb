// Appends to a file each row of logits that the sampler is given: its SampleRow's index and
// top_logprobs and the token chosen, as int32, then the logits as float32.

#include <fstream>

#include "tests/faults/faulty_backend.h"
#include "tests/faults/forwarding_backend.h"

namespace foveal {
namespace {

class RecordingSampler final : public Sampler {
 public:
  RecordingSampler(Backend& backend, const Spec& spec, std::filesystem::path file)
      : backend_(backend),
        inner_(backend.make<Sampler>(spec)),
        file_(std::move(file)),
        row_bytes_(spec.vocabulary * sizeof(float)),
        row_(backend.allocate_host(row_bytes_)),
        downloaded_(backend.make_event()) {}

  const TokenId* latest_tokens() const override { return inner_->latest_tokens(); }
  void start_row(int row, std::span<const TokenId> prompt,
                 std::span<const TokenId> output) override {
    inner_->start_row(row, prompt, output);
  }

  void run(const Call& call) override {
    std::vector<float> logits;
    for (int i = 0; i < call.logits.rows; ++i) {
      const auto* row = fetch<float>(call.logits.at(i), call.logits.cols);
      logits.insert(logits.end(), row, row + call.logits.cols);
    }
    inner_->run(call);
    std::ofstream out(file_, std::ios::binary | std::ios::app);
    for (int i = 0; i < call.logits.rows; ++i) {
      const int32_t head[] = {call.rows.host[i].index, call.rows.host[i].top_logprobs,
                              fetch<SampleResult>(call.results + i, 1)->token};
      out.write(reinterpret_cast<const char*>(head), sizeof head);
      out.write(reinterpret_cast<const char*>(logits.data()) + i * row_bytes_,
                static_cast<std::streamsize>(row_bytes_));
    }
  }

 private:
  template <class T>
  const T* fetch(const void* from, size_t count) {
    backend_.download(row_.get(), from, count * sizeof(T));
    downloaded_->record();
    downloaded_->wait();
    return reinterpret_cast<const T*>(row_.get());
  }

  Backend& backend_;
  std::unique_ptr<Sampler> inner_;
  std::filesystem::path file_;
  size_t row_bytes_;
  Buffer row_;
  std::unique_ptr<Event> downloaded_;
};

class RecordingBackend final : public ForwardingBackend {
 public:
  RecordingBackend(std::unique_ptr<Backend> inner, std::filesystem::path file)
      : ForwardingBackend(std::move(inner)), file_(std::move(file)) {}

  std::unique_ptr<Op> make(const OpSpec& spec) override {
    const auto* sampler = std::get_if<Sampler::Spec>(&spec);
    if (sampler == nullptr) return inner().make(spec);
    return std::make_unique<RecordingSampler>(inner(), *sampler, file_);
  }

 private:
  std::filesystem::path file_;
};

}  // namespace

std::unique_ptr<Backend> with_recorded_logits(std::unique_ptr<Backend> backend,
                                              std::filesystem::path file) {
  return std::make_unique<RecordingBackend>(std::move(backend), std::move(file));
}

}  // namespace foveal
