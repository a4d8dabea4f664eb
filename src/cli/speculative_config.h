#pragma once

#include "cli/flag_value.h"
#include "cli/serve_options.h"

// The setters of --speculative-config, and of the flags that stand for one of its keys.
namespace foveal::cli {

void set_speculative_config(ServeOptions& options, const FlagValue& value);
void set_speculative_method(ServeOptions& options, const FlagValue& value);
void set_speculative_model(ServeOptions& options, const FlagValue& value);
void set_speculative_tokens(ServeOptions& options, const FlagValue& value);

}  // namespace foveal::cli
