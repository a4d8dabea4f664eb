#include "chat/media/clip_pieces.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "base/error.h"
#include "chat/media/media_bytes.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

/// A video with more pixels than this is a long one.
constexpr uint64_t kMostHeldPixelBytes = uint64_t{24} << 20;

constexpr size_t kPiecesAhead = 3;  // Decoded, and not yet passed by the scheduler.
constexpr int kStepsInFlight = 2;   // Each may hold all the pieces that were ahead.

}  // namespace

/// One sequence's reading. The engine thread finds pieces in a window that a stream thread fills.
class ClipPieces::Stream final : public PieceReader {
 public:
  Stream(const std::shared_ptr<const ClipPieces>& source, int first) {
    source->threads_->pool.post(
        [source, first, window = window_] { run(*source, first, *window); });
  }

  ~Stream() override {
    const std::lock_guard lock(window_->mutex);
    window_->closed = true;
    window_->changed.notify_one();
  }

  std::shared_ptr<const MediaItem> find(int index) override {
    Window& window = *window_;
    const std::lock_guard lock(window.mutex);
    while (!window.pieces.empty() && window.pieces.front()->piece_index < index) {
      window.pieces.pop_front();
      window.changed.notify_one();
    }
    if (!window.pieces.empty()) return window.pieces.front();
    if (window.error) throw RequestError(*window.error);
    return nullptr;
  }

 private:
  struct Window {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::shared_ptr<const MediaItem>> pieces;
    std::optional<RequestError> error;  // Of the piece after those.
    std::atomic<bool> closed = false;
  };

  static void run(const ClipPieces& source, int first, Window& window) {
    const auto is_over = [&] { return window.closed || source.threads_->stopping; };
    const auto wait_while_holding = [&](size_t pieces, std::unique_lock<std::mutex>& lock) {
      constexpr std::chrono::milliseconds kStopInterval{100};
      while (window.pieces.size() >= pieces && !is_over()) {
        window.changed.wait_for(lock, kStopInterval);
      }
    };
    if (is_over()) return;
    std::optional<RequestError> error;
    try {
      source.decode(first, source.count(), is_over, [&](int index, std::vector<uint8_t> pixels) {
        auto piece = std::make_shared<const MediaItem>(MediaItem{
            .plan = source.plan_of(index), .pixels = std::move(pixels), .piece_index = index});
        std::unique_lock lock(window.mutex);
        window.pieces.push_back(std::move(piece));
        wait_while_holding(kPiecesAhead, lock);
      });
    } catch (const RequestError& refusal) {
      error = refusal;
    } catch (const std::exception& fault) {
      error = RequestError(RequestError::Kind::kUnavailable, "", "cannot decode the video: {}",
                           fault.what());
    }
    std::unique_lock lock(window.mutex);
    window.error = std::move(error);
    wait_while_holding(0, lock);
    window.pieces.clear();
    lock.unlock();
    malloc_trim(0);  // glibc would keep the freed frames for this thread alone.
  }

  std::shared_ptr<Window> window_ = std::make_shared<Window>();
};

ClipPieces::ClipPieces(SampledClip clip, ClipReader reader, MediaPlan plan, StreamThreads& threads)
    : clip_(std::move(clip)),
      reader_(std::move(reader)),
      plan_(std::move(plan)),
      threads_(&threads) {
  reader_.limits.memory_bytes = clip_.decoding_bytes;
  reader_.limits.cancelled = nullptr;  // It is one request's.
  if (reader_.most_images) return;
  frames_per_piece_ = plan_.frames_per_block * std::max(kPieceRows / plan_.blocks.at(0).rows(), 1);
}

MediaPlan ClipPieces::plan_of(int index) const {
  if (reader_.most_images) return plan_;
  const int first = index * frames_per_piece_;
  const int end = std::min(first + frames_per_piece_, frames());
  const auto block_of = [&](int frame) {
    return plan_.blocks.begin() + frame / plan_.frames_per_block;
  };
  return {.frames = end - first,
          .size = plan_.size,
          .placeholder = plan_.placeholder,
          .blocks = {block_of(first), block_of(end - 1) + 1},
          .text_after = end == frames() ? plan_.text_after : "",
          .grid_positions = plan_.grid_positions,
          .bidirectional = plan_.bidirectional,
          .frames_per_block = plan_.frames_per_block};
}

