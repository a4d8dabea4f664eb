#include "chat/output/stop_matcher.h"

#include <algorithm>

namespace foveal {

StopStrings::StopStrings(const std::vector<std::string>& texts) {
  for (const std::string& text : texts) {
    patterns_.push_back({text, std::vector<size_t>(text.size() + 1)});
    std::vector<size_t>& borders = patterns_.back().borders;
    for (size_t length = 2; length <= text.size(); ++length) {
      borders[length] = advance(size() - 1, borders[length - 1], text[length - 1]);
    }
  }
}

size_t StopStrings::advance(size_t index, size_t matched, char byte) const {
  const Pattern& pattern = patterns_[index];
  while (matched > 0 && (matched == pattern.text.size() || pattern.text[matched] != byte)) {
    matched = pattern.borders[matched];
  }
  return pattern.text[matched] == byte ? matched + 1 : 0;
}

StopMatcher::StopMatcher(const StopStrings& stops, bool include_stop,
                         bool (*is_sought)(std::string_view))
    : stops_(&stops), include_stop_(include_stop) {
  for (size_t i = 0; i < stops.size(); ++i) {
    if (!is_sought || is_sought(stops.text(i))) sought_.push_back(i);
  }
  matched_.resize(sought_.size());
}

const std::string* StopMatcher::push(std::string_view text, bool may_stop, std::string& out) {
  if (matched_.empty()) {
    out += text;
    return nullptr;
  }
  for (const char byte : text) {
    withheld_ += byte;
    const std::string* stop = advance(byte);
    if (stop && may_stop) {
      out.append(withheld_, 0, withheld_.size() - (include_stop_ ? 0 : stop->size()));
      withheld_.clear();
      return stop;
    }
  }
  const size_t released = withheld_.size() - (include_stop_ ? 0 : std::ranges::max(matched_));
  out.append(withheld_, 0, released);
  withheld_.erase(0, released);
  return nullptr;
}

void StopMatcher::finish(std::string& out) {
  out += withheld_;
  withheld_.clear();
}

const std::string* StopMatcher::advance(char byte) {
  const std::string* longest = nullptr;
  for (size_t i = 0; i < matched_.size(); ++i) {
    matched_[i] = stops_->advance(sought_[i], matched_[i], byte);
    const std::string& stop = stops_->text(sought_[i]);
    if (matched_[i] == stop.size() && (!longest || stop.size() > longest->size())) longest = &stop;
  }
  return longest;
}

}  // namespace foveal
