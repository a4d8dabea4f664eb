#include "server/api/body_text.h"

#include <cstdint>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "server/http/wire.h"
#include "text/tokenizer/unicode.h"

namespace foveal {
namespace {

/// Half of a surrogate pair becomes U+FFFD. A byte order mark is kept.
std::string utf16_to_utf8(std::string_view bytes, bool little_endian) {
  if (bytes.size() % 2 != 0) {
    throw RequestError(RequestError::Kind::kBadSchema, "body",
                       "starts as UTF-16 but has an odd length; send it as UTF-8");
  }
  const auto unit = [&](size_t at) -> char32_t {
    if (at >= bytes.size()) return 0;
    return static_cast<uint8_t>(bytes[at + little_endian]) << 8 |
           static_cast<uint8_t>(bytes[at + !little_endian]);
  };
  std::string text;
  text.reserve(bytes.size() / 2);
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    } else if ((code & 0xF800) == 0xD800) {
      code = 0xFFFD;
    }
    code < 0x80 ? text.push_back(static_cast<char>(code)) : unicode::append(text, code);
  }
  return text;
}

}  // namespace

std::string take_body_text(http::Request& request) {
  using namespace std::string_view_literals;
  std::string text = std::move(request.body);
  const std::string_view coding = request.header("Content-Encoding").value_or("");
  // Some clients put a character set there.
  for (const std::string_view compressed : {"gzip", "x-gzip", "deflate", "br", "zstd"}) {
    if (!http::equal_ignoring_case(coding, compressed)) continue;
    throw bad_value("body", "Content-Encoding {} is not supported; send it uncompressed",
                    quote(coding));
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("{\0"sv)) return utf16_to_utf8(text, true);
  if (text.starts_with("\xFE\xFF") || text.starts_with("\0{"sv)) return utf16_to_utf8(text, false);
  return text;
}

}  // namespace foveal
