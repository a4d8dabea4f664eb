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

/// The workspace that the largest passes take. It runs them, so `model` must have been loaded on
/// `dry_run`, a back end that does no work.
size_t measure_workspace(Backend& dry_run, const Model& model, const PassLimits& limits,
                         const CacheLayout& layout);

}  // namespace foveal
