#pragma once

#include <span>

#include "checkpoint/config.h"
#include "ops/attention.h"

namespace foveal {

/// A decoder config's rope settings as one object, from either spelling: `rope_parameters`, or
/// `rope_scaling` beside `rope_theta`.
Config rope_settings(const Config& decoder);

/// The rope of a decoder that rotates `head_size` channels of a head, all on the time axis. It
/// covers the default, linear, llama3 and yarn kinds, and refuses others by name.
Rope read_rope(const Config& decoder, int head_size, double default_theta);

/// The same from given `settings`, for a decoder whose layers do not all have one rope.
Rope make_rope(const Config& settings, const Config& decoder, int head_size, double default_theta);

/// The context that a decoder supports, which scaling may stretch past `max_position_embeddings`.
int read_context_length(const Config& decoder, int default_length);

/// Interleaved M-RoPE: pairs take time, height and width in turn, until height and width have had
/// their `sections`; the rest take time.
void interleave_axes(Rope& rope, std::span<const int, 3> sections);

/// A vision tower's rope: the first half of the pairs turn with the row, the rest with the column.
Rope axial_rope(int head_size, double theta);

}  // namespace foveal
