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

/// Remembers which names have been sent with two different contents. Clients that share a scope
/// cannot be told apart, so such a name alone could be answered from another client's media.
///
/// It outlasts the media cache, in bounded memory. A name that has not been sent for `most_names`
/// others moves to a Bloom filter, and is in doubt from then on; so the ledger may doubt a sound
/// name, but never trusts an unsound one. Any thread may call it.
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
  std::vector<bool> retired_;  // The filter, which is made for the first name to leave.
};

}  // namespace foveal
