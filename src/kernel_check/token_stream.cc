#include "kernel_check/token_stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace foveal::kernel_check {

Position position_of(int first, int index) {
  return {first + index, first + index * 7 % 61, first + index / 3};
}

void TokenStream::step(CheckContext& context, std::span<const Chunk> chunks, const Op& op,
                       bool verifies) const {
  DeviceBatch batch{.groups = 1, .verifies = verifies};
  std::vector<int32_t> query_starts{0};
  std::vector<int32_t> context_lengths;
  std::vector<int32_t> table_starts;
  std::vector<PageId> pages;
  std::vector<int32_t> token_sequences;
  std::vector<int32_t> token_indices;
  std::vector<int32_t> last_visible;
  std::vector<Position> positions;
  std::vector<KeyedRow> rows;
  const int image_end = image.first + image.count;
  for (const Chunk& chunk : chunks) {
    context.copy_rows(inputs.row_range(chunk.first, chunk.count),
                      in_buffer.row_range(batch.tokens, in_buffer.rows - batch.tokens));
    for (int index = chunk.first; index < chunk.first + chunk.count; ++index) {
      const bool is_observed = observed.empty() || observed[index];
      const int last = index >= image.first && index < image_end ? image_end - 1 : index;
      if (is_observed) rows.push_back({batch.tokens, index});
      token_sequences.push_back(batch.sequences);
      token_indices.push_back(index);
      last_visible.push_back(is_observed || !skips_unobserved ? last : -1);
      positions.push_back(position_of(first_position, index));
      ++batch.tokens;
    }
    query_starts.push_back(batch.tokens);
    context_lengths.push_back(chunk.first + chunk.count);
    table_starts.push_back(static_cast<int32_t>(pages.size()));
    pages.insert(pages.end(), chunk.pages.begin(), chunk.pages.end());
    const bool decodes = verifies || chunk.count == 1;
    if (decodes && batch.decode_sequences == batch.sequences) ++batch.decode_sequences;
    ++batch.sequences;
    batch.max_query_tokens = std::max(batch.max_query_tokens, chunk.count);
  }
  batch.query_starts = context.upload(query_starts);
  batch.context_lengths = context.upload(context_lengths);
  batch.table_starts = context.upload(table_starts);
  batch.pages = context.upload(pages);
  batch.token_sequences = context.upload(token_sequences);
  batch.token_indices = context.upload(token_indices);
  batch.last_visible = context.upload(last_visible);
  batch.positions = context.upload(positions);

  const Matrix out = context.cleared(out_buffer, batch.tokens);
  op(batch, in_buffer.row_range(0, batch.tokens), out);
  context.observe(verifies
                      ? fmt::format("with {} drafts", batch.tokens - batch.sequences)
                      : fmt::format("with {} decoding and {} prompt tokens", batch.decode_sequences,
                                    batch.tokens - batch.decode_sequences),
                  out, std::move(rows));
}

}  // namespace foveal::kernel_check
