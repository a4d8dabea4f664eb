#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "chat/output/parsers/reply_parser.h"

namespace foveal {

/// The sum of what a ReplyParser gives for one output.
struct Parsed {
  std::string reasoning;
  std::string text;
  std::vector<std::pair<std::string, std::string>> calls;
  bool has_whole_calls = !calls.empty();

  bool operator==(const Parsed&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Parsed& parsed) {
    out << testing::PrintToString(parsed.reasoning) << ' ' << testing::PrintToString(parsed.text)
        << ' ' << parsed.has_whole_calls;
    for (const auto& [name, arguments] : parsed.calls) out << ' ' << name << ':' << arguments;
    return out;
  }
};

inline Parsed parse_pieces(const ReplySyntax& syntax, const std::vector<std::string>& pieces,
                           const ReplyReading& reading, bool cut) {
  ReplyParser parser(syntax, reading);
  ChoiceDelta sum;
  const auto take = [&] {
    ChoiceDelta delta;
    parser.take(delta);
    size_t calls = sum.tool_calls.size();
    for (const ToolCall& piece : delta.tool_calls) {
      EXPECT_EQ(piece.id.empty(), piece.name.empty());
      calls += piece.id.empty() ? 0 : 1;
      EXPECT_EQ(piece.index + 1, calls);
    }
    sum.append(std::move(delta));
  };
  for (const std::string& piece : pieces) {
    parser.push(piece);
    take();
  }
  parser.finish(cut);
  take();
  Parsed parsed{sum.reasoning, sum.text, {}, parser.has_whole_calls()};
  for (const ToolCall& call : sum.tool_calls) parsed.calls.emplace_back(call.name, call.arguments);
  return parsed;
}

inline std::vector<std::string> bytes_of(const std::string& text) {
  std::vector<std::string> bytes;
  bytes.reserve(text.size());
  for (const char byte : text) bytes.emplace_back(1, byte);
  return bytes;
}

}  // namespace foveal
