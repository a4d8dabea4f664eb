#include "net/event_stream.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace foveal::net {
namespace {

TEST(EventStream, GivesTheSameEventsWhereverTheBodyIsCut) {
  constexpr std::string_view kBody =
      ": ping\n\ndata: one\n\nevent: e\r\ndata:two\r\ndata:  lines\r\n\r\n\n\ndata: unclosed";
  for (size_t piece = 1; piece <= kBody.size(); ++piece) {
    std::vector<std::string> events;
    const auto keep = [&](std::string_view data) { events.emplace_back(data); };
    EventStream stream;
    for (size_t at = 0; at < kBody.size(); at += piece) stream.feed(kBody.substr(at, piece), keep);
    EXPECT_EQ(events.size(), 2) << piece;
    stream.finish(keep);
    EXPECT_THAT(events, testing::ElementsAre("one", "two\n lines", "unclosed")) << piece;
  }
}

}  // namespace
}  // namespace foveal::net
