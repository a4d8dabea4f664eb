#include "runner/batch_buffer.h"

#include <gtest/gtest.h>

#include "backends/reference/reference_backend.h"

namespace foveal {
namespace {

constexpr int kStatePages = 3;

class BatchBufferTest : public testing::Test {
 protected:
  /// One new token, after `start` cached ones. No page of it is the scratch page.
  SequenceStep decode_step(int start) const {
    return {.request = request_,
            .row = 2,
            .start = start,
            .tokens = {kPendingToken},
            .pages = {std::vector<PageId>(start / 16 + 1, 5), std::vector<PageId>(kStatePages, 6)}};
  }

  // The reference back end's device memory is the host's.
  std::unique_ptr<Backend> backend_ = make_reference_backend(DType::kFloat32);
  std::shared_ptr<const Request> request_ =
      std::make_shared<Request>(1, std::make_shared<Prompt>());
  BatchBuffer buffer_{
      *backend_,
      {.tokens = 4, .sequences = 4, .context = 320},
      {.block_tokens = 16,
       .groups = {{}, {.kind = CacheKind::kRecurrent, .state_pages = kStatePages}}}};
};

TEST_F(BatchBufferTest, EveryPageOfAPaddingSequencesStateIsTheScratchPage) {
  const std::vector<SequenceStep> earlier(4, decode_step(300));
  buffer_.upload(earlier, 0);  // It leaves real pages wherever the next upload does not write.
  const std::vector<SequenceStep> steps(3, decode_step(20));
  const DeviceBatch batch = buffer_.upload(steps, 1).batch;

  const PageId* state = batch.pages + batch.table_starts[3 * batch.groups + 1];
  EXPECT_EQ(std::vector(state, state + kStatePages), std::vector(kStatePages, kScratchPage));
}

TEST_F(BatchBufferTest, AGraphFindsTheNextBatchWhereItFoundTheLast) {
  const BatchBuffer::Contents captured = buffer_.upload({}, 4);
  const std::vector<SequenceStep> steps = {decode_step(300), decode_step(7)};
  buffer_.upload(steps, 2);

  EXPECT_EQ(captured.batch.context_lengths[1], 8);
  EXPECT_EQ(captured.batch.positions[0], (Position{{300, 300, 300}}));
  EXPECT_EQ(captured.batch.pages[captured.batch.table_starts[3]], 6);
  EXPECT_EQ(captured.tokens[0], -1 - 2);  // The latest token of row 2.
}

}  // namespace
}  // namespace foveal
