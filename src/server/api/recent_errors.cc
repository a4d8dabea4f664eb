#include "server/api/recent_errors.h"

#include <utility>

namespace foveal {

std::string RecentErrors::audience_of(const Call& call) {
  if (!call.caller.empty()) return "key " + call.caller;
  return "address " + call.request.peer.substr(0, call.request.peer.rfind(':'));
}

void RecentErrors::add(std::string_view route, const ApiError& error,
                       std::optional<std::string> audience) {
  constexpr size_t kMostEntries = 20;
  constexpr size_t kMostMessageBytes = 1000;
  Entry entry{.time = std::time(nullptr),
              .route = std::string(route),
              .status = error.status,
              .type = std::string(error.type_name()),
              .message = error.reason().substr(0, kMostMessageBytes),
              .audience = std::move(audience)};
  const std::lock_guard lock(mutex_);
  ++count_;
  entries_.push_front(std::move(entry));
  if (entries_.size() > kMostEntries) entries_.pop_back();
}

void RecentErrors::write(JsonWriter& json, const std::string& audience) const {
  const std::lock_guard lock(mutex_);
  json.key("error_count").integer(count_).key("errors").begin_list();
  for (const Entry& entry : entries_) {
    json.begin_object().key("time").integer(entry.time).key("route").text(entry.route);
    json.key("status").integer(entry.status).key("type").text(entry.type).key("message");
    entry.audience == audience ? json.text(entry.message) : json.null();
    json.end_object();
  }
  json.end_list();
}

}  // namespace foveal
