#pragma once

#include <string_view>

#include "chat/request/messages.h"

// Attached files. A file is known by its content: text that is sent along becomes a text part, a
// video a video part, and all else an image part, which the media loader opens. Errors are
// RequestErrors that name the field.

namespace foveal {

/// Reads chat's `file` part or Responses' `input_file`, with its members in either one's place.
Part read_file_part(const Field& part);

/// The part for the file in `data`, which is base64 or a URL. `label` is its media type or its
/// name, if known: a file that claims to be a PDF or an image is never taken for text.
Part file_part(const Field& part, const Field& data, std::string_view label);

}  // namespace foveal
