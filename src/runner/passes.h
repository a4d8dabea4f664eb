#pragma once

#include <span>

#include "layers/model.h"

namespace foveal {

/// The hidden states of all the step's tokens, which the model's drafter has followed.
Matrix forward_all(const Model& model, const Step& step);

/// The logits of some rows of `hidden`, in the workspace.
Matrix predict(Workspace& workspace, const Head& head, Matrix hidden,
               std::span<const int32_t> rows);

/// The same for `count` rows that are listed on the device, which a graph can capture.
Matrix predict(Workspace& workspace, const Head& head, Matrix hidden, const int32_t* rows,
               int count);

/// The encoder has a workspace of its own, since decode steps run while its pass is paused.
struct WorkspaceBytes {
  size_t decoder = 0;
  size_t encoder = 0;

  size_t total() const { return decoder + encoder; }
};

/// The workspaces that the largest passes take. It runs them, so `model` must have been loaded on
/// `dry_run`, a back end that does no work.
WorkspaceBytes measure_workspaces(Backend& dry_run, const Model& model, const PassLimits& limits,
                                  const CacheLayout& layout);

}  // namespace foveal
