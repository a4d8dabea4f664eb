#pragma once

#include "checkpoint/config.h"

namespace foveal {

/// A model's config.json with `--hf-overrides` merged in. A config can say one thing in several
/// places, of which one wins, so each override is also put where it takes effect:
///  - A setting at the top level reaches `text_config` too, unless that has its own override.
///  - `rope_scaling`, `rope_parameters` and `rope_theta` edit the rope in whichever spelling the
///    file has, and keep the rest of it.
Config apply_overrides(const Config& file, const Config& overrides);

}  // namespace foveal
