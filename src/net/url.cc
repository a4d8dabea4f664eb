#include "net/url.h"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <memory>

#include "base/error.h"

namespace foveal {
namespace {

constexpr size_t kMaxUrlBytes = 1 << 16;

std::string part_of(CURLU* url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, flags) != CURLUE_OK) return {};
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text;
}

}  // namespace

std::optional<Url> Url::parse(std::string_view text) { return resolve(nullptr, text); }

std::optional<Url> Url::follow(std::string_view location) const { return resolve(this, location); }

std::optional<Url> Url::resolve(const Url* base, std::string_view reference) {
  if (reference.size() > kMaxUrlBytes || reference.find('\0') != reference.npos)
    return std::nullopt;
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  const auto apply = [&](const std::string& text) {
    return curl_url_set(parsed.get(), CURLUPART_URL, text.c_str(),
                        CURLU_ALLOW_SPACE | CURLU_URLENCODE) == CURLUE_OK;
  };
  if ((base != nullptr && !apply(base->text_)) || !apply(std::string(reference))) {
    return std::nullopt;
  }
  const std::string scheme = part_of(parsed.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;

  const std::string host = ascii_lowercase(part_of(parsed.get(), CURLUPART_HOST));
  const std::string port = part_of(parsed.get(), CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  Url url;
  url.text_ = part_of(parsed.get(), CURLUPART_URL);
  url.host_ = plain_host(host);
  url.origin_ = fmt::format("{}://{}{}{}", scheme, host, port.empty() ? "" : ":", port);
  url.path_ = part_of(parsed.get(), CURLUPART_PATH);
  return url;
}

std::string Url::shown() const { return quote(origin_ + path_.substr(0, path_.find(';')), 200); }

std::string plain_host(std::string_view host) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  return ascii_lowercase(bracketed ? host.substr(1, host.size() - 2) : host);
}

std::string ascii_lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string percent_encode(std::string_view text) {
  if (text.empty()) return {};
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  FOVEAL_CHECK(escaped != nullptr);
  return escaped.get();
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  decoded.reserve(text.size());
  while (true) {
    const size_t plain = std::min(text.find('%'), text.size());
    decoded.append(text, 0, plain);
    text.remove_prefix(plain);
    if (text.empty()) return decoded;
    uint8_t byte = 0;
    const bool is_escape =
        text.size() >= 3 && std::from_chars(&text[1], &text[1] + 2, byte, 16).ptr == &text[1] + 2;
    decoded += is_escape ? static_cast<char>(byte) : '%';
    text.remove_prefix(is_escape ? 3 : 1);
  }
}

}  // namespace foveal
