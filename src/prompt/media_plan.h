#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "base/types.h"
#include "media/image/image.h"
#include "prompt/piece_source.h"

namespace foveal {

/// How an image or video is resized and laid out in the prompt, decided once from its size and
/// options. Placeholders, positions and encoder rows all come from here, so they cannot disagree.
struct MediaPlan {
  /// A run of placeholder tokens, each of which takes one encoder row.
  struct Block {
    std::string text_before;  // Tokenized together with the text before it.
    int grid_height = 0;
    int grid_width = 0;
    /// With `grid_positions`: if set, the block repeats the rows and columns of the last block that
    /// has no time, and lies this far after it on the time axis. Times never fall.
    std::optional<int> time;

    int rows() const { return grid_height * grid_width; }
  };

  int frames = 1;
  ImageSize size;  // Of each frame, as the encoder takes it.
  TokenId placeholder = 0;
  std::vector<Block> blocks;
  std::string text_after;
  bool grid_positions = false;  // Blocks take (t, h, w) positions instead of consecutive ones.
  bool bidirectional = false;   // A block's tokens all see each other.
  ImageSize scaled;             // Of the image before it is cut into frames; zero if unscaled.
  int frames_per_block = 1;     // The last block may have fewer.
  Resampling resampling = Resampling::kBicubic;
  int tile_columns = 0;       // If not 0, all frames but the last are a grid of tiles this wide.
  bool copies_image = false;  // The tiles are made from a copy, and the last frame from the image.

  size_t pixel_bytes() const { return size_t{3} * frames * size.height * size.width; }

  int rows() const {
    int total = 0;
    for (const Block& block : blocks) total += block.rows();
    return total;
  }
};

/// An image or video, ready for the encoder.
struct MediaItem {
  enum class Kind {
    kImage,  // Or a piece.
    kVideo,
    kFramesAsImages,  // For a model that takes no video. Each piece is an image, with its own
                      // place.
  };

  MediaPlan plan;
  std::vector<uint8_t> pixels;     // [frames][height][width][3]
  Digest key{};                    // Of the content and of every option that changed the pixels.
  std::string text_layer;          // Of a PDF page: the text that the file holds for it.
  ImageSize sent_size;             // Upright, before any resizing.
  std::vector<double> timestamps;  // In seconds, for each frame that is a video's.

  /// A video's frames attend to each other only within a block. So a video may be cut into *pieces*
  /// of a few blocks, which hold its pixels, and stand in a prompt as items of their own.
  std::vector<MediaItem> pieces;
  /// Set for a long video and its pieces. Only the first piece then has pixels: the others are
  /// decoded when prefill reaches them, and freed once they are encoded.
  std::shared_ptr<const PieceSource> source;
  int piece_index = 0;
  Kind kind = Kind::kImage;

  bool awaits_decoding() const { return source && pixels.empty(); }
};

}  // namespace foveal
