#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace foveal {

/// An http or https URL, as libcurl reads it.
class Url {
 public:
  /// Nothing if `text` is malformed or has another scheme. Spaces and non-ASCII bytes are escaped.
  static std::optional<Url> parse(std::string_view text);

  /// Where a `Location` header leads from here, on the same terms.
  std::optional<Url> follow(std::string_view location) const;

  /// The whole URL. It may hold secrets, so messages use `shown`.
  const std::string& text() const { return text_; }

  /// Quoted, and without user name, password, path parameters or query.
  std::string shown() const;

  /// In lower case; an IPv6 address has no brackets.
  const std::string& host() const { return host_; }

  /// The scheme, the host, and the port unless it is the scheme's own.
  const std::string& origin() const { return origin_; }

 private:
  static std::optional<Url> resolve(const Url* base, std::string_view reference);

  std::string text_;
  std::string host_;
  std::string origin_;
  std::string path_;
};

/// A host name or address in the form that Url::host has.
std::string plain_host(std::string_view host);

std::string ascii_lowercase(std::string_view text);

/// Without the ASCII white space at either end.
std::string_view trimmed(std::string_view text);

/// Escapes all but letters, digits and `-._~`.
std::string percent_encode(std::string_view text);

/// A `%` that starts no escape stays as it is.
std::string percent_decode(std::string_view text);

}  // namespace foveal
