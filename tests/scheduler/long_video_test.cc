// Videos whose pieces are decoded only when prefill reaches them.

#include <gtest/gtest.h>

#include <array>
#include <climits>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "tests/scheduler/simulation.h"

namespace foveal {
namespace {

constexpr int kRowsOfPiece = 3;

/// Each piece is ready once it has been asked for `delay` times.
class FakeVideo final : public PieceSource, public std::enable_shared_from_this<FakeVideo> {
 public:
  FakeVideo(int name, int pieces) : name_(name), pieces_(pieces) {}

  PromptBuilder& add_to(PromptBuilder& prompt) const {
    for (int index = 0; index < pieces_; ++index) {
      MediaItem piece = decoded(index);
      piece.source = shared_from_this();
      if (index > 0) piece.pixels.clear();
      prompt.text(1).media(std::make_shared<MediaItem>(std::move(piece)));
    }
    return prompt;
  }

  uint64_t file_bytes() const override { return 0; }
  uint64_t reading_bytes() const override { return 0; }
  std::unique_ptr<PieceReader> read_from(int index) const override {
    return std::make_unique<Reader>(*this, index);
  }

  int delay = 2;
  int broken_from = INT_MAX;
  mutable int readers = 0;
  mutable int readings = 0;

 private:
  class Reader final : public PieceReader {
   public:
    Reader(const FakeVideo& video, int index) : video_(&video), index_(index) {
      ++video.readers;
      ++video.readings;
    }
    ~Reader() override { --video_->readers; }

    std::shared_ptr<const MediaItem> find(int index) override {
      FOVEAL_CHECK(index >= index_);
      if (std::exchange(index_, index) != index) asked_ = 0;
      if (asked_++ < video_->delay) return nullptr;
      if (index >= video_->broken_from) throw bad_value("", "it is damaged");
      return std::make_shared<MediaItem>(video_->decoded(index));
    }

   private:
    const FakeVideo* video_;
    int index_;
    int asked_ = 0;
  };

  MediaItem decoded(int index) const {
    MediaItem piece = *picture(100 * name_ + index, kRowsOfPiece, name_ % 2 == 1);
    piece.pixels = {1};
    piece.piece_index = index;
    return piece;
  }

  int name_;
  int pieces_;
};

SchedulerConfig video_config() {
  return {.layout = {.block_tokens = 4, .groups = {{.kind = CacheKind::kFull}}},
          .pages = 100,
          .max_sequences = 4,
          .max_step_tokens = 16,
          .encoder_rows = 3 * kRowsOfPiece};
}

PromptBuilder watching(const FakeVideo& video, TokenId first = 100) {
  PromptBuilder prompt;
  return video.add_to(prompt.text(2, first)).text(2);
}

TEST(LongVideo, OthersAreAdmittedAndFinishWhileAPieceIsLate) {
  const auto video = std::make_shared<FakeVideo>(0, 6);
  video->delay = INT_MAX;
  Simulation engine(video_config(), 2);
  const RequestId waiting = engine.add(watching(*video));
  for (int tick = 0; tick < 5; ++tick) engine.tick();
  const RequestId other = engine.add(PromptBuilder().text(5, 300));
  for (int tick = 0; tick < 20; ++tick) engine.tick();
  EXPECT_EQ(engine.record(other).received.finish, FinishReason::kLength);
  EXPECT_FALSE(engine.record(waiting).received.finish);

  video->delay = 0;
  while (engine.record(waiting).received.tokens.empty()) ASSERT_TRUE(engine.tick());
  EXPECT_EQ(video->readers, 0);
  engine.drain();
  EXPECT_EQ(video->readings, 1);
}

TEST(LongVideo, NothingIsDecodedForWhatTheCachesHold) {
  const auto video = std::make_shared<FakeVideo>(0, 3);
  Simulation engine(video_config(), 2);
  engine.run(watching(*video));
  EXPECT_EQ(engine.run(watching(*video)).received.cached_tokens, watching(*video).size() - 1);
  EXPECT_EQ(engine.run(watching(*video, 200)).received.cached_tokens, 0);
  EXPECT_EQ(video->readings, 1);
}

TEST(LongVideo, APieceThatDoesNotDecodeFailsItsRequestAlone) {
  const auto broken = std::make_shared<FakeVideo>(0, 6), sound = std::make_shared<FakeVideo>(2, 6);
  broken->broken_from = 4;
  Simulation engine(video_config(), 2);
  const RequestId failing = engine.add(watching(*broken)),
                  other = engine.add(watching(*sound, 200));
  engine.drain();
  const RequestUpdate& update = engine.record(failing).received;
  EXPECT_EQ(update.error, "it is damaged");
  EXPECT_EQ(update.refusal, RequestError::Kind::kBadValue);
  EXPECT_EQ(update.failed_item, 4);
  EXPECT_EQ(engine.record(other).received.finish, FinishReason::kLength);
  EXPECT_EQ(broken->readers, 0);
}

// `drain` checks that each answer is the one that its request would get alone.
TEST(LongVideo, AnswersHoldUnderPreemptionEvictionAndCancellation) {
  int64_t preemptions = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    uint64_t draws = 0;
    const auto below = [&](int count) {
      return static_cast<int>(random_bits(seed, draws++) % count);
    };
    SchedulerConfig config = video_config();
    config.max_step_tokens = kRowsOfPiece + below(14);
    config.encoder_rows = kRowsOfPiece * (1 + below(8));
    config.prefix_caching = below(5) > 0;
    config.snapshot_interval_tokens = 5 + below(10);
    config.encoder_slice_seconds = static_cast<double>(seed % 2);
    if (seed % 3 == 1) config.layout.groups.push_back({CacheKind::kWindow, 7});
    if (seed % 3 == 2) config.layout.groups.push_back({CacheKind::kRecurrent, 0, 1});
    config.pages = 1 + config.layout.pages_to_finish(80, config.max_step_tokens) + below(12);
    const std::array videos = {std::make_shared<FakeVideo>(0, 6),
                               std::make_shared<FakeVideo>(1, 4)};
    Simulation engine(config, 1 + below(2));
    for (int request = 1; request <= 12; ++request) {
      videos[below(2)]->delay = below(4);
      PromptBuilder prompt = watching(*videos[below(2)], 100 + below(2));
      if (below(3) == 0) videos[below(2)]->add_to(prompt);
      engine.add(prompt.text(1, below(2)), {.max_tokens = 1 + below(25)});
      for (int ticks = below(15); ticks > 0; --ticks) engine.tick();
      if (below(6) == 0) engine.cancel(1 + below(request));
    }
    engine.drain();
    EXPECT_EQ(videos[0]->readers + videos[1]->readers, 0);
    preemptions += engine.stats().preemptions;
  }
  EXPECT_GT(preemptions, 50);
}

}  // namespace
}  // namespace foveal
