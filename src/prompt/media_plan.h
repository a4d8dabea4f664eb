#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "base/types.h"
#include "media/image/image.h"

namespace foveal {

/// How an image or video is resized and laid out in the prompt, decided once from its size and
/// options. Placeholders, positions and encoder rows all come from here, so they cannot disagree.
struct MediaPlan {
  /// A run of placeholder tokens, each of which takes one encoder row.
  struct Block {
    std::string text_before;  // Tokenized together with the text before it.
    int grid_height = 0;
    int grid_width = 0;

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

  size_t pixel_bytes() const { return size_t{3} * frames * size.height * size.width; }

  int rows() const {
    int total = 0;
    for (const Block& block : blocks) total += block.rows();
    return total;
  }
};

/// An image or video, ready for the encoder.
struct MediaItem {
  MediaPlan plan;
  std::vector<uint8_t> pixels;  // [frames][height][width][3]
  Digest key{};                 // Of the content and of every option that changed the pixels.
  std::string text_layer;       // Of a PDF page: the text that the file holds for it.
};

}  // namespace foveal
