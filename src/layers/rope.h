#pragma once

#include <span>
#include <vector>

#include "checkpoint/config.h"
#include "ops/attention.h"

namespace foveal {

/// A config's rope settings, in either spelling. As in transformers, `rope_scaling` takes the place
/// of `rope_parameters` where a config has both.
Config rope_settings(const Config& config);

// The next four throw LoadError if `rope_scaling` hides a value in `rope_parameters` without giving
// one itself, since the model would then run on a default that it was not trained with.

double read_rope_theta(const Config& config, double fallback);

/// How many channels of a head rotate, by `partial_rotary_factor`.
int read_rotated_channels(const Config& decoder, int head_size, double default_share);

/// `mrope_section`: how many pairs follow time, height and width. `interleaved` is the order in
/// which the family assigns them.
std::vector<int> read_mrope_sections(const Config& decoder, std::vector<int> fallback,
                                     bool interleaved);

/// A vision tower's `rope_theta`. Throws LoadError for any kind of scaling.
double read_axial_theta(const Config& vision, double fallback = 10'000);

/// The rope of a decoder that rotates `head_size` channels of a head, all on the time axis. It
/// covers the default, linear, llama3 and yarn kinds, and refuses others by name.
Rope read_rope(const Config& decoder, int head_size, double default_theta);

/// The same from given `settings`, for a decoder whose layers do not all have one rope.
Rope make_rope(const Config& settings, const Config& decoder, int head_size, double default_theta);

/// The "proportional" kind: pairs span the whole head, but only the first `partial_rotary_factor`
/// of them turn.
Rope proportional_rope(const Config& settings, int head_size);

/// The context that a decoder supports, which scaling may stretch past `max_position_embeddings`.
int read_context_length(const Config& decoder, int default_length);

/// Interleaved M-RoPE: pairs take time, height and width in turn, until height and width have had
/// their `sections`; the rest take time.
void interleave_axes(Rope& rope, std::span<const int, 3> sections);

/// A vision tower's rope: the first half of the pairs turn with the row, the rest with the column.
Rope axial_rope(int head_size, double theta);

}  // namespace foveal
