#include "media/image/heif_items.h"

#include <algorithm>

namespace foveal::image {

std::string_view HeifItem::property(std::string_view name) const {
  const auto found = std::ranges::find(properties, name, &Box::type);
  return found == properties.end() ? std::string_view() : found->content;
}

HeifItems::HeifItems(std::string_view file) {
  const std::string_view meta = slice(find_box(file, "meta"), 4);
  BoxFields pitm(find_box(meta, "pitm"));
  primary_ = pitm.integer(pitm.version() == 0 ? 2 : 4);
  read_types(find_box(meta, "iinf"));
  read_locations(find_box(meta, "iloc"), file, find_box(meta, "idat"));
  read_references(find_box(meta, "iref"));
  read_properties(find_box(meta, "iprp"));
}

const HeifItem& HeifItems::at(uint32_t id) const {
  const auto found = items_.find(id);
  if (found == items_.end()) throw DecodeError("it refers to an image that it does not hold");
  return found->second;
}

HeifItem& HeifItems::entry(uint64_t id) {
  count_entry();
  return items_[id];
}

// An extent may take no bytes of the file, so the file's size does not bound the tables.
void HeifItems::count_entry() {
  constexpr int kMost = 1 << 16;
  if (++entries_ > kMost) throw DecodeError("its tables have over {} entries", kMost);
}

void HeifItems::read_types(std::string_view iinf) {
  BoxFields list(iinf);
  list.bytes(list.version() == 0 ? 2 : 4);
  std::string_view rest = list.rest();
  while (const std::optional<Box> box = take_box(rest)) {
    BoxFields infe(box->content);
    const int version = infe.version();
    if (box->type != "infe" || version < 2) continue;
    HeifItem& item = entry(infe.integer(version == 2 ? 2 : 4));
    const bool is_encrypted = infe.integer(2) != 0;
    item.type = is_encrypted ? "" : infe.bytes(4);
  }
}

void HeifItems::read_locations(std::string_view iloc, std::string_view file,
                               std::string_view idat) {
  constexpr uint64_t kInFile = 0, kInIdat = 1;
  BoxFields fields(iloc);
  const int version = fields.version();
  const uint64_t widths = fields.integer(2);
  const int id_bytes = version < 2 ? 2 : 4;
  for (uint64_t items = fields.integer(id_bytes); items > 0; --items) {
    HeifItem& item = entry(fields.integer(id_bytes));
    const uint64_t method = version > 0 ? fields.integer(2) & 15 : kInFile;
    const bool is_elsewhere = fields.integer(2) != 0 || method > kInIdat;
    const std::string_view data =
        slice(method == kInIdat ? idat : file, fields.integer(widths >> 4 & 15));
    for (uint64_t extents = fields.integer(2); extents > 0; --extents) {
      count_entry();
      if (version > 0) fields.bytes(widths & 15);
      const std::string_view from = slice(data, fields.integer(widths >> 12));
      const uint64_t length = fields.integer(widths >> 8 & 15);
      item.lacks_data |= is_elsewhere || from.empty() || length > from.size();
      item.extents.push_back(length == 0 ? from : from.substr(0, length));
    }
  }
}

void HeifItems::read_references(std::string_view iref) {
  if (iref.empty()) return;
  BoxFields list(iref);
  const int id_bytes = list.version() == 0 ? 2 : 4;
  std::string_view rest = list.rest();
  while (const std::optional<Box> box = take_box(rest)) {
    BoxFields fields(box->content);
    const uint32_t from = fields.integer(id_bytes);
    for (uint64_t count = fields.integer(2); count > 0; --count) {
      const uint32_t to = fields.integer(id_bytes);
      if (box->type == "dimg") entry(from).inputs.push_back(to);
      if (box->type == "auxl") entry(to).auxiliaries.push_back(from);
      if (box->type == "prem") entry(from).is_premultiplied = true;
    }
  }
}

void HeifItems::read_properties(std::string_view iprp) {
  std::vector<Box> properties;
  std::string_view ipco = find_box(iprp, "ipco");
  while (const std::optional<Box> box = take_box(ipco)) {
    count_entry();
    properties.push_back(*box);
  }
  while (const std::optional<Box> box = take_box(iprp)) {
    if (box->type != "ipma") continue;
    BoxFields ipma(box->content);
    const uint64_t version_and_flags = ipma.integer(4);
    const bool is_wide = (version_and_flags & 1) != 0;
    for (uint64_t items = ipma.integer(4); items > 0; --items) {
      HeifItem& item = entry(ipma.integer(version_and_flags >> 24 == 0 ? 2 : 4));
      for (uint64_t count = ipma.integer(1); count > 0; --count) {
        count_entry();
        // The top bit marks a property as essential, and indices start at 1.
        const uint64_t index = is_wide ? ipma.integer(2) & 0x7fff : ipma.integer(1) & 0x7f;
        if (index > properties.size()) throw DecodeError("its properties are damaged");
        if (index > 0) item.properties.push_back(properties[index - 1]);
      }
    }
  }
}

}  // namespace foveal::image