MediaItem ClipPieces::make_item(const Digest& key) const {
  const bool as_images = reader_.most_images.has_value();
  MediaItem item{.plan = plan_, .key = key};
  item.sent_size = clip_.sent_size.value_or(clip_.info.size);
  for (const int frame : clip_.frames) item.timestamps.push_back(frame / clip_.info.fps);
  item.kind = as_images ? MediaItem::Kind::kFramesAsImages : MediaItem::Kind::kVideo;
  for (int frame = 1; as_images && frame < frames(); ++frame) {
    item.plan.frames += plan_.frames;
    item.plan.blocks.insert(item.plan.blocks.end(), plan_.blocks.begin(), plan_.blocks.end());
  }
  if (count() == 1 && !as_images) return item;

  // Frames that the caller decoded belong to its request, and are in memory anyway.
  if (count() > 1 && item.plan.pixel_bytes() > kMostHeldPixelBytes && clip_.decoded.empty()) {
    item.source = shared_from_this();
  }
  for (int index = 0; index < count(); ++index) {
    item.pieces.push_back({.plan = plan_of(index),
                           .key = Sha256().add(key).add(index).finish(),
                           .sent_size = item.sent_size,
                           .source = item.source,
                           .piece_index = index});
    if (as_images) item.pieces.back().timestamps = {item.timestamps[index]};
  }
  return item;
}

void ClipPieces::fill(MediaItem& item, std::function<bool()> cancelled) const {
  decode(0, item.source ? 1 : count(), std::move(cancelled),
         [&](int index, std::vector<uint8_t> pixels) {
           (item.pieces.empty() ? item : item.pieces[index]).pixels = std::move(pixels);
         });
}

void ClipPieces::decode(int first, int end, std::function<bool()> cancelled,
                        const OnPiece& on_piece) const {
  ClipReader reader = reader_;
  reader.limits.cancelled = std::move(cancelled);
  int index = first;
  std::vector<uint8_t> pixels;
  size_t piece_bytes = 0;
  reader.decode(clip_, first * frames_per_piece_, std::min(end * frames_per_piece_, frames()),
                [&](Image frame) {
                  const auto prepared = reader.processor->prepare(std::move(frame), plan_);
                  if (pixels.empty()) pixels.reserve(piece_bytes = plan_of(index).pixel_bytes());
                  pixels.insert(pixels.end(), prepared.begin(), prepared.end());
                  if (pixels.size() == piece_bytes) on_piece(index++, std::exchange(pixels, {}));
                });
  FOVEAL_CHECK(index == end);
}

uint64_t ClipPieces::working_bytes() const {
  const ImageSize size = clip_.info.size;
  if (reader_.most_images) {
    return clip_.decoding_bytes + image_working_bytes({size}, plan_) + plan_.pixel_bytes();
  }
  const ImageSize scaled = plan_.scaled;
  if (scaled.width == 0) return clip_.decoding_bytes + resizing_bytes(size, plan_.size);
  return clip_.decoding_bytes + resizing_bytes(size, scaled) + resizing_bytes(scaled, plan_.size);
}

uint64_t ClipPieces::file_bytes() const {
  uint64_t bytes = clip_.file.size();
  for (const std::string& image : clip_.images) bytes += image.size();
  return bytes;
}

uint64_t ClipPieces::reading_bytes() const {
  const uint64_t pieces = std::min<uint64_t>(kPiecesAhead * (1 + kStepsInFlight), count() - 1);
  return working_bytes() + pieces * plan_of(0).pixel_bytes();
}

std::unique_ptr<PieceReader> ClipPieces::read_from(int index) const {
  return std::make_unique<Stream>(shared_from_this(), index);
}

}  // namespace foveal
