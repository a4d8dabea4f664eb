#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/sha256.h"

namespace foveal {

/// Remembers which media uuids (`name`s) are *in doubt*: sent with two different contents. Clients
/// in one scope cannot be told apart, so such a uuid alone could select another client's image.
///
/// It outlasts the media cache, in bounded memory. Beyond the `most_names` most recently sent,
/// names move to a Bloom filter and are in doubt from then on. So it may doubt a good name, but
/// never trusts an ambiguous one. Any thread may call it.
class UuidLedger {
 public:
  explicit UuidLedger(size_t most_names = size_t{1} << 18) : most_names_(most_names) {}

  void bind(const Digest& name, const Digest& content);

  /// Whether `name` may have stood for more than one content.
  bool is_in_doubt(const Digest& name);

 private:
  struct Entry {
    Digest name;
    std::optional<Digest> content;  // Nothing once it is in doubt.
  };
  using Entries = std::list<Entry>;

  void retire(const Digest& name);
  bool was_retired(const Digest& name) const;

  const size_t most_names_;
  std::mutex mutex_;
  Entries entries_;  // Most recently bound first.
  std::unordered_map<Digest, Entries::iterator, DigestHash> places_;
  std::vector<bool> retired_;  // The Bloom filter, allocated when the first name is retired.
};

}  // namespace foveal
