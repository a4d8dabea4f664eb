#pragma once

#include <memory>
#include <span>

#include "layers/decoder.h"
#include "layers/drafter.h"
#include "layers/encoder_pass.h"
#include "layers/workspace.h"
#include "prompt/media_plan.h"

namespace foveal {

/// A vision tower. Like every pass, `encode` only enqueues work.
class Encoder {
 public:
  virtual ~Encoder() = default;

  /// The width of an output row: a token's embedding, then what is added to it after each of the
  /// first layers (DeepStack).
  virtual int row_width() const = 0;

  /// An item of at least `rows` rows, without pixels, for measuring the workspace.
  virtual MediaPlan plan_of_size(int rows) const = 0;

  /// Writes the rows of all `items`, one after the other. One item of the most rows must be the
  /// case that takes the most workspace. The arguments must outlive the pass.
  virtual EncoderPass encode(Workspace& workspace, std::span<const MediaItem* const> items,
                             Matrix out) const = 0;
};

/// One rank's shard of a loaded model.
struct Model {
  Decoder decoder;
  std::unique_ptr<const Head> head;
  std::unique_ptr<const Encoder> encoder;  // Null if it takes only text.
  std::unique_ptr<const Drafter> drafter;  // Null unless the limits ask for it.
};

}  // namespace foveal
