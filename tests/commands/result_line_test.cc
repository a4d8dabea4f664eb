#include "commands/batch/result_line.h"

#include <gtest/gtest.h>

namespace foveal::cli {
namespace {

using ResultKind = ResultSummary::Kind;

ResultKind kind_of_line(std::string line) { return read_result_line(line).kind; }

TEST(ResultLine, IsReadBackWholeAndIsTornWhereverItIsCut) {
  // A model may write numbers and escapes that a strict parser refuses.
  const std::string body = R"({"a": {"b": ["}", "\"}}", "é\ud800", 1e999, {}]}, "error": {}})";
  for (const int status : {200, 400}) {
    std::string line = write_result_line("a \"}\n東京", 0xabc, {.status = status, .body = body});
    line.pop_back();
    const ResultSummary summary = read_result_line(line);
    EXPECT_EQ(summary.kind, status == 200 ? ResultKind::kSucceeded : ResultKind::kFailed);
    EXPECT_EQ(summary.key, (RequestKey{digest_of_text("a \"}\n東京"), 0xabc}));
    for (size_t size = 1; size < line.size(); ++size) {
      EXPECT_EQ(kind_of_line(line.substr(0, size)), ResultKind::kTorn) << line.substr(0, size);
    }
    EXPECT_EQ(kind_of_line(line + line), ResultKind::kNotResult);
  }
}

TEST(ResultLine, OtherTextIsNotTakenForAResult) {
  for (const char* line : {"notes", "[1]", "{}", R"({"custom_id": "1", "body": {}})"}) {
    EXPECT_EQ(kind_of_line(line), ResultKind::kNotResult) << line;
  }
  EXPECT_EQ(kind_of_line(R"({"custom_id": "1", "response": null, "error": "expired"})"),
            ResultKind::kFailed);
  EXPECT_EQ(kind_of_line(std::string(9, '\0')), ResultKind::kTorn);
}

}  // namespace
}  // namespace foveal::cli
