#include "server/http/wire.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <utility>

namespace foveal::http {
namespace {

char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

std::string_view reason_phrase(int status) {
  constexpr std::pair<int, std::string_view> kPhrases[] = {{200, "OK"},
                                                           {204, "No Content"},
                                                           {400, "Bad Request"},
                                                           {401, "Unauthorized"},
                                                           {403, "Forbidden"},
                                                           {404, "Not Found"},
                                                           {405, "Method Not Allowed"},
                                                           {408, "Request Timeout"},
                                                           {413, "Content Too Large"},
                                                           {415, "Unsupported Media Type"},
                                                           {422, "Unprocessable Content"},
                                                           {429, "Too Many Requests"},
                                                           {431, "Request Header Fields Too Large"},
                                                           {500, "Internal Server Error"},
                                                           {501, "Not Implemented"},
                                                           {503, "Service Unavailable"}};
  for (const auto& [code, phrase] : kPhrases) {
    if (code == status) return phrase;
  }
  return "";
}

bool is_token(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](char c) {
    return (to_lower(c) >= 'a' && to_lower(c) <= 'z') || (c >= '0' && c <= '9') ||
           std::string_view("!#$%&'*+-.^_`|~").find(c) != std::string_view::npos;
  });
}

bool is_framing_header(std::string_view name) {
  return equal_ignoring_case(name, "Content-Length") ||
         equal_ignoring_case(name, "Transfer-Encoding") || equal_ignoring_case(name, "Connection");
}

std::string date_header() {
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  gmtime_r(&now, &utc);
  char line[64];
  return {line, std::strftime(line, sizeof line, "Date: %a, %d %b %Y %H:%M:%S GMT\r\n", &utc)};
}

/// The status line and every header but the one that gives the body's length.
std::string open_head(int status, const Headers& headers, Framing framing) {
  std::string head =
      fmt::format("HTTP/1.1 {} {}\r\n{}", status, reason_phrase(status), date_header());
  for (const auto& [name, value] : headers) {
    if (!is_token(name) || is_framing_header(name)) continue;
    head += name;
    head += ": ";
    for (const unsigned char byte : value) {
      if (byte > 0x7f) {
        head += fmt::format("%{:02X}", byte);
      } else {
        head += byte < 0x20 || byte == 0x7f ? ' ' : static_cast<char>(byte);
      }
    }
    head += "\r\n";
  }
  if (!framing.keep_alive) {
    head += "Connection: close\r\n";
  } else if (framing.http_1_0) {
    head += "Connection: keep-alive\r\n";
  }
  return head;
}

}  // namespace

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, to_lower, to_lower);
}

std::string format_response(const Response& response, Framing framing) {
  std::string out = open_head(response.status, response.headers, framing);
  if (response.status == 204 || response.status == 304) return out + "\r\n";
  out += fmt::format("Content-Length: {}\r\n\r\n", response.body.size());
  if (!framing.head_only) out += response.body;
  return out;
}

std::string format_stream_head(int status, const Headers& headers, Framing framing) {
  return open_head(status, headers, framing) +
         (framing.http_1_0 ? "\r\n" : "Transfer-Encoding: chunked\r\n\r\n");
}

void append_chunk(std::string& out, std::string_view chunk, Framing framing) {
  // An empty chunk would end the stream.
  if (framing.head_only || chunk.empty()) return;
  // Reserve first, so that running out of memory leaves no partial chunk in `out`.
  constexpr size_t kFramingBytes = 20;
  const size_t needed = out.size() + chunk.size() + kFramingBytes;
  if (needed > out.capacity()) out.reserve(std::max(needed, 2 * out.capacity()));
  if (!framing.http_1_0) out += fmt::format("{:x}\r\n", chunk.size());
  out += chunk;
  if (!framing.http_1_0) out += "\r\n";
}

}  // namespace foveal::http
