#include "text/grammar/network/text_masks.h"

#include <algorithm>
#include <bit>

namespace foveal {
namespace {

constexpr size_t kTextMaskCacheBytes = 64 << 20;
constexpr size_t kTextMaskEntryBytes = 256;

}  // namespace

/// One pass over the trie. It meets few distinct cursors, so it remembers where each byte leads.
class TextMask::Walk {
 public:
  Walk(const TokenTrie& trie, const TextRule& rule, const TextCursor& cursor)
      : needs(trie.vocabulary(), -1), trie_(trie), rule_(rule) {
    visit_children(0, *place_at(cursor), 0);
  }

  std::vector<int32_t> needs;  // For each token; -1 if it does not stay inside.
  std::vector<Exit> exits;

 private:
  struct Place {
    TextCursor cursor;
    int32_t shortest = 0;
    std::array<bool, 256> tried{};
    std::array<bool, 256> exits{};
    std::array<Place*, 256> after{};  // Null for a refused byte.
  };

  Place* place_at(const TextCursor& cursor) {
    const auto [place, is_new] = places_.try_emplace(cursor);
    if (is_new) {
      place->second.cursor = cursor;
      place->second.shortest = rule_.shortest(cursor);
    }
    return &place->second;
  }

  void visit_children(TokenTrie::NodeId parent, Place& place, int32_t characters) {
    const int32_t started = characters + place.cursor.is_between();
    for (auto node = parent + 1; node < trie_.end(parent); node = trie_.end(node)) {
      const uint8_t byte = trie_.byte(node);
      if (!std::exchange(place.tried[byte], true)) {
        place.exits[byte] = rule_.may_end(place.cursor) && rule_.is_exit(byte);
        TextCursor moved = place.cursor;
        if (rule_.advance(moved, byte)) place.after[byte] = place_at(moved);
      }
      if (place.exits[byte] && parent != 0) exits.push_back({node, characters});
      Place* const next = place.after[byte];
      if (!next) continue;
      for (const TokenId token : trie_.tokens(node)) needs[token] = started + next->shortest;
      visit_children(node, *next, started);
    }
  }

  const TokenTrie& trie_;
  const TextRule& rule_;
  std::map<TextCursor, Place> places_;
};

TextMask::TextMask(const TokenTrie& trie, const TextRule& rule, const TextCursor& cursor) {
  Walk walk(trie, rule, cursor);
  exits_ = std::move(walk.exits);
  for (const int32_t need : walk.needs) greatest_need_ = std::max(greatest_need_, need);
  need_bits_ = static_cast<int>(std::bit_width(static_cast<uint32_t>(greatest_need_)));

  constexpr size_t kTokensPerBlock = 8 * sizeof(Block);
  for (size_t first = 0; first < walk.needs.size(); first += kTokensPerBlock) {
    const std::span<const int32_t> needs =
        std::span(walk.needs).subspan(first, std::min(kTokensPerBlock, walk.needs.size() - first));
    if (std::ranges::all_of(needs, [](int32_t need) { return need < 0; })) continue;
    first_words_.push_back(static_cast<uint32_t>(first / 32));
    planes_.resize(planes_.size() + 1 + need_bits_);
    const std::span<Block> planes = std::span(planes_).last(1 + need_bits_);
    for (size_t i = 0; i < needs.size(); ++i) {
      if (needs[i] < 0) continue;
      const uint32_t bits = static_cast<uint32_t>(needs[i]) << 1 | 1;
      for (int p = 0; p <= need_bits_; ++p) planes[p][i / 32] |= (bits >> p & 1) << (i % 32);
    }
  }
  planes_.shrink_to_fit();
}

void TextMask::allow_inside(int32_t room, std::span<uint32_t> mask) const {
  const int compared_bits = room < greatest_need_ ? need_bits_ : 0;
  const Block* planes = planes_.data();
  for (const uint32_t first_word : first_words_) {
    Block too_long{};  // By the bits so far. A higher bit that differs overrules them.
    for (int bit = 0; bit < compared_bits; ++bit) {
      const Block& ones = planes[1 + bit];
      if ((room >> bit & 1) != 0) {
        for (size_t i = 0; i < ones.size(); ++i) too_long[i] &= ones[i];
      } else {
        for (size_t i = 0; i < ones.size(); ++i) too_long[i] |= ones[i];
      }
    }
    const size_t words = std::min(too_long.size(), mask.size() - first_word);
    for (size_t i = 0; i < words; ++i) mask[first_word + i] |= planes[0][i] & ~too_long[i];
    planes += 1 + need_bits_;
  }
}

size_t TextMask::memory_bytes() const {
  return kTextMaskEntryBytes + planes_.size() * sizeof(Block) +
         first_words_.capacity() * sizeof(uint32_t) + exits_.capacity() * sizeof(Exit);
}

std::shared_ptr<const TextMask> TextMasks::at(const TextRule& rule,
                                              const TextCursor& cursor) const {
  const Key key(rule.digest(), cursor);
  std::unique_lock lock(mutex_);
  if (const auto found = places_.find(key); found != places_.end()) {
    by_use_.splice(by_use_.end(), by_use_, found->second);
    return found->second->second;
  }
  lock.unlock();
  auto made = std::make_shared<const TextMask>(trie_, rule, cursor);
  lock.lock();
  if (places_.contains(key)) return made;
  places_.emplace(key, by_use_.emplace(by_use_.end(), key, made));
  bytes_ += made->memory_bytes();
  for (; bytes_ > kTextMaskCacheBytes; by_use_.pop_front()) {
    bytes_ -= by_use_.front().second->memory_bytes();
    places_.erase(by_use_.front().first);
  }
  return made;
}

}  // namespace foveal
