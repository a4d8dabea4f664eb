#include "media/source/media_source.h"

#include <algorithm>
#include <climits>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/system.h"
#include "media/source/base64.h"
#include "net/http.h"
#include "net/url.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

template <class... Args>
RequestError unusable(fmt::format_string<Args...> format, Args&&... args) {
  return {RequestError::Kind::kUnusableUrl, "", format, std::forward<Args>(args)...};
}

void check_size(uint64_t bytes, const MediaAccess& access) {
  if (bytes <= access.max_bytes) return;
  throw bad_value("", "the media is {}, over the limit of {}; send a smaller file",
                  format_bytes(bytes), format_bytes(access.max_bytes));
}

/// `rest` is what follows "data:".
std::string read_data(std::string_view rest, const MediaAccess& access) {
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
  check_size(bytes.size(), access);
  return bytes;
}

/// `rest` is what follows "file:". As in any URL, `..` is taken out before the disk is asked.
fs::path path_of(std::string_view rest) {
  rest = rest.substr(0, rest.find_first_of("?#"));
  if (ascii_lowercase(rest.substr(0, 12)) == "//localhost/") rest.remove_prefix(11);
  const bool names_host = rest.starts_with("//") && !rest.starts_with("///");
  const std::string path = percent_decode(rest);
  if (names_host || !path.starts_with('/') || path.size() >= PATH_MAX ||
      path.find('\0') != path.npos) {
    throw bad_value("", "{} is not a local absolute path; write it as file:///folder/name.png",
                    quote(rest));
  }
  return fs::path(path).lexically_normal();
}

/// Where `path` really leads, if that is inside `folder`. A missing file is judged by the part of
/// its path that exists, so the answer says nothing about which files exist outside.
std::optional<fs::path> resolve_inside(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  fs::path present = path;
  while (present.has_relative_path() && !fs::exists(fs::symlink_status(present, error))) {
    present = present.parent_path();
  }
  const fs::path real = fs::canonical(present, error);
  if (error) return std::nullopt;
  const fs::path root = fs::canonical(folder, error);
  if (error || std::ranges::mismatch(root, real).in1 != root.end()) return std::nullopt;
  return present == path ? real : real / path.lexically_relative(present);
}

std::string read_file(std::string_view rest, const MediaAccess& access) {
  if (!access.local_folder) {
    throw bad_value("", "file URLs are off; name their folder with --allowed-local-media-path");
  }
  const fs::path path = path_of(rest);
  const std::string shown = quote(path.string());
  const std::optional<fs::path> real = resolve_inside(path, *access.local_folder);
  if (!real) throw bad_value("", "{} is not inside --allowed-local-media-path", shown);
  if (std::error_code error; !fs::is_regular_file(*real, error)) {
    throw unusable("cannot read {}: {}", shown, error ? error.message() : "not a regular file");
  }
  try {
    const File file(*real);
    if (file.size() == 0) throw unusable("{} is empty", shown);
    check_size(file.size(), access);
    std::string bytes(file.size(), '\0');
    file.read_at(0, bytes.data(), bytes.size());
    return bytes;
  } catch (const LoadError&) {
    throw unusable("cannot read {}; check its permissions", shown);
  }
}

void check_domain(const Url& url, const MediaAccess& access) {
  const auto matches = [&](const std::string& domain) { return plain_host(domain) == url.host(); };
  if (access.domains.empty() || std::ranges::any_of(access.domains, matches)) return;
  throw bad_value("", "the host {} is not among --allowed-media-domains", quote(url.host()));
}

/// Throws net::Failure unless the response has a body to use.
std::string body_of(net::Response response) {
  using Kind = net::Failure::Kind;
  if (response.is_redirect()) {
    throw net::Failure(Kind::kForbidden, "it redirects, and redirects are off; give the final URL");
  }
  if (!response.ok()) {
    throw net::Failure(response.status >= 500 ? Kind::kTransient : Kind::kLasting,
                       fmt::format("the server answered with status {}", response.status));
  }
  if (response.body.empty()) throw net::Failure(Kind::kLasting, "the server sent nothing");
  return std::move(response.body);
}

std::string download(std::string_view text, const MediaAccess& access,
                     const std::function<bool()>& cancelled) {
  const std::optional<Url> url = Url::parse(text);
  if (!url) throw bad_value("", "the URL is malformed; write it as https://host/path");
  check_domain(*url, access);
  const net::Request request{
      .url = *url,
      .max_bytes = access.max_bytes,
      .timeout = access.timeout,
      .stall_timeout = std::chrono::ceil<std::chrono::seconds>(access.timeout),
      .refuse_link_local = true,
      .should_follow =
          [&](const net::Response&, const Url& target) {
            if (access.follow_redirects) check_domain(target, access);
            return access.follow_redirects;
          },
      .cancelled = cancelled};
  try {
    return net::with_tries(access.tries, cancelled, [&] { return body_of(net::fetch(request)); });
  } catch (const net::Failure& failure) {
    using Kind = net::Failure::Kind;
    const bool refused = failure.kind() == Kind::kForbidden || failure.kind() == Kind::kTooLarge;
    throw RequestError(refused ? RequestError::Kind::kBadValue : RequestError::Kind::kUnusableUrl,
                       "", "cannot fetch {}: {}", url->shown(), failure.what());
  }
}

}  // namespace

std::string read_media(std::string_view url, const MediaAccess& access,
                       const std::function<bool()>& cancelled) {
  url = trimmed(url);
  constexpr size_t kLongestScheme = 16;
  const std::string scheme =
      ascii_lowercase(url.substr(0, url.substr(0, kLongestScheme).find(':') + 1));
  if (scheme == "data:") return read_data(url.substr(scheme.size()), access);
  if (scheme == "file:") return read_file(url.substr(scheme.size()), access);
  if (scheme == "http:" || scheme == "https:") return download(url, access, cancelled);
  throw bad_value("", "a media URL must start with data:, http(s): or file:, not {}",
                  quote(scheme.empty() ? url : scheme, kLongestScheme));
}

}  // namespace foveal
