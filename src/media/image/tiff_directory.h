#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace foveal::image {

/// Whether the bytes start as a TIFF or a BigTIFF does.
bool is_tiff(std::string_view bytes);

/// The tags of one image in a TIFF file, as they are stored. Unlike libtiff, it copies no array and
/// fills in no default, so a file's pages can be listed cheaply. Damaged data has no tags.
class TiffDirectory {
 public:
  /// libtiff sorts all the tags that it knows again for each one that it does not. Writers use
  /// dozens.
  static constexpr uint64_t kMaxTags = 512;

  /// The offset of the file's first directory.
  static uint64_t first(std::string_view file);

  /// `file` must outlive it.
  TiffDirectory(std::string_view file, uint64_t offset);

  uint64_t tags() const { return tags_; }

  /// Whether it has from 1 to kMaxTags tags, all inside the file.
  bool is_sound() const;

  /// The offset of the next directory, or 0.
  uint64_t next() const;

  bool has(uint16_t tag) const { return find(tag).has_value(); }

  /// The first value of a tag of this type.
  std::optional<uint64_t> integer(uint16_t tag) const;
  std::optional<double> rational(uint16_t tag) const;

 private:
  struct Value {
    uint64_t type;
    uint64_t offset;
  };

  std::optional<Value> find(uint16_t tag) const;
  uint64_t entry_offset(uint64_t index) const;

  std::string_view file_;
  int word_bytes_;  // Of an offset or a count: 8 in a BigTIFF.
  uint64_t entries_offset_ = 0;
  uint64_t tags_ = 0;
};

}  // namespace foveal::image
