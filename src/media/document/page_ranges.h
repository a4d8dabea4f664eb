#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace foveal {

/// Pages count from 1, and `last` is included.
struct PageRange {
  static constexpr int kToTheEnd = 0;

  int first = 1;
  int last = kToTheEnd;

  bool operator==(const PageRange&) const = default;
};

/// Reads text such as "1-3,7,10-". Throws RequestError, without a field, for any other.
std::vector<PageRange> parse_page_ranges(std::string_view text);

/// What becomes of a page that is asked for but lies past a file's end.
enum class MissingPages { kRefuse, kSkip };

/// Returns the pages that `ranges` name in a file of `count` pages, in the order written. Throws
/// RequestError, without a field, if that is none or more than kMaxDocumentPages.
std::vector<int> select_pages(std::span<const PageRange> ranges, int count, MissingPages missing);

}  // namespace foveal
