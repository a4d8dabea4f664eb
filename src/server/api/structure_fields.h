#pragma once

#include <optional>

#include "chat/request/generation_params.h"
#include "server/api/body.h"

namespace foveal {

/// A constraint on the output, and the field that states it.
struct ConstraintField {
  GrammarSpec::Kind kind;
  Field field;
};

/// Fills `params.structured_output` and its name from `structured_outputs`, or from `format`, which
/// is what the protocol's own field asks for. Throws RequestError.
void read_structured_outputs(Body& body, const std::optional<ConstraintField>& format,
                             GenerationParams& params);

/// The same for chat and completions, which have `response_format` and the older `guided_*` fields.
void read_structure_fields(Body& body, GenerationParams& params);

}  // namespace foveal
