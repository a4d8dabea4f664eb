#pragma once

#include <cstdint>
#include <memory>

namespace foveal {

struct MediaItem;

/// Decodes a video's pieces in order, a few ahead of its caller, until it is destroyed. Neither its
/// calls nor its destructor wait for the decoding.
class PieceReader {
 public:
  virtual ~PieceReader() = default;

  /// Returns the piece with its pixels, or null while it is not yet decoded. It lets go of earlier
  /// pieces, so `index` must not descend. Throws RequestError if the piece cannot be decoded.
  virtual std::shared_ptr<const MediaItem> find(int index) = 0;
};

/// A long video, which is kept as its file instead of as pixels. Threads may share it.
class PieceSource {
 public:
  virtual ~PieceSource() = default;

  virtual uint64_t file_bytes() const = 0;

  /// The most that one reader holds, with its pieces in steps that are in flight.
  virtual uint64_t reading_bytes() const = 0;

  virtual std::unique_ptr<PieceReader> read_from(int index) const = 0;
};

}  // namespace foveal
