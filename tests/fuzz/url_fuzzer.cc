// An input is a media URL, perhaps followed by a line with the Location that it redirects to.

#include <algorithm>

#include "media/source/base64.h"
#include "media/source/local_file.h"
#include "media/source/media_source.h"
#include "net/url.h"
#include "tests/fuzz/harness.h"

namespace foveal::fuzz {
namespace {

bool has_control_byte(std::string_view text) {
  return std::ranges::any_of(text, [](uint8_t byte) { return byte < ' ' || byte == 0x7f; });
}

void check(const Url& url) {
  FOVEAL_CHECK(url.origin().starts_with("http://") || url.origin().starts_with("https://"));
  FOVEAL_CHECK(!url.host().empty() && url.host() == plain_host(url.host()));
  FOVEAL_CHECK(url.origin().find(url.host()) != std::string::npos);
  FOVEAL_CHECK(is_utf8(url.shown()) && !has_control_byte(url.shown()));

  // The host is what gets checked, and the text is what gets fetched: they must agree.
  FOVEAL_CHECK(!has_control_byte(url.text()));
  if (const std::optional<Url> again = Url::parse(url.text())) {
    FOVEAL_CHECK(again->host() == url.host() && again->origin() == url.origin());
  }
  if (const auto mapped = classify_address("::ffff:" + url.host())) {
    FOVEAL_CHECK(classify_address(url.host()).value_or(*mapped) == *mapped);
  }
}

/// The check against the allowed folder takes these for granted.
void check_local(const std::filesystem::path& path) {
  FOVEAL_CHECK(path.is_absolute() && path.native().find('\0') == std::string::npos);
  for (const std::filesystem::path& part : path) FOVEAL_CHECK(part != ".." && part != ".");
}

/// Nothing unless it is a data URL that is accepted.
std::optional<std::string> read_offline(std::string_view url) {
  static const MediaAccess access = {.max_bytes = 200};
  std::optional<std::string> read;
  is_accepted<RequestError>([&] {
    if (media_scheme(url) == MediaScheme::kData) read = read_data_url(url, access);
    if (media_scheme(url) == MediaScheme::kFile) check_local(path_of_file_url(url));
  });
  if (!read) return std::nullopt;
  const std::string& bytes = *read;
  FOVEAL_CHECK(ascii_lowercase(trimmed(url)).starts_with("data:"));
  FOVEAL_CHECK(!bytes.empty() && bytes.size() <= access.max_bytes);
  return read;
}

/// However they are spelled in a data URL, the same bytes come back.
void test_as_data(std::string_view bytes) {
  if (bytes.empty() || bytes.size() > 200) return;
  std::string base64 = encode_base64(bytes);
  FOVEAL_CHECK(read_offline("data:," + percent_encode(bytes)) == bytes);
  FOVEAL_CHECK(read_offline("data:;base64," + percent_encode(base64)) == bytes);
  std::erase(base64, '=');
  base64.insert(choice(bytes, 0, base64.size()), "\r\n");
  FOVEAL_CHECK(read_offline("DATA:image/png;Base64," + base64) == bytes);
}

}  // namespace

void test_input(std::string_view input) {
  const std::string_view first = input.substr(0, input.find('\n'));
  if (const std::optional<Url> url = Url::parse(first)) {
    check(*url);
    if (const auto next = url->follow(trimmed(input.substr(first.size())))) check(*next);
  }
  read_offline(input);
  test_as_data(input);
}

}  // namespace foveal::fuzz
