#include "runner/passes.h"

#include <limits>
#include <vector>

namespace foveal {

void encode_into(Workspace& workspace, const Encoder& encoder, std::span<const EncodeJob> jobs,
                 int max_rows, Matrix cache) {
  while (!jobs.empty()) {
    std::vector<const MediaItem*> items;
    std::vector<int32_t> rows;
    for (const EncodeJob& job : jobs) {
      if (!items.empty() && std::ssize(rows) + std::ssize(job.rows) > max_rows) break;
      items.push_back(job.item.get());
      rows.insert(rows.end(), job.rows.begin(), job.rows.end());
    }
    jobs = jobs.subspan(items.size());

    const Workspace::Scope scope(workspace);
    const Matrix encoded =
        workspace.activations(static_cast<int>(rows.size()), encoder.row_width());
    const int32_t* cache_rows = workspace.upload<int32_t>(rows).device;
    encoder.encode(workspace, items, encoded);
    workspace.backend().run(
        CopyRows{.from = encoded, .to = cache, .to_rows = cache_rows, .count = encoded.rows});
  }
}

Matrix predict(Workspace& workspace, const Decoder& decoder, Matrix hidden) {
  const Matrix logits = workspace.matrix(hidden.rows, decoder.vocabulary_size(), DType::kFloat32);
  decoder.predict(hidden, logits);
  return logits;
}

Matrix predict(Workspace& workspace, const Decoder& decoder, Matrix hidden,
               std::span<const int32_t> rows) {
  const Matrix chosen = workspace.activations(static_cast<int>(rows.size()), hidden.cols);
  workspace.backend().run(CopyRows{.from = hidden,
                                   .from_rows = workspace.upload(rows).device,
                                   .to = chosen,
                                   .count = chosen.rows});
  return predict(workspace, decoder, chosen);
}

size_t measure_workspace(Backend& survey, const Model& model, const PassLimits& limits,
                         const CacheLayout& layout) {
  Workspace workspace(survey, std::numeric_limits<int64_t>::max());
  if (model.encoder) {
    const EncodeJob largest{
        .item = std::make_shared<MediaItem>(model.encoder->plan_of_size(limits.encoder_rows)),
        .rows = std::vector<int32_t>(limits.encoder_rows)};
    encode_into(workspace, *model.encoder, {&largest, 1}, limits.encoder_rows, {});
  }
  const Step step{.workspace = workspace,
                  .batch = {.tokens = limits.tokens},
                  .cache = {workspace.take(0), 0, &layout}};
  const std::vector<int32_t> rows(limits.logit_rows);
  {
    const Workspace::Scope scope(workspace);
    predict(workspace, model.decoder, model.decoder.forward(step, rows));
  }
  predict(workspace, model.decoder, model.decoder.forward(step), rows);
  return workspace.peak_bytes();
}

}  // namespace foveal
