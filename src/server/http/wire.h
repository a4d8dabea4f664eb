#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "server/http/http_server.h"

namespace foveal::http {

/// What a request implies for the form of its reply.
struct Framing {
  bool head_only = false;
  bool http_1_0 = false;  // HTTP/1.0 has no chunked encoding, so a stream ends by closing.
  bool keep_alive = false;
};

inline constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
inline constexpr std::string_view kLastChunk = "0\r\n\r\n";

bool equal_ignoring_case(std::string_view a, std::string_view b);

/// Returns a whole reply's bytes. No header can add a line or change the framing: control
/// characters in a value become spaces, bytes past ASCII are percent-encoded, and invalid names and
/// framing headers are left out.
std::string format_response(const Response& response, Framing framing);

/// Returns a stream's status line and headers, sanitized as in `format_response`.
std::string format_stream_head(int status, const Headers& headers, Framing framing);

void append_chunk(std::string& out, std::string_view chunk, Framing framing);

}  // namespace foveal::http
