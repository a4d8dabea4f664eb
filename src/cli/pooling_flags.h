#pragma once

#include "cli/flag_value.h"
#include "cli/serve_options.h"

// The setters of the flags that make a model a pooling model.
namespace foveal::cli {

void set_runner(ServeOptions& options, const FlagValue& value);
void set_convert(ServeOptions& options, const FlagValue& value);
void set_task(ServeOptions& options, const FlagValue& value);
void set_pooler_config(ServeOptions& options, const FlagValue& value);

}  // namespace foveal::cli
