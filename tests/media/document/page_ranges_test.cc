#include "media/document/page_ranges.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"

namespace foveal {
namespace {

using testing::ElementsAre;

std::vector<int> pages(std::string_view text, int count,
                       MissingPages missing = MissingPages::kRefuse) {
  return select_pages(parse_page_ranges(text), count, missing);
}

TEST(PageRanges, NamePagesInTheOrderWritten) {
  EXPECT_THAT(pages("1-3,7", 9), ElementsAre(1, 2, 3, 7));
  EXPECT_THAT(pages(" 8- , 2 - 2,1", 9), ElementsAre(8, 9, 2, 1));
}

TEST(PageRanges, RefuseAllOtherText) {
  for (const char* text : {"", "0", "-1", "3-2", "1-0", "1,,2", "1,", "a", "1-b", "1-2-3", "1 2",
                           "1.5", "1--2", "99999999999"}) {
    EXPECT_THROW(parse_page_ranges(text), RequestError) << text;
  }
}

TEST(PageRanges, PastTheEndAreRefusedOrSkipped) {
  for (const char* text : {"4", "2-4", "4-"}) EXPECT_THROW(pages(text, 3), RequestError) << text;
  EXPECT_THAT(pages("2-2147483647,5", 3, MissingPages::kSkip), ElementsAre(2, 3));
  EXPECT_THROW(pages("4-", 3, MissingPages::kSkip), RequestError);
}

}  // namespace
}  // namespace foveal
