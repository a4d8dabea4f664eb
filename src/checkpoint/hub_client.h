#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "net/http.h"

namespace foveal::hub {

/// A model's files at one commit.
struct Listing {
  std::string commit;
  std::set<std::string> files;
};

struct RemoteFile {
  std::string name;
  std::string etag;  // For a large file, the SHA-256 of its content. Safe as a file name.
  std::optional<uint64_t> size;
};

/// Whether `text` is made of letters, digits and `-._`, and does not start with a dot.
bool is_plain_name(std::string_view text);

bool is_hex(std::string_view text, size_t digits);

/// Asks the hub at HF_ENDPOINT about one model. Each call is one try, and throws net::Failure with
/// the cause and the remedy.
class Client {
 public:
  Client(std::string model, std::optional<std::string> token);

  Listing list(const std::string& revision, std::chrono::seconds patience) const;
  /// Each step of the path `name` is a plain name.
  RemoteFile describe(const std::string& commit, const std::string& name) const;

  /// Hands `write` the file's bytes with their offset. They start at `from`, or at 0 if the server
  /// does not serve ranges.
  void read(const std::string& commit, const RemoteFile& file, uint64_t from,
            const std::function<void(uint64_t offset, std::string_view bytes)>& write,
            const std::function<bool()>& cancelled) const;

 private:
  net::Request request_for(const std::string& path) const;
  net::Request request_for(const std::string& commit, const std::string& name) const;
  net::Response send(const net::Request& request, const std::string& revision) const;
  std::string explain(const net::Response& refusal, const std::string& revision) const;

  std::string endpoint_;
  std::string model_;
  std::optional<std::string> token_;
};

}  // namespace foveal::hub
