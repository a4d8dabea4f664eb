#include "text/jinja/provenance.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "text/jinja/arena.h"
#include "text/jinja/unicode.h"

namespace foveal::jinja {

bool ShownText::holds(std::string_view text) const {
  const uintptr_t begin = address_of(text);
  const uintptr_t end = begin + text.size();
  auto range = begin_by_end_.upper_bound(begin);
  for (uintptr_t at = begin; at < end; at = (range++)->first) {
    if (range == begin_by_end_.end()) return strip_left(text.substr(at - begin)).empty();
    const uintptr_t gap_end = std::clamp(range->second, at, end);
    if (!strip_left(text.substr(at - begin, gap_end - at)).empty()) return false;
  }
  return true;
}

void ShownText::add(uintptr_t begin, uintptr_t end) {
  if (begin >= end) return;
  auto range = begin_by_end_.lower_bound(begin);
  while (range != begin_by_end_.end() && range->second <= end) {
    begin = std::min(begin, range->second);
    end = std::max(end, range->first);
    range = begin_by_end_.erase(range);
  }
  begin_by_end_.emplace_hint(range, end, begin);
}

ShownText Provenance::trace(size_t bytes) const {
  ShownText shown;
  shown.add(kOutput, kOutput + bytes);
  for (const std::string_view markup : markup_) {
    shown.add(address_of(markup), address_of(markup) + markup.size());
  }

  // Newest first, so that all that is shown of a copy is known before its source is marked.
  size_t traced = 0;
  std::vector<std::pair<uintptr_t, uintptr_t>> sources;
  for (auto copy = copies_.rbegin(); copy != copies_.rend(); ++copy) {
    const uintptr_t end = copy->address + copy->size;
    const uintptr_t source = address_of(copy->source);
    sources.clear();
    for (auto range = shown.begin_by_end_.upper_bound(copy->address);
         range != shown.begin_by_end_.end() && range->second < end; ++range) {
      // What is missing at each end of the copy is taken to be missing from its source. That is
      // exact unless the copy is another spelling, of another length.
      const size_t before = std::max(range->second, copy->address) - copy->address;
      const size_t after = end - std::min(range->first, end);
      if (before + after >= copy->source.size()) continue;
      sources.emplace_back(source + before, source + copy->source.size() - after);
    }
    traced += sources.size();
    if (traced > request_limits().template_memory / kBytesPerCopy) fail_for_memory();
    for (const auto& [first, last] : sources) shown.add(first, last);
  }
  return shown;
}

}  // namespace foveal::jinja
