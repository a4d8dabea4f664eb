#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/worker_pool.h"
#include "chat/media/clip.h"
#include "prompt/media_plan.h"

namespace foveal {

/// The threads that decode long videos while the engine runs them. Each serves one sequence at a
/// time, from the first piece that it needs to the last, so their number bounds the decoders.
struct StreamThreads {
  explicit StreamThreads(int count) : pool("foveal-stream", count) {}
  StreamThreads(const StreamThreads&) = delete;
  StreamThreads& operator=(const StreamThreads&) = delete;
  ~StreamThreads() { stopping = true; }

  std::atomic<bool> stopping = false;
  WorkerPool pool;
};

/// A sampled video with its plan, cut into pieces that can be decoded from any one on. It never
/// changes, so threads may share it.
class ClipPieces final : public PieceSource, public std::enable_shared_from_this<ClipPieces> {
 public:
  using OnPiece = std::function<void(int index, std::vector<uint8_t> pixels)>;

  /// `plan` is the video's, or each frame's if `reader` shows them as images. `threads` must
  /// outlive all reading.
  ClipPieces(SampledClip clip, ClipReader reader, MediaPlan plan, StreamThreads& threads);

  /// Returns the video's item with its pieces, all without pixels. Their keys follow from `key`.
  MediaItem make_item(const Digest& key) const;

  /// Decodes the pixels that an item of `make_item` holds: of a long video, the first piece's.
  void fill(MediaItem& item, std::function<bool()> cancelled) const;

  bool is_file() const { return !clip_.file.empty(); }

  /// What decoding needs beside the pieces.
  uint64_t working_bytes() const;

  uint64_t file_bytes() const override;
  uint64_t reading_bytes() const override;
  std::unique_ptr<PieceReader> read_from(int index) const override;

 private:
  class Stream;

  int frames() const { return static_cast<int>(clip_.frames.size()); }
  int count() const { return (frames() - 1) / frames_per_piece_ + 1; }
  MediaPlan plan_of(int index) const;
  void decode(int first, int end, std::function<bool()> cancelled, const OnPiece& on_piece) const;

  SampledClip clip_;
  ClipReader reader_;
  MediaPlan plan_;
  int frames_per_piece_ = 1;
  StreamThreads* threads_;
};

}  // namespace foveal
