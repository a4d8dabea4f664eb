#include "chat/media/expansion.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <utility>
#include <vector>

namespace foveal {

void flatten_slots(RequestMedia& media) {
  std::vector<RequestMedia::Slot> flat;
  for (RequestMedia::Slot& slot : media.slots) {
    if (slot.expansion.empty()) {
      flat.push_back(std::move(slot));
    } else {
      std::ranges::move(slot.expansion, std::back_inserter(flat));
    }
  }
  media.slots = std::move(flat);
}

bool is_expanded(const RequestMedia& media) {
  return std::ranges::any_of(media.slots,
                             [](const RequestMedia::Slot& slot) { return slot.part != slot.sent; });
}

RenderedConversation render_expanded(const Renderer& renderer, const Conversation& conversation,
                                     const RequestMedia& media, int most_pages) {
  std::unordered_map<const Part*, std::vector<const RequestMedia::Slot*>> slots_of_sent;
  for (const RequestMedia::Slot& slot : media.slots) {
    if (slot.page.number == 0 || most_pages-- > 0) slots_of_sent[slot.sent].push_back(&slot);
  }

  Conversation expanded = conversation;
  std::unordered_map<const Part*, const RequestMedia::Slot*> slot_of_copy;
  for (size_t i = 0; i < expanded.messages.size(); ++i) {
    std::vector<Part>& parts = expanded.messages[i].parts;
    parts.clear();
    std::vector<std::pair<size_t, const RequestMedia::Slot*>> places;
    for (const Part& sent : conversation.messages[i].parts) {
      if (sent.kind == Part::Kind::kText) {
        parts.push_back(sent);
        continue;
      }
      for (const RequestMedia::Slot* slot : slots_of_sent[&sent]) {
        places.emplace_back(parts.size(), slot);
        parts.push_back(*slot->part);
      }
    }
    for (const auto& [index, slot] : places) slot_of_copy[&parts[index]] = slot;
  }

  RenderedConversation rendered = renderer.render(expanded);
  for (size_t i = 0; i < rendered.media.size(); ++i) {
    const RequestMedia::Slot& slot = *slot_of_copy.at(rendered.media[i]);
    rendered.media[i] = slot.part;
    rendered.sites[i].item = slot.item;
  }
  return rendered;
}

void order_slots(RequestMedia& media, const RenderedConversation& rendered) {
  std::unordered_map<const Part*, size_t> places;
  for (size_t i = 0; i < rendered.media.size(); ++i) places[rendered.media[i]] = i;
  std::ranges::sort(media.slots, {},
                    [&](const RequestMedia::Slot& slot) { return places.at(slot.part); });
}

}  // namespace foveal
