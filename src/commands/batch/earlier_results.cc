#include "commands/batch/earlier_results.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "commands/batch/line_reader.h"
#include "commands/batch/result_line.h"

namespace foveal::cli {
namespace {

class ResultMatcher {
 public:
  explicit ResultMatcher(std::span<const RequestKey> requests)
      : requests_(requests), sorted_(requests.size()) {
    std::iota(sorted_.begin(), sorted_.end(), 0);
    std::ranges::stable_sort(sorted_, {}, [&](size_t index) { return requests_[index]; });
    found_.of_requests.resize(requests.size());
  }

  void add(const ResultSummary& result, ResultFile::Extent line) {
    const auto namesakes =
        std::ranges::equal_range(sorted_, result.key.custom_id, {},
                                 [&](size_t index) { return requests_[index].custom_id; });
    if (namesakes.empty()) return found_.others.push_back(line);
    if (result.kind == ResultSummary::Kind::kFailed) return;

    // Identical requests are answered in order, so those with a result come first.
    const auto twins =
        std::ranges::equal_range(namesakes, result.key.fingerprint, {},
                                 [&](size_t index) { return requests_[index].fingerprint; });
    const auto open = std::ranges::partition_point(
        twins, [&](size_t index) { return found_.of_requests[index].size > 0; });
    if (open != twins.end()) {
      found_.of_requests[*open] = line;
    } else if (namesakes.size() == 1) {
      by_name_.push_back({namesakes.front(), line, result.key.fingerprint != 0});
    } else {
      found_.others.push_back(line);
    }
  }

  EarlierResults finish() && {
    for (const Candidate& candidate : by_name_) {
      if (ResultFile::Extent& result = found_.of_requests[candidate.request]; result.size == 0) {
        result = candidate.line;
        found_.changed += candidate.has_fingerprint ? 1 : 0;
      } else {
        found_.others.push_back(candidate.line);
      }
    }
    return std::move(found_);
  }

 private:
  /// A success that has only its `custom_id` in common with a request. An exact match goes first.
  struct Candidate {
    size_t request = 0;
    ResultFile::Extent line;
    bool has_fingerprint = false;
  };

  std::span<const RequestKey> requests_;
  std::vector<size_t> sorted_;  // Indices of the requests, by key.
  std::vector<Candidate> by_name_;
  EarlierResults found_;
};

}  // namespace

EarlierResults read_earlier_results(const ResultFile& file, std::span<const RequestKey> requests) {
  ResultMatcher matcher(requests);
  LineReader reader(file.descriptor(), 0);
  for (std::string line; reader.next(line);) {
    const int64_t number = reader.number();
    const ResultSummary result = read_result_line(line);
    const bool is_torn = result.kind == ResultSummary::Kind::kTorn;
    if (is_torn && !reader.next(line)) break;
    if (is_torn || result.kind == ResultSummary::Kind::kNotResult) {
      throw Error(
          "cannot resume {}, as its line {} is not the result of a batch in UTF-8; mend or remove "
          "that line, or give -o another name",
          file.name(), number);
    }
    matcher.add(result, {reader.offset(), std::ssize(line) + 1});
  }
  return std::move(matcher).finish();
}

}  // namespace foveal::cli
