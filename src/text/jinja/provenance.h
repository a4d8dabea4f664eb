#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

// Tells which of a template's inputs reached its output. A string is never moved or changed during
// a rendering, so its address identifies it, and a slice of it needs no record. Only copies do.
namespace foveal::jinja {

/// The bytes of a rendering's variables that are in its output, as they were or in another spelling
/// (escaped, or in another case). It holds until those variables change.
class ShownText {
 public:
  /// Whether all of `text` but its white space is shown. It must lie in a string or a key of the
  /// variables: an equal text elsewhere is not shown.
  bool holds(std::string_view text) const;

 private:
  friend class Provenance;

  void add(uintptr_t begin, uintptr_t end);

  std::map<uintptr_t, uintptr_t> begin_by_end_;  // Ranges of addresses that do not touch.
};

/// The record of every copy that one rendering makes of a string.
class Provenance {
 public:
  /// The output is not in the Arena, so its bytes are given addresses from here, past all memory.
  static constexpr uintptr_t kOutput = uintptr_t{1} << 63;

  /// What one copy costs the Arena's budget: its record, and its place in a ShownText.
  static constexpr size_t kBytesPerCopy = 96;

  /// `size` bytes at `address` were made from `source`.
  struct Copy {
    std::string_view source;
    uintptr_t address = 0;
    size_t size = 0;
  };

  /// A string's own making must be recorded before any copy of it.
  void add_copy(const Copy& copy) { copies_.push_back(copy); }

  /// The template has acted on `markup`, such as a tag that it splits at, so it counts as shown.
  void add_markup(std::string_view markup) { markup_.push_back(markup); }

  /// Follows the first `bytes` of the output back to where they came from. Throws TemplateError if
  /// that needs more memory than a template may have.
  ShownText trace(size_t bytes) const;

 private:
  std::vector<Copy> copies_;
  std::vector<std::string_view> markup_;
};

inline uintptr_t address_of(std::string_view text) {
  return reinterpret_cast<uintptr_t>(text.data());
}

}  // namespace foveal::jinja
