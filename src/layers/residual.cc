#include "layers/residual.h"

#include <utility>

#include "base/error.h"
#include "ops/collective.h"

namespace foveal {

Residual::Residual(Workspace& workspace, int rows, int channels, Collective* collective)
    : collective_(collective),
      stream_(workspace.matrix(rows, channels, DType::kFloat32)),
      normed_(workspace.activations(rows, channels)) {}

Matrix Residual::normed(const Norm& norm, int joined) {
  if (pending_norm_ != nullptr) {
    FOVEAL_CHECK(joined == 1);
    return join({{{normed_, &norm}}});
  }
  const Matrix pending = std::exchange(pending_, {}).branch.rows;
  const Matrix branch = pending.data != nullptr ? pending.joined_rows(joined) : Matrix{};
  return norm.add_and_round(stream_.joined_rows(joined), branch, normed_.joined_rows(joined));
}

Matrix Residual::plain() { return join({{{normed_}}}); }

Matrix Residual::normed(const Norm& norm, const NormedRows& second, const NormedRows& third) {
  return join({{{normed_, &norm}, second, third}});
}

Matrix Residual::settled() {
  join({});
  return stream_;
}

Matrix Residual::join(const std::array<NormedRows, 3>& reads) {
  FOVEAL_CHECK(pending_norm_ != nullptr);
  Junction junction = std::exchange(pending_, {});
  junction.stream = stream_;
  junction.reads = reads;
  return std::exchange(pending_norm_, nullptr)->join(junction);
}

void Residual::add(Partial branch, const Norm* norm, float scale) {
  if (collective_ != nullptr) collective_->all_reduce(branch.values);
  add_whole(branch.values, norm, scale);
}

void Residual::add_whole(Matrix branch, const Norm* norm, float scale) {
  FOVEAL_CHECK(pending_.branch.rows.data == nullptr && (norm != nullptr || scale == 1));
  pending_norm_ = norm;
  pending_ = {.branch = {branch}, .scale = scale};
}

void Residual::add(Parallel first, Parallel second, const Norm& norm, float scale) {
  add(first.branch, &norm, scale);
  if (collective_ != nullptr) collective_->all_reduce(second.branch.values);
  pending_.branch.norm = &first.norm;
  pending_.beside = {second.branch.values, &second.norm};
}

Matrix Residual::spare(Workspace& workspace) {
  if (spare_.data == nullptr) spare_ = workspace.activations(stream_.rows, stream_.cols);
  return spare_;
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
  kept.pending_ = pending_;
  if (Matrix& branch = kept.pending_.branch.rows; branch.data != nullptr) {
    branch = gather(branch, kept.normed_);
  }
  if (Matrix& beside = kept.pending_.beside.rows; beside.data != nullptr) {
    beside = gather(beside, kept.spare(workspace));
  }
  kept.pending_norm_ = pending_norm_;
  *this = kept;
}

}  // namespace foveal
