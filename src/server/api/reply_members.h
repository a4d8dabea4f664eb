#pragma once

#include "chat/output/reply.h"
#include "server/api/json_writer.h"

// Members of a reply that have one form in every protocol.

namespace foveal {

/// Writes `media`, if the request asked for it with `return_media`.
inline void write_media_report(JsonWriter& json, const std::shared_ptr<const std::string>& report) {
  if (report) json.key("media").raw(*report);
}

/// Writes the value of vLLM's `metrics`: null unless the request has timings.
/// With `omits_nulls`, as in the chunks of a stream, a figure that has no value is left out.
void write_timings(JsonWriter& json, const Usage& usage, bool omits_nulls = false);

}  // namespace foveal
