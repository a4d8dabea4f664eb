#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "media/image/boxes.h"

namespace foveal::image {

/// An entry of a HEIF file's `meta` box: a coded image, a grid of them, or metadata.
struct HeifItem {
  std::string_view type;  // Such as "hvc1", "av01" or "grid".
  std::vector<Box> properties;
  std::vector<std::string_view> extents;  // Its data, in the file.
  bool lacks_data = false;                // Some of that is cut off, or lies in another file.
  std::vector<uint32_t> inputs;           // The items that it is derived from, such as tiles.
  std::vector<uint32_t> auxiliaries;      // Its alpha plane, depth maps and gain maps.
  bool is_premultiplied = false;

  /// The content of its first property of `name`; empty if there is none.
  std::string_view property(std::string_view name) const;
};

/// The items of a HEIF or AVIF file (ISO/IEC 23008-12), which must outlive this. libavformat reads
/// them too, but does not tell an alpha plane from a depth map. Every call throws DecodeError.
class HeifItems {
 public:
  explicit HeifItems(std::string_view file);

  const HeifItem& primary() const { return at(primary_); }
  const HeifItem& at(uint32_t id) const;

 private:
  HeifItem& entry(uint64_t id);
  void read_types(std::string_view iinf);
  void read_locations(std::string_view iloc, std::string_view file, std::string_view idat);
  void read_references(std::string_view iref);
  void read_properties(std::string_view iprp);
  void count_entry();

  std::map<uint32_t, HeifItem> items_;
  uint32_t primary_ = 0;
  int entries_ = 0;
};

}  // namespace foveal::image
