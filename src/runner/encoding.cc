#include "runner/encoding.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "ops/collective.h"

namespace foveal {
namespace {

/// Calls `run` for each encoder pass, with its items, their rows in the cache (on the device) and a
/// buffer for its output.
template <class Run>
void for_each_pass(Workspace& workspace, std::span<const EncodeJob> jobs, int max_rows,
                   int row_width, const Run& run) {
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
    const Matrix encoded = workspace.activations(static_cast<int>(rows.size()), row_width);
    run(items, workspace.upload<int32_t>(rows).device, encoded);
  }
}

void store_rows(Backend& backend, Matrix encoded, const int32_t* rows, Matrix cache) {
  backend.run(CopyRows{.from = encoded, .to = cache, .to_rows = rows, .count = encoded.rows});
}

}  // namespace

void encode_into(Workspace& workspace, const Encoder& encoder, std::span<const EncodeJob> jobs,
                 int max_rows, Matrix cache) {
  for_each_pass(workspace, jobs, max_rows, encoder.row_width(),
                [&](std::span<const MediaItem* const> items, const int32_t* rows, Matrix encoded) {
                  encoder.encode(workspace, items, encoded).finish();
                  store_rows(workspace.backend(), encoded, rows, cache);
                });
}

std::vector<std::vector<EncodeJob>> deal_jobs(std::span<const EncodeJob> jobs, int ranks) {
  std::vector<EncodeJob> sorted(jobs.begin(), jobs.end());
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const EncodeJob& job) { return job.rows.size(); });
  std::vector<std::vector<EncodeJob>> hands(ranks);
  std::vector<size_t> rows(ranks);
  for (EncodeJob& job : sorted) {
    const auto idlest = std::ranges::min_element(rows) - rows.begin();
    rows[idlest] += job.rows.size();
    hands[idlest].push_back(std::move(job));
  }
  return hands;
}

void encode_among_ranks(Workspace& workspace, const Encoder& encoder,
                        std::span<const EncodeJob> jobs, int max_rows, Matrix cache, Rank rank) {
  if (rank.collective == nullptr) return encode_into(workspace, encoder, jobs, max_rows, cache);
  const std::vector<std::vector<EncodeJob>> hands = deal_jobs(jobs, rank.count);
  encode_into(workspace, encoder, hands[rank.index], max_rows, cache);

  Backend& backend = workspace.backend();
  for (int sender = 0; sender < rank.count; ++sender) {
    const auto send = [&](const auto& /*items*/, const int32_t* rows, Matrix encoded) {
      if (sender == rank.index) {
        backend.run(
            CopyRows{.from = cache, .from_rows = rows, .to = encoded, .count = encoded.rows});
      }
      rank.collective->broadcast(encoded.data, encoded.data, bytes_of(encoded), sender);
      if (sender != rank.index) store_rows(backend, encoded, rows, cache);
    };
    for_each_pass(workspace, hands[sender], max_rows, encoder.row_width(), send);
  }
}

SlicedEncoding::SlicedEncoding(Workspace& workspace, const Encoder& encoder, const EncodeJob& job)
    : workspace_(workspace),
      scope_(workspace),
      item_(job.item.get()),
      encoded_(workspace.activations(static_cast<int>(job.rows.size()), encoder.row_width())),
      rows_(workspace.upload<int32_t>(job.rows).device),
      pass_(encoder.encode(workspace, {&item_, 1}, encoded_)) {}

void SlicedEncoding::run(const EncodeSlice& slice, Matrix cache, Rank rank) {
  FOVEAL_CHECK(slice.job.item.get() == item_);
  if (rank.index == 0) slice.is_last() ? pass_.finish() : pass_.run_until(slice.to);
  if (!slice.is_last()) return;
  if (rank.collective != nullptr) {
    rank.collective->broadcast(encoded_.data, encoded_.data, bytes_of(encoded_), 0);
  }
  store_rows(workspace_.backend(), encoded_, rows_, cache);
}

}  // namespace foveal
