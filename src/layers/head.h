#pragma once

#include "layers/workspace.h"

namespace foveal {

/// Turns the decoder's last hidden states into the model's output.
class Head {
 public:
  virtual ~Head() = default;

  /// One float32 row of logits for each row of `hidden`, in the workspace. Every rank calls it, but
  /// only rank 0's result holds values. A pooling model's rows are as its PoolingHead says.
  virtual Matrix run(Workspace& workspace, Matrix hidden) const = 0;

  /// The values in a row of a pooling head; 0 for an LM head.
  virtual int pooled_width() const { return 0; }
};

}  // namespace foveal
