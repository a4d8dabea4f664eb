#include "server/api/body_text.h"

#include <simdutf.h>

#include <string_view>
#include <utility>

#include "base/error.h"
#include "server/http/wire.h"

namespace foveal {
namespace {

/// Half of a surrogate pair becomes U+FFFD. A byte order mark is kept.
std::string utf16_to_utf8(const std::string& bytes, bool little_endian) {
  if (bytes.size() % 2 != 0) {
    throw RequestError(RequestError::Kind::kBadSchema, "body",
                       "starts as UTF-16 but has an odd length; send it as UTF-8");
  }
  const auto* units = reinterpret_cast<const char16_t*>(bytes.data());
  const size_t count = bytes.size() / 2;
  std::string text;
  if (little_endian) {
    text.resize(simdutf::utf8_length_from_utf16le_with_replacement(units, count).count);
    text.resize(simdutf::convert_utf16le_to_utf8_with_replacement(units, count, text.data()));
  } else {
    text.resize(simdutf::utf8_length_from_utf16be_with_replacement(units, count).count);
    text.resize(simdutf::convert_utf16be_to_utf8_with_replacement(units, count, text.data()));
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
