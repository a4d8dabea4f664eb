#include "chat/render/placeholders.h"

#include <algorithm>
#include <map>

namespace foveal {
namespace {

std::vector<MediaSite> find_marker(const PlainPrompt& prompt, const std::string& marker,
                                   const Tokenizer& tokenizer) {
  std::vector<MediaSite> sites;
  if (const auto* text = std::get_if<std::string_view>(&prompt.content)) {
    for (size_t at = 0; (at = text->find(marker, at)) != text->npos; at += marker.size()) {
      sites.push_back({.offset = at, .length = marker.size()});
    }
    return sites;
  }
  const auto& tokens = std::get<std::vector<TokenId>>(prompt.content);
  const std::optional<TokenId> id = tokenizer.find(marker);
  for (size_t at = 0; at < tokens.size(); ++at) {
    if (tokens[at] == id) sites.push_back({.offset = at, .length = 1});
  }
  return sites;
}

/// Appends `piece`, whose positions continue from the prompt's. Every position is spelled out.
void append_piece(const Prompt& piece, Prompt& prompt) {
  const int32_t start = prompt.position(prompt.size()).axis[0];
  for (MediaSpan span : piece.spans) {
    span.start += prompt.size();
    span.item += static_cast<int>(prompt.media.size());
    prompt.spans.push_back(span);
  }
  for (int i = 0; i < piece.size(); ++i) {
    for (int32_t& value : prompt.positions.emplace_back(piece.position(i)).axis) value += start;
  }
  prompt.tokens.insert(prompt.tokens.end(), piece.tokens.begin(), piece.tokens.end());
  prompt.media.insert(prompt.media.end(), piece.media.begin(), piece.media.end());
}

}  // namespace

RenderedConversation bind_placeholders(const PlainPrompt& prompt, const ModelInfo& model) {
  const MediaProcessor& processor = *model.media;
  std::map<size_t, std::pair<MediaSite, const Part*>> by_offset;
  for (const Part::Kind kind : {Part::Kind::kImage, Part::Kind::kVideo}) {
    const bool is_image = kind == Part::Kind::kImage;
    const std::string marker = is_image ? processor.image_marker() : processor.video_marker();
    if (marker.empty()) continue;
    const std::vector<MediaSite> sites = find_marker(prompt, marker, *model.tokenizer);
    const auto is_of_kind = [&](const Part& part) { return shown_kind(part, model) == kind; };
    const size_t items = std::ranges::count_if(prompt.media, is_of_kind);
    if (sites.size() != items) {
      throw bad_value(prompt.field,
                      "has {0} {1} placeholder(s) for {2} {1}(s); write {3} once for each",
                      sites.size(), is_image ? "image" : "video", items,
                      is_image ? processor.image_text() : processor.video_text());
    }
    auto site = sites.begin();
    for (const Part& part : prompt.media) {
      if (!is_of_kind(part)) continue;
      by_offset[site->offset] = {*site, &part};
      ++site;
    }
  }
  RenderedConversation bound;
  if (const auto* text = std::get_if<std::string_view>(&prompt.content)) bound.text = *text;
  for (const auto& [offset, place] : by_offset) {
    bound.sites.push_back(place.first);
    bound.media.push_back(place.second);
  }
  return bound;
}

Prompt expand_placeholders(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                           std::span<const MediaSite> sites) {
  Prompt prompt;
  bool has_grid = false;
  auto done = tokens.begin();
  for (const MediaSite& site : sites) {
    const auto marker = tokens.begin() + site.offset;
    append_piece({.tokens = {done, marker}}, prompt);
    const MediaSite alone{.item = site.item};
    append_piece(build_prompt(tokenizer, "", {&alone, 1}, false), prompt);
    has_grid |= site.item->plan.grid_positions;
    done = marker + site.length;
  }
  append_piece({.tokens = {done, tokens.end()}}, prompt);
  if (!has_grid) prompt.positions.clear();
  return prompt;
}

}  // namespace foveal
