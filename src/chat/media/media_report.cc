#include "chat/media/media_report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "base/limits.h"
#include "base/system.h"
#include "chat/output/parsers/json_text.h"
#include "media/image/png_writer.h"
#include "media/source/base64.h"

namespace foveal {
namespace {

/// The slots that one part became: its pages, its frames, or just itself.
struct ReportedSlots {
  std::span<const RequestMedia::Slot> slots;
  std::span<const std::string> pictures;  // Empty, or one for each slot.

  ReportedSlots slice(size_t first, size_t count) const {
    return {slots.subspan(first, count),
            pictures.empty() ? pictures : pictures.subspan(first, count)};
  }

  /// Appends the members `tokens`, `sent`, `used` and `tiles`. The sizes are the first slot's.
  void write_sizes(std::string& out) const {
    int64_t tokens = 0;
    for (const RequestMedia::Slot& slot : slots) tokens += slot.item->plan.rows();
    const MediaItem& item = *slots.front().item;
    const MediaPlan& plan = item.plan;
    out += fmt::format(R"("tokens":{},"sent":{{"width":{},"height":{}}},)", tokens,
                       item.sent_size.width, item.sent_size.height);
    out += fmt::format(R"("used":{{"width":{},"height":{}}},"tiles":{})", plan.size.width,
                       plan.size.height, plan.frames / std::max<size_t>(item.timestamps.size(), 1));
    if (plan.tile_columns > 0) out += fmt::format(R"(,"tile_columns":{})", plan.tile_columns);
  }

  void write_pictures(std::string& out) const {
    if (pictures.empty()) return;
    fmt::format_to(std::back_inserter(out), R"(,"pictures":[{}])", fmt::join(pictures, ","));
  }

  void write_pages(std::string& out) const {
    out += fmt::format(R"(,"page_count":{},"pages":[)", slots.front().page.count);
    for (size_t i = 0; i < slots.size(); ++i) {
      out += fmt::format(R"({}{{"page":{},)", i == 0 ? "" : ",", slots[i].page.number);
      slice(i, 1).write_sizes(out);
      slice(i, 1).write_pictures(out);
      out += '}';
    }
    out += ']';
  }

  void write_entry(std::string& out) const {
    std::vector<double> times;
    for (const RequestMedia::Slot& slot : slots) {
      times.insert(times.end(), slot.item->timestamps.begin(), slot.item->timestamps.end());
    }
    const bool is_document = slots.front().page.number > 0;
    out += fmt::format(R"({{"part":{},"type":"{}",)", json_quoted(slots.front().sent->field),
                       is_document     ? "document"
                       : times.empty() ? "image"
                                       : "video");
    write_sizes(out);
    if (!times.empty()) out += fmt::format(R"(,"timestamps":[{:.3f}])", fmt::join(times, ","));
    is_document ? write_pages(out) : write_pictures(out);
    out += '}';
  }
};

}  // namespace

void check_size_of_pictures(const RequestMedia& media) {
  uint64_t bytes = 0;
  for (const RequestMedia::Slot& slot : media.slots) bytes += slot.item->plan.pixel_bytes() / 3 * 4;
  if (const size_t most = request_limits().reply_size; bytes > most) {
    throw bad_value("return_media.pictures",
                    "the pictures may take {}, over the limit of {} for a reply; send less media "
                    "at once, or raise FOVEAL_MAX_REPLY_SIZE",
                    format_bytes(bytes), format_bytes(most));
  }
}

std::string encode_pictures(const MediaItem& item, const Cancellation& cancellation) {
  std::string out;
  for (const MediaItem& piece : item.pieces) {
    out.append(out.empty() ? "" : ",").append(encode_pictures(piece, cancellation));
  }
  if (!item.pieces.empty()) return out;
  const size_t frame_bytes = item.plan.pixel_bytes() / item.plan.frames;
  FOVEAL_CHECK(item.pixels.size() == item.plan.pixel_bytes());
  for (int i = 0; i < item.plan.frames; ++i) {
    cancellation.check();
    const auto frame = std::span(item.pixels).subspan(i * frame_bytes, frame_bytes);
    out.append(i == 0 ? "" : ",").append("\"data:image/png;base64,");
    out.append(encode_base64(encode_png(frame, item.plan.size))).append("\"");
  }
  return out;
}

std::string report_media(const RequestMedia& media, const std::vector<std::string>& pictures) {
  const std::vector<RequestMedia::Slot>& slots = media.slots;
  const ReportedSlots all{slots, pictures};
  std::string out = "[";
  for (size_t first = 0, end = 0; first < slots.size(); first = end) {
    while (end < slots.size() && slots[end].sent == slots[first].sent) ++end;
    if (first > 0) out += ',';
    all.slice(first, end - first).write_entry(out);
  }
  out += ']';
  return out;
}

}  // namespace foveal
