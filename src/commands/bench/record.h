#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "net/event_stream.h"
#include "net/transfers.h"

namespace foveal::load {

/// What became of one request. Times are seconds of the steady clock.
struct Record {
  double due = 0;  // When it would have been sent, but for --max-concurrency.
  double sent = 0;
  std::vector<double> arrivals;  // Of each chunk with output; at least one unless it failed.
  int prompt_tokens = 0;
  int output_tokens = 0;  // 0 if the server did not say.
  std::string text;
  int status = 0;
  std::string error;

  bool succeeded() const { return error.empty(); }
};

/// Fills a Record from a stream of completions or of chat.
class RecordReader {
 public:
  RecordReader(Record& record, bool is_chat) : record_(&record), is_chat_(is_chat) {}

  /// Throws Error for an event that is not JSON.
  void take(std::string_view bytes, double now);

  void end(const net::Transfers::Outcome& outcome, double now);

 private:
  void read_event(std::string_view data, double now);

  Record* record_;
  bool is_chat_;
  bool finished_ = false;
  net::EventStream events_;
};

}  // namespace foveal::load
