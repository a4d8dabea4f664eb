#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "commands/batch/request_key.h"
#include "server/http/http_server.h"

namespace foveal::cli {

/// A line of a batch's output in OpenAI's format, with its line feed. Its `id` ends with the
/// request's fingerprint.
std::string write_result_line(std::string_view custom_id, uint64_t fingerprint,
                              const http::Response& response);

/// What a line of an existing output says.
struct ResultSummary {
  enum class Kind {
    kSucceeded,
    kFailed,
    kTorn,       // The start of a result, as a crash in mid-write leaves it.
    kNotResult,  // Anything else.
  };

  Kind kind = Kind::kNotResult;
  RequestKey key;  // Of the first two.
};

/// It reads the lines that OpenAI and vLLM write too. `line` keeps its text, but may be moved.
ResultSummary read_result_line(std::string& line);

}  // namespace foveal::cli
