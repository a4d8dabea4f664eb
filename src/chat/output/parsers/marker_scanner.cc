#include "chat/output/parsers/marker_scanner.h"

#include <utility>

namespace foveal {

std::string_view MarkerScanner::push(char byte, std::span<const std::string_view> markers,
                                     std::string& plain) {
  withheld_ += byte;
  while (!withheld_.empty()) {
    for (const std::string_view marker : markers) {
      if (!marker.starts_with(withheld_)) continue;
      if (marker.size() > withheld_.size()) return {};
      withheld_.clear();
      return marker;
    }
    plain += withheld_.front();
    withheld_.erase(0, 1);
  }
  return {};
}

std::string MarkerScanner::release() { return std::exchange(withheld_, {}); }

}  // namespace foveal
