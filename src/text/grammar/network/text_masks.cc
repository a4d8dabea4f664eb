#include "text/grammar/network/text_masks.h"

#include <algorithm>
#include <bit>
#include <map>

namespace foveal {
namespace {

constexpr size_t kTextMaskEntryBytes = 256;

constexpr std::array<uint32_t, 32> kSingleBits = [] {
  std::array<uint32_t, 32> bits{};
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = 1u << i;
  return bits;
}();

/// One bit of each entry, packed as in a mask. The table lets the compiler vectorize it.
template <size_t kEntries>
auto plane_of(const std::array<uint32_t, kEntries>& entries, int bit) {
  std::array<uint32_t, kEntries / 32> plane{};
  for (size_t word = 0; word < plane.size(); ++word) {
    uint32_t packed = 0;
    for (size_t i = 0; i < 32; ++i) packed |= -(entries[32 * word + i] >> bit & 1) & kSingleBits[i];
    plane[word] = packed;
  }
  return plane;
}

}  // namespace

/// One pass over the trie. It meets few distinct cursors, so it remembers where each byte leads.
class TextMask::Walk {
 public:
  Walk(const TokenTrie& trie, const TextRule& rule, const TextCursor& cursor)
      : entries(trie.vocabulary() + 1), rule_(rule) {
    struct Level {
      Place* place;
      int32_t characters;
    };
    std::vector<Level> path(trie.longest_text() + 1);
    path[0] = {place_at(cursor), 0};
    for (TokenTrie::NodeId node = 1, end = trie.end(0); node < end;) {
      const uint32_t depth = trie.depth(node);
      const uint8_t byte = trie.byte(node);
      const auto [place, characters] = path[depth - 1];
      const Step& step = place->steps[byte];
      if (!step.is_known) learn(*place, byte);
      if (step.exits && depth > 1) exits.push_back({node, characters});
      // Each node on the way to a token overwrites its entry, which is cheaper than asking where
      // tokens end.
      uint32_t& entry = entries[trie.rank_of_node(node)];
      if (!step.next) {
        entry = 0;
        node = trie.end(node);
        continue;
      }
      const int32_t started = characters + step.starts_character;
      entry = static_cast<uint32_t>(started + step.shortest) << 1 | 1;
      path[depth] = {step.next, started};
      ++node;
    }
  }

  /// By the rank of a token: 0 unless it stays inside, and then its need above a bit that is 1.
  std::vector<uint32_t> entries;
  std::vector<Exit> exits;

 private:
  struct Place;

  struct Step {
    Place* next = nullptr;  // Null for a refused byte.
    int32_t shortest = 0;   // From there.
    bool is_known = false;
    bool starts_character = false;
    bool exits = false;
  };

  struct Place {
    TextCursor cursor;
    std::array<Step, 256> steps;
  };

  Place* place_at(const TextCursor& cursor) {
    Place& place = places_[cursor];
    place.cursor = cursor;
    return &place;
  }

  void learn(Place& place, uint8_t byte) {
    Step& step = place.steps[byte];
    step = {.is_known = true,
            .starts_character = place.cursor.is_between(),
            .exits = rule_.may_end(place.cursor) && rule_.is_exit(byte)};
    TextCursor moved = place.cursor;
    if (!rule_.advance(moved, byte)) return;
    step.next = place_at(moved);
    step.shortest = rule_.shortest(moved);
  }

  const TextRule& rule_;
  std::map<TextCursor, Place> places_;
};

TextMask::TextMask(const TokenTrie& trie, const TextRule& rule, const TextCursor& cursor) {
  Walk walk(trie, rule, cursor);
  exits_ = std::move(walk.exits);
  greatest_need_ = static_cast<int32_t>(std::ranges::max(walk.entries) >> 1);
  need_bits_ = static_cast<int>(std::bit_width(static_cast<uint32_t>(greatest_need_)));

  constexpr size_t kTokensPerBlock = 8 * sizeof(Block);
  const std::span<const uint32_t> ranks = trie.ranks();
  for (size_t first = 0; first < ranks.size(); first += kTokensPerBlock) {
    std::array<uint32_t, kTokensPerBlock> entries{};
    uint32_t any = 0;
    for (size_t i = 0; i < std::min(kTokensPerBlock, ranks.size() - first); ++i) {
      any |= entries[i] = walk.entries[ranks[first + i]];
    }
    if (any == 0) continue;
    first_words_.push_back(static_cast<uint32_t>(first / 32));
    for (int bit = 0; bit <= need_bits_; ++bit) planes_.push_back(plane_of(entries, bit));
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
  const std::pair key(rule.digest(), cursor);
  if (auto found = cache_.find(key)) return found;
  auto made = std::make_shared<const TextMask>(trie_, rule, cursor);
  cache_.put(key, made);
  return made;
}

}  // namespace foveal
