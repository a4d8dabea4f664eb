#include "server/api/responses/stored_response.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "base/split.h"
#include "chat/request/json_parser.h"

namespace foveal {

StoredResponse::Turn::Turn(std::shared_ptr<Turn> earlier, Text list)
    : previous(std::move(earlier)),
      items(std::move(list)),
      bytes(items->size() + (previous ? previous->bytes : 0)) {}

// A long conversation is freed in a loop, since recursion would overflow the stack.
StoredResponse::Turn::~Turn() {
  while (previous.use_count() == 1) previous = std::shared_ptr(previous->previous);
}

StoredResponse::StoredResponse(std::shared_ptr<Turn> input, Keep keep,
                               std::shared_ptr<Cancellation> cancellation, bool keeps_events)
    : keep_(std::move(keep)),
      cancellation_(std::move(cancellation)),
      keeps_events_(keeps_events),
      last_turn_(std::move(input)) {}

void StoredResponse::update(ResponseState state) {
  Text object = keep_(std::move(state.object));
  Text output = state.status == "in_progress" ? nullptr : keep_(std::move(state.output));
  const std::lock_guard lock(mutex_);
  if (status_ != "in_progress") return;
  status_ = state.status;
  object_ = std::move(object);
  if (output) last_turn_ = std::make_shared<Turn>(last_turn_, std::move(output));
}

void StoredResponse::add_events(std::string_view events) {
  if (!keeps_events_) return;
  for (const std::string_view event : split(events, "\n\n")) {
    if (event.empty()) continue;
    const Text text = keep_(fmt::format("{}\n\n", event));
    const std::lock_guard lock(mutex_);
    for (const Follower& follower : followers_) {
      if (std::ssize(events_) > follower.starting_after) follower.exchange.write_events(*text);
    }
    events_.push_back(text);
  }
}

void StoredResponse::end() {
  const std::lock_guard lock(mutex_);
  has_ended_ = true;
  for (const Follower& follower : std::exchange(followers_, {})) follower.exchange.end_events();
  for (const Exchange& exchange : std::exchange(cancellers_, {})) exchange.send_json(200, *object_);
}

std::shared_ptr<const Json> StoredResponse::conversation(std::shared_ptr<Turn>& last) const {
  {
    const std::lock_guard lock(mutex_);
    if (status_ == "in_progress") {
      throw bad_value("previous_response_id",
                      "that response is still in progress; wait for its end");
    }
    last = last_turn_;
  }
  std::vector<std::string_view> lists;
  for (const Turn* turn = last.get(); turn; turn = turn->previous.get()) {
    if (*turn->items != "[]") lists.emplace_back(*turn->items);
  }
  std::string text = R"({"items":[)";
  for (const std::string_view list : lists | std::views::reverse) {
    text.append(text.ends_with('[') ? "" : ",").append(list.substr(1, list.size() - 2));
  }
  text += "]}";
  auto json = parse_json_object(std::move(text), "previous_response_id");
  const Json* const list = &json->at("items");
  return {std::move(json), list};
}

StoredResponse::Text StoredResponse::output() const {
  const std::lock_guard lock(mutex_);
  return status_ == "in_progress" ? nullptr : last_turn_->items;
}

void StoredResponse::send_object(const Exchange& exchange) const {
  std::unique_lock lock(mutex_);
  const Text object = object_;
  lock.unlock();
  if (!object) throw bad_value("response_id", "that response has not begun; try again later");
  exchange.send_json(200, *object);
}

void StoredResponse::send_events(const Exchange& exchange, int64_t starting_after) {
  if (!keeps_events_) {
    throw bad_value("stream",
                    "needs a response that was made with background and stream both true");
  }
  auto has_left = exchange.watch_client();
  const std::lock_guard lock(mutex_);
  std::string missed;
  for (int64_t i = 0; i < std::ssize(events_); ++i) {
    if (i > starting_after) missed += *events_[i];
  }
  exchange.begin_events();
  exchange.write_events(std::move(missed));
  if (has_ended_) return exchange.end_events();
  std::erase_if(followers_, [](const Follower& each) { return each.has_left->cancelled(); });
  followers_.push_back({exchange, starting_after, std::move(has_left)});
}

void StoredResponse::cancel(const Exchange& exchange) {
  {
    const std::lock_guard lock(mutex_);
    if (!cancellation_) {
      throw bad_value(
          "response_id",
          "only a background response can be cancelled; close the connection of any other");
    }
    if (!object_) throw bad_value("response_id", "that response has not begun; try again later");
    if (has_ended_ && status_ != "cancelled") {
      throw bad_value("response_id", "that response has already ended as {}", status_);
    }
    if (has_ended_) return exchange.send_json(200, *object_);
    cancellers_.push_back(exchange);
  }
  stop();
}

void StoredResponse::stop() const {
  if (cancellation_) cancellation_->cancel();
}

}  // namespace foveal
