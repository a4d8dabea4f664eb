#include "media/source/base64.h"

#include <openssl/evp.h>

#include <array>
#include <cstdint>

#include "base/error.h"

namespace foveal {
namespace {

constexpr std::string_view kSpace = " \t\r\n\f\v";
constexpr int8_t kSkipped = -1;
constexpr int8_t kInvalid = -2;

constexpr std::array<int8_t, 256> kDigits = [] {
  constexpr std::string_view kShared =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  std::array<int8_t, 256> digits{};
  digits.fill(kInvalid);
  for (size_t i = 0; i < kShared.size(); ++i) digits[kShared[i]] = static_cast<int8_t>(i);
  digits['+'] = digits['-'] = 62;
  digits['/'] = digits['_'] = 63;
  for (const char space : kSpace) digits[space] = kSkipped;
  return digits;
}();

constexpr int32_t digit_of(char c) { return kDigits[static_cast<uint8_t>(c)]; }

char* put_group(int32_t group, char* out) {
  out[0] = static_cast<char>(group >> 16);
  out[1] = static_cast<char>(group >> 8);
  out[2] = static_cast<char>(group);
  return out + 3;
}

}  // namespace

std::string decode_base64(std::string_view text) {
  while (text.ends_with('=') || (!text.empty() && digit_of(text.back()) == kSkipped)) {
    text.remove_suffix(1);
  }
  std::string bytes(text.size() / 4 * 3 + 3, '\0');
  char* out = bytes.data();
  size_t at = 0;
  while (at < text.size()) {
    for (; at + 4 <= text.size(); at += 4) {
      const int32_t group = digit_of(text[at]) << 18 | digit_of(text[at + 1]) << 12 |
                            digit_of(text[at + 2]) << 6 | digit_of(text[at + 3]);
      if (group < 0) break;
      out = put_group(group, out);
    }

    // One group that has white space in it, or is the last.
    int32_t group = 0;
    int count = 0;
    for (; at < text.size() && count < 4; ++at) {
      const int32_t digit = digit_of(text[at]);
      if (digit == kInvalid) {
        throw bad_value("", "the data is not base64 from character {}: {}", at,
                        quote(text.substr(at, 1)));
      }
      if (digit != kSkipped) group |= digit << (18 - 6 * count++);
    }
    if (count == 1) throw bad_value("", "the base64 data is cut off in the middle of a byte");
    put_group(group, out);
    out += count * 6 / 8;
  }
  bytes.resize(out - bytes.data());
  return bytes;
}

std::string encode_base64(std::string_view bytes) {
  constexpr size_t kPieceBytes = 3 << 20;  // OpenSSL counts in `int`.
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  for (size_t at = 0; at < bytes.size(); at += kPieceBytes) {
    const std::string_view piece = bytes.substr(at, kPieceBytes);
    EVP_EncodeBlock(reinterpret_cast<unsigned char*>(&text[at / 3 * 4]),
                    reinterpret_cast<const unsigned char*>(piece.data()),
                    static_cast<int>(piece.size()));
  }
  return text;
}

}  // namespace foveal
