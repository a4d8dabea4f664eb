#pragma once

#include <chrono>
#include <string>

#include "cli/flag_value.h"
#include "cli/serve_options.h"

// The setters of the flag table that take more than a line or two.
namespace foveal::cli {

void set_dtype(ServeOptions& options, const FlagValue& value);
void set_load_format(ServeOptions& options, const FlagValue& value);
void set_quantization(ServeOptions& options, const FlagValue& value);
void set_max_model_len(ServeOptions& options, const FlagValue& value);
void set_chat_template(ServeOptions& options, const FlagValue& value);
void set_media_limits(ServeOptions& options, const FlagValue& value);
void set_local_media_path(ServeOptions& options, const FlagValue& value);
void set_processor_kwargs(ServeOptions& options, const FlagValue& value);
void set_media_io_kwargs(ServeOptions& options, const FlagValue& value);
void set_cache_dtype(ServeOptions& options, const FlagValue& value);
void set_state_dtype(ServeOptions& options, const FlagValue& value);
void set_hub_token(ServeOptions& options, const FlagValue& value);
void set_reasoning_parser(ServeOptions& options, const FlagValue& value);
void set_reasoning_config(ServeOptions& options, const FlagValue& value);
void set_effort_map(ServeOptions& options, const FlagValue& value);
void set_structured_outputs_config(ServeOptions& options, const FlagValue& value);
void set_max_tokenize_tokens(ServeOptions& options, const FlagValue& value);
void set_log_level(ServeOptions& options, const FlagValue& value);
void set_uvicorn_log_level(ServeOptions& options, const FlagValue& value);

/// The value, once it is known to be a JSON object.
std::string json_text(const FlagValue& value);

/// A number of seconds, from `least` to a day.
std::chrono::milliseconds duration_of(const FlagValue& value, double least = 0.001);

}  // namespace foveal::cli
