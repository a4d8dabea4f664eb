#pragma once

#include <span>
#include <vector>

#include "layers/model.h"
#include "scheduler/step.h"

namespace foveal {

/// Encodes the jobs' items into their rows of `cache`, together in passes of up to `max_rows`.
void encode_into(Workspace& workspace, const Encoder& encoder, std::span<const EncodeJob> jobs,
                 int max_rows, Matrix cache);

/// The jobs that each of `ranks` encodes: the largest first, each to the rank with the fewest rows.
std::vector<std::vector<EncodeJob>> deal_jobs(std::span<const EncodeJob> jobs, int ranks);

/// Like `encode_into`, but each rank encodes only the jobs assigned to it, and sends the others its
/// rows. It takes no more of the workspace.
void encode_among_ranks(Workspace& workspace, const Encoder& encoder,
                        std::span<const EncodeJob> jobs, int max_rows, Matrix cache, Rank rank);

/// One item's encoding, spread over several steps. Rank 0 runs it, and sends the others the rows.
/// It holds the workspace for as long as it lives.
class SlicedEncoding {
 public:
  /// It does not keep the item alive, so that a cancelled request's pixels are freed at once.
  SlicedEncoding(Workspace& workspace, const Encoder& encoder, const EncodeJob& job);

  /// Enqueues the next slice of the same job. The last one stores the rows in `cache`.
  void run(const EncodeSlice& slice, Matrix cache, Rank rank);

 private:
  Workspace& workspace_;
  Workspace::Scope scope_;
  const MediaItem* item_;
  Matrix encoded_;
  const int32_t* rows_;  // On the device.
  EncoderPass pass_;
};

}  // namespace foveal
