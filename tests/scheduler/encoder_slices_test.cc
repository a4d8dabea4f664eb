#include <gmock/gmock.h>

#include "tests/scheduler/simulation.h"

namespace foveal {
namespace {

/// A stream is decoding, and the encoder's speed has been measured: a slice is about 10 rows.
class EncoderSlices : public testing::Test {
 protected:
  EncoderSlices() {
    simulation.run(PromptBuilder().media(picture(0, 8)));
    stream = simulation.add(PromptBuilder().text(1), {.max_tokens = 60});
    tick(4);
  }

  void tick(int times) {
    for (int i = 0; i < times; ++i) simulation.tick();
  }

  RequestId add_picture(int name) {
    return simulation.add(PromptBuilder().media(picture(name, 64)));
  }

  Simulation simulation{{.layout = {.block_tokens = 16, .groups = {{.kind = CacheKind::kFull}}},
                         .pages = 100,
                         .max_sequences = 8,
                         .max_step_tokens = 256,
                         .encoder_rows = 256,
                         .encoder_slice_seconds = 10},
                        2};
  RequestId stream = 0;
};

TEST_F(EncoderSlices, ALargePictureBesideAStreamIsSpreadOverSteps) {
  add_picture(1);
  simulation.drain();
  EXPECT_THAT(simulation.slices(), testing::SizeIs(7));
  EXPECT_THAT(simulation.slices(), testing::Each(testing::Le(10.0 / 64)));
  EXPECT_EQ(simulation.stats().encoded_items, 2);
}

TEST_F(EncoderSlices, TheRestIsEncodedAtOnceWhenTheStreamEnds) {
  add_picture(1);
  tick(3);
  simulation.cancel(stream);
  simulation.drain();
  EXPECT_GT(simulation.slices().size(), 1);
  EXPECT_GT(simulation.slices().back(), 0.5);
}

TEST_F(EncoderSlices, NothingIsSlicedWhilePromptsQueue) {
  for (int name = 1; name <= 3; ++name) add_picture(name);
  simulation.drain();
  EXPECT_THAT(simulation.slices(), testing::IsEmpty());
}

TEST_F(EncoderSlices, AHalfEncodedPictureIsGivenUpWithItsRequest) {
  const RequestId first = add_picture(1);
  tick(3);
  const size_t before = simulation.slices().size();
  ASSERT_GT(before, 0);
  simulation.cancel(first);
  EXPECT_EQ(simulation.stats().held_encoder_rows, 0);
  add_picture(1);
  simulation.drain();
  EXPECT_EQ(simulation.slices().size(), before + 7);
}

}  // namespace
}  // namespace foveal
