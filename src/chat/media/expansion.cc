#include "chat/media/expansion.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <utility>
#include <vector>

namespace foveal {
namespace {

void restate_as(Part::Kind kind, Part part, RequestMedia::Slot& slot) {
  part.kind = kind;
  part.is_restated = true;
  slot.own_part = std::make_shared<const Part>(std::move(part));
  slot.part = slot.own_part.get();
}

/// The first frame's slot decodes them all, and keeps the uuid.
void expand_into_frames(RequestMedia::Slot& whole) {
  const std::shared_ptr<const MediaItem> video = whole.item;
  std::vector<RequestMedia::Slot> frames(
      video->pieces.size(),
      {.is_repeat = true, .sent = whole.sent, .sent_index = whole.sent_index});
  const Part& sent = *whole.sent;
  frames.front() = std::move(whole);
  for (size_t i = 0; i < frames.size(); ++i) {
    frames[i].video = video;
    frames[i].item = {video, &video->pieces[i]};
    restate_as(Part::Kind::kImage, i == 0 ? sent : Part{.field = sent.field}, frames[i]);
  }
  whole = {.expansion = std::move(frames)};
}

/// Writes a plain prompt again, as text or as tokens, into `bound` and the result. `spell` turns
/// the model's markers into the same. An image's placeholder, and the tokens around it if the
/// prompt has them, give way to those of the slots that it became.
template <class Content, class Spell>
Content restate_placeholders(const Content& sent, const RequestMedia& media,
                             const MediaProcessor& processor, const Spell& spell,
                             RenderedConversation& bound) {
  struct Spelling {
    Content before, marker, after;
  };
  const auto spelling_of = [&](Part::Kind kind) {
    const bool is_image = kind == Part::Kind::kImage;
    const std::string text = is_image ? processor.image_text() : processor.video_text();
    const std::string marker = is_image ? processor.image_marker() : processor.video_marker();
    const size_t at = text.find(marker);
    return Spelling{spell(text.substr(0, at)), spell(marker),
                    spell(text.substr(at + marker.size()))};
  };
  const Spelling image = spelling_of(Part::Kind::kImage);
  const auto holds_at = [&](size_t offset, const Content& part) {
    return offset + part.size() <= sent.size() &&
           std::equal(part.begin(), part.end(), sent.begin() + offset);
  };
  const std::vector<MediaSite> sites = std::exchange(bound.sites, {});
  bound.media.clear();
  Content result;
  const auto append = [&](const Content& part) {
    result.insert(result.end(), part.begin(), part.end());
  };
  size_t done = 0;
  for (const RequestMedia::Slot& slot : media.slots) {
    const MediaSite& site = sites[slot.sent_index];
    const size_t end = site.offset + site.length;
    Spelling own = spelling_of(slot.part->kind);
    const bool is_wrapped = slot.part != slot.sent && site.offset >= image.before.size() &&
                            holds_at(site.offset - image.before.size(), image.before) &&
                            holds_at(end, image.after);
    if (!is_wrapped) own = {.marker = own.marker};
    const size_t start = site.offset - (is_wrapped ? image.before.size() : 0);
    if (start > done) result.insert(result.end(), sent.begin() + done, sent.begin() + start);
    done = end + (is_wrapped ? image.after.size() : 0);
    append(own.before);
    bound.sites.push_back({result.size(), own.marker.size(), slot.item});
    bound.media.push_back(slot.part);
    append(own.marker);
    append(own.after);
  }
  result.insert(result.end(), sent.begin() + done, sent.end());
  return result;
}

}  // namespace

void restate_clips(RequestMedia& media) {
  for (RequestMedia::Slot& slot : media.slots) {
    if (slot.item->kind == MediaItem::Kind::kFramesAsImages) {
      expand_into_frames(slot);
    } else if (slot.item->kind == MediaItem::Kind::kVideo &&
               slot.part->kind == Part::Kind::kImage) {
      restate_as(Part::Kind::kVideo, *slot.part, slot);
    }
  }
  flatten_slots(media);
}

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

RenderedConversation bind_expanded(PlainPrompt& prompt, const RenderedConversation& bound,
                                   const RequestMedia& media, const ModelInfo& model) {
  RenderedConversation result = bound;
  if (auto* const tokens = std::get_if<std::vector<TokenId>>(&prompt.content)) {
    const auto spell = [&](const std::string& text) {
      return model.tokenizer->encode(text, false);
    };
    *tokens = restate_placeholders(*tokens, media, *model.media, spell, result);
  } else {
    const auto spell = [](const std::string& text) { return text; };
    result.text = restate_placeholders(bound.text, media, *model.media, spell, result);
  }
  return result;
}

void order_slots(RequestMedia& media, const RenderedConversation& rendered) {
  std::unordered_map<const Part*, size_t> places;
  for (size_t i = 0; i < rendered.media.size(); ++i) places[rendered.media[i]] = i;
  std::ranges::sort(media.slots, {},
                    [&](const RequestMedia::Slot& slot) { return places.at(slot.part); });
}

}  // namespace foveal
