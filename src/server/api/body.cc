#include "server/api/body.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "chat/request/json_parser.h"

namespace foveal {

Body::Body(std::string text, std::shared_ptr<const void> companion) {
  using Both = std::pair<std::shared_ptr<const void>, std::shared_ptr<const Json>>;
  const auto both =
      std::make_shared<Both>(std::move(companion), parse_json_object(std::move(text), ""));
  json_ = {both, both->second.get()};
}

Field Body::operator[](std::string_view key) {
  read_.push_back(key);
  return Field(*json_, "")[key];
}

void Body::refuse_unsupported(std::span<const Unsupported> fields) {
  for (const Unsupported& entry : fields) {
    const Field field = (*this)[entry.field];
    if (field && !field.equals(entry.neutral)) {
      throw not_supported(field.path(), entry.feature);
    }
  }
}

void Body::log_unread() const {
  if (!log::enabled(log::Level::kDebug)) return;
  std::string names;
  for (const auto& [key, value] : Field(*json_, "").members()) {
    if (std::ranges::find(read_, key) == read_.end()) names += " " + value.path();
  }
  constexpr size_t kMaxLoggedBytes = 1000;
  if (!names.empty()) log::debug("ignored unknown fields:{}", names.substr(0, kMaxLoggedBytes));
}

}  // namespace foveal
