#include "media/source/media_source.h"

#include <algorithm>

#include "base/error.h"
#include "base/system.h"
#include "media/source/base64.h"
#include "net/url.h"

namespace foveal {

std::optional<AddressClass> allowed_reach(const MediaAccess& access, std::string_view host) {
  const std::vector<std::string>& domains = access.domains;
  if (domains.empty()) {
    return access.allow_private_hosts ? AddressClass::kPrivate : AddressClass::kPublic;
  }
  const auto names_it = [&](const std::string& name) {
    return name != "*" && plain_host(name) == host;
  };
  if (std::ranges::any_of(domains, names_it)) return AddressClass::kLinkLocal;
  if (std::ranges::count(domains, "*") > 0) return AddressClass::kPublic;
  return std::nullopt;
}

MediaScheme media_scheme(std::string_view url) {
  url = trimmed(url);
  constexpr size_t kLongestScheme = 16;
  const std::string scheme =
      ascii_lowercase(url.substr(0, url.substr(0, kLongestScheme).find(':') + 1));
  if (scheme == "data:") return MediaScheme::kData;
  if (scheme == "file:") return MediaScheme::kFile;
  if (scheme == "http:" || scheme == "https:") return MediaScheme::kHttp;
  // Not quoted: it may start with a credential, or be a file's bytes.
  throw bad_value("",
                  "a media URL must start with data:, http(s): or file:; write base64 as "
                  "data:image/png;base64,DATA, and a path as file:///folder/name.png");
}

std::string read_data_url(std::string_view url, const MediaAccess& access) {
  url = trimmed(url);
  const std::string_view rest = url.substr(url.find(':') + 1);
  const size_t comma = rest.find(',');
  if (comma == rest.npos) {
    throw bad_value("", "the data URL has no comma; write it as data:image/png;base64,DATA");
  }
  const std::string_view type = rest.substr(0, comma);
  const bool is_base64 = ascii_lowercase(trimmed(type.substr(type.rfind(';') + 1))) == "base64";
  std::string_view data = rest.substr(comma + 1);

  std::string bytes;
  if (!is_base64 || data.find('%') != data.npos) data = bytes = percent_decode(data);
  if (is_base64) bytes = decode_base64(data);
  if (bytes.empty()) throw bad_value("", "the data URL holds no data");
  check_media_size(bytes.size(), access);
  return bytes;
}

void check_media_size(uint64_t bytes, const MediaAccess& access) {
  if (bytes <= access.max_bytes) return;
  throw bad_value("",
                  "the media is {}, over the limit of {}; send a smaller file, or raise "
                  "VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB",
                  format_bytes(bytes), format_bytes(access.max_bytes));
}

}  // namespace foveal
