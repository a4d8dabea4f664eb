#include "layers/residual.h"

#include "base/error.h"
#include "ops/collective.h"

namespace foveal {

Residual::Residual(Workspace& workspace, int rows, int channels, Collective* collective)
    : collective_(collective),
      stream_(workspace.matrix(rows, channels, DType::kFloat32)),
      normed_(workspace.activations(rows, channels)) {}

Matrix Residual::normed(const Norm& norm, int joined) {
  Matrix out = normed_.joined_rows(joined);
  if (pending_.data == nullptr || pending_norm_ == nullptr) {
    const Matrix branch = pending_.data != nullptr ? pending_.joined_rows(joined) : Matrix{};
    out = norm.add_and_round(stream_.joined_rows(joined), branch, out);
  } else {
    FOVEAL_CHECK(joined == 1);
    norm.add_normed_and_run(stream_, *pending_norm_, pending_, out);
  }
  pending_ = {};
  return out;
}

void Residual::add(Partial branch, const Norm* norm) {
  FOVEAL_CHECK(pending_.data == nullptr);
  if (collective_ != nullptr) collective_->all_reduce(branch.values);
  pending_norm_ = norm;
  pending_ = branch.values;
}

void Residual::drop_unwanted(Workspace& workspace) {
  if (!wanted_) return;
  const int32_t* rows = workspace.upload(*wanted_).device;
  const auto count = static_cast<int>(wanted_->size());
  Residual kept(workspace, count, stream_.cols, collective_);
  const auto gather = [&](Matrix from, Matrix to) {
    workspace.backend().run(CopyRows{.from = from, .from_rows = rows, .to = to, .count = count});
    return to;
  };
  gather(stream_, kept.stream_);
  if (pending_.data != nullptr) kept.pending_ = gather(pending_, kept.normed_);
  kept.pending_norm_ = pending_norm_;
  *this = kept;
}

}  // namespace foveal
