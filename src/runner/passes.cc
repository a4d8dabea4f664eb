#include "runner/passes.h"

#include <limits>
#include <vector>

#include "runner/encoding.h"

namespace foveal {

Matrix forward_all(const Model& model, const Step& step) {
  Matrix hidden = model.decoder.forward(step);
  if (!model.drafter) return hidden;
  hidden.rounded = nullptr;  // The drafter's own GEMMs come first, and overwrite it.
  model.drafter->follow(step, model.decoder, hidden);
  return hidden;
}

Matrix predict(Workspace& workspace, const Head& head, Matrix hidden,
               std::span<const int32_t> rows) {
  return predict(workspace, head, hidden, workspace.upload(rows).device,
                 static_cast<int>(rows.size()));
}

Matrix predict(Workspace& workspace, const Head& head, Matrix hidden, const int32_t* rows,
               int count) {
  const Matrix chosen = workspace.activations(count, hidden.cols);
  workspace.backend().run(
      CopyRows{.from = hidden, .from_rows = rows, .to = chosen, .count = count});
  return head.run(workspace, chosen);
}

WorkspaceBytes measure_workspaces(Backend& dry_run, const Model& model, const PassLimits& limits,
                                  const CacheLayout& layout) {
  Workspace workspace(dry_run, std::numeric_limits<int64_t>::max());
  Workspace encoder_workspace(dry_run, std::numeric_limits<int64_t>::max());
  if (model.encoder) {
    const EncodeJob largest{
        .item = std::make_shared<MediaItem>(model.encoder->plan_of_size(limits.encoder_rows)),
        .rows = std::vector<int32_t>(limits.encoder_rows)};
    encode_into(encoder_workspace, *model.encoder, {&largest, 1}, limits.encoder_rows, {});
  }
  const Step step{.workspace = workspace,
                  .batch = {.tokens = limits.tokens},
                  .cache = {workspace.take(0), 0, &layout}};
  const std::vector<int32_t> rows(limits.logit_rows);
  {
    const Workspace::Scope scope(workspace);
    model.head->run(workspace, model.decoder.forward(step, rows));
  }
  if (model.drafter) {
    const Workspace::Scope scope(workspace);
    Step drafting = step;
    drafting.batch.tokens = drafting.batch.sequences = limits.verify_rows;
    model.drafter->guess(drafting, model.decoder, *model.head);
  }
  predict(workspace, *model.head, forward_all(model, step), rows);
  return {workspace.peak_bytes(), encoder_workspace.peak_bytes()};
}

}  // namespace foveal
