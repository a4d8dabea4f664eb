#pragma once

#include <initializer_list>
#include <string>

#include "base/json.h"
#include "text/jinja/provenance.h"
#include "text/jinja/syntax.h"

namespace foveal::jinja {

/// Renders a parsed template as the environment that transformers makes for chat templates would.
/// `variables` are JSON objects, of which the later hide the earlier. Any number of threads may
/// render one template. Throws Raised, or TemplateError with the line; arena.h has the limits.
/// `provenance`, unless null, is told where each piece of the text came from.
std::string render(const Block& program, std::initializer_list<const Json*> variables,
                   Provenance* provenance);

}  // namespace foveal::jinja
