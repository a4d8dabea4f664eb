#include "media/document/page_ranges.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/split.h"
#include "media/document/document.h"

namespace foveal {
namespace {

constexpr size_t kMaxRangesBytes = size_t{64} << 10;

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// Returns 0 for anything but a page's number.
int page_number(std::string_view text) {
  text = without_spaces(text);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::max(number, 0) : 0;
}

PageRange parse_page_range(std::string_view text) {
  const size_t dash = text.find('-');
  const std::string_view end = dash == text.npos ? text : text.substr(dash + 1);
  const PageRange range{page_number(text.substr(0, dash)), page_number(end)};
  if (range.first == 0 || (range.last < range.first && !without_spaces(end).empty())) {
    throw bad_value("", R"({} is no page or rising range; pages count from 1, as in "1-3,7,10-")",
                    quote(text, 40));
  }
  return range;
}

}  // namespace

std::vector<PageRange> parse_page_ranges(std::string_view text) {
  if (text.size() > kMaxRangesBytes) {
    throw bad_value("", "has over {} bytes; write runs of pages as ranges", kMaxRangesBytes);
  }
  const std::vector<std::string_view> parts = split(text, ",");
  std::vector<PageRange> ranges(parts.size());
  std::ranges::transform(parts, ranges.begin(), parse_page_range);
  return ranges;
}

std::vector<int> select_pages(std::span<const PageRange> ranges, int count, MissingPages missing) {
  const auto too_short = [&](int page) {
    return bad_value("", "page {} is asked for, but the file has {} page{}", page, count,
                     count == 1 ? "" : "s");
  };
  std::vector<int> pages;
  for (const PageRange& range : ranges) {
    const int furthest = std::max(range.first, range.last);
    if (furthest > count && missing == MissingPages::kRefuse) throw too_short(furthest);
    const int last = range.last == PageRange::kToTheEnd ? count : std::min(range.last, count);
    for (int page = range.first; page <= last; ++page) pages.push_back(page);
    if (pages.size() > kMaxDocumentPages) {
      throw bad_value("", "over {} pages are asked for; ask for each once", kMaxDocumentPages);
    }
  }
  if (pages.empty()) throw too_short(ranges.empty() ? 1 : ranges.front().first);
  return pages;
}

}  // namespace foveal
