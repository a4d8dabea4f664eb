#include "net/event_stream.h"

#include "net/http.h"

namespace foveal::net {
namespace {

constexpr size_t kMaxEventBytes = 64 << 20;

}  // namespace

void EventStream::feed(std::string_view bytes, const OnData& on_data) {
  for (size_t end = bytes.find('\n'); end != bytes.npos; end = bytes.find('\n')) {
    if (line_.empty()) {
      take_line(bytes.substr(0, end), on_data);
    } else {
      take_line(line_.append(bytes, 0, end), on_data);
      line_.clear();
    }
    bytes.remove_prefix(end + 1);
  }
  line_ += bytes;
  if (line_.size() + data_.size() > kMaxEventBytes) {
    throw Failure(Failure::Kind::kTooLarge, "an event of the stream is over the limit of 64 MiB");
  }
}

void EventStream::take_line(std::string_view line, const OnData& on_data) {
  constexpr std::string_view kField = "data:";
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line.starts_with(kField)) {
    line.remove_prefix(kField.size());
    if (line.starts_with(' ')) line.remove_prefix(1);
    data_.append(line).push_back('\n');
  } else if (line.empty() && !data_.empty()) {
    data_.pop_back();
    on_data(data_);
    data_.clear();
  }
}

}  // namespace foveal::net
