#include "media/source/base64.h"

#include <simdutf.h>

#include "base/error.h"

namespace foveal {

std::string decode_base64(std::string_view text) {
  // Padding of the wrong length loses nothing, but simdutf would refuse it.
  text = text.substr(0, text.find_last_not_of("= \t\r\n\f") + 1);
  std::string bytes(simdutf::maximal_binary_length_from_base64(text.data(), text.size()), '\0');
  const auto [error, count] = simdutf::base64_to_binary(text.data(), text.size(), bytes.data(),
                                                        simdutf::base64_default_or_url);
  if (error == simdutf::BASE64_INPUT_REMAINDER) {
    throw bad_value("", "the base64 data is cut off in the middle of a byte");
  }
  if (error != simdutf::SUCCESS) {
    throw bad_value("", "the data is not base64 from character {}: {}", count,
                    quote(text.substr(count, 1)));
  }
  bytes.resize(count);
  return bytes;
}

std::string encode_base64(std::string_view bytes) {
  std::string text(simdutf::base64_length_from_binary(bytes.size()), '\0');
  simdutf::binary_to_base64(bytes.data(), bytes.size(), text.data());
  return text;
}

}  // namespace foveal
