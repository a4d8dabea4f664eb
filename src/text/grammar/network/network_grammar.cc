#include "text/grammar/network/network_grammar.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "text/grammar/network/network_parser.h"

namespace foveal {
namespace {

// The most text rules that may apply at one position. Each may cost a walk of the whole vocabulary.
constexpr size_t kMostTextsAtOnce = 256;

/// The making of one mask. It remembers where each byte leads from each set of readings, since many
/// tokens pass through the same ones.
class MaskWalk {
 public:
  MaskWalk(const Network& network, const TextMasks& masks, NetworkParser& parser,
           std::span<uint32_t> mask)
      : network_(network), masks_(masks), trie_(masks.trie()), parser_(parser), mask_(mask) {}

  void allow_after(const Readings& readings) {
    Readings in_markup;
    std::set<std::pair<int32_t, TextCursor>> texts;
    for (const Reading& reading : readings) {
      const Network::Node& node = network_.nodes[reading.node];
      if (node.kind != Network::Kind::kText) {
        in_markup.push_back(reading);
        continue;
      }
      texts.emplace(node.other, reading.cursor);
      if (texts.size() > kMostTextsAtOnce) {
        throw bad_value("", "over {} patterns apply at once; use fewer in anyOf", kMostTextsAtOnce);
      }
      allow_in_text(reading);
    }
    if (Place* place = place_of(std::move(in_markup))) visit_children(0, *place);
  }

 private:
  struct Place {
    const Readings* readings = nullptr;
    std::bitset<256> untried;         // Bytes that may fit.
    std::array<Place*, 256> after{};  // Null for a byte that does not.
  };

  void allow_in_text(const Reading& reading) {
    const Network::Node& node = network_.nodes[reading.node];
    const auto text = masks_.at(network_.texts[node.other], reading.cursor);
    const int32_t room = node.most - reading.length;
    text->allow_inside(room, mask_);
    Place* const rest = place_of(parser_.reachable_from({node.next, reading.frame, reading.items}));
    if (!rest) return;
    for (const auto& [exit, characters] : text->exits()) {
      if (characters <= room && characters >= node.least - reading.length) visit(exit, *rest);
    }
  }

  Place* place_of(Readings readings) {
    if (readings.empty()) return nullptr;
    const auto [entry, is_new] = places_.try_emplace(std::move(readings));
    Place& place = entry->second;
    if (!is_new) return &place;
    place.readings = &entry->first;
    for (const Reading& reading : entry->first) {
      const Network::Node& node = network_.nodes[reading.node];
      if (node.kind == Network::Kind::kText) place.untried.set();
      if (node.kind != Network::Kind::kByte) continue;
      for (int32_t byte = node.least; byte <= node.most; ++byte) place.untried.set(byte);
    }
    return &place;
  }

  void visit(TokenTrie::NodeId node, Place& from) {
    const uint8_t byte = trie_.byte(node);
    if (from.untried[byte]) {
      from.untried.reset(byte);
      from.after[byte] = place_of(parser_.after(*from.readings, byte));
    }
    if (!from.after[byte]) return;
    for (const TokenId token : trie_.tokens(node)) mask_[token / 32] |= 1u << (token % 32);
    visit_children(node, *from.after[byte]);
  }

  void visit_children(TokenTrie::NodeId parent, Place& place) {
    for (auto node = parent + 1; node < trie_.end(parent); node = trie_.end(node)) {
      visit(node, place);
    }
  }

  const Network& network_;
  const TextMasks& masks_;
  const TokenTrie& trie_;
  NetworkParser& parser_;
  std::span<uint32_t> mask_;
  std::map<Readings, Place> places_;
};

class NetworkMatcher final : public GrammarMatcher {
 public:
  NetworkMatcher(const Network& network, const TextMasks& masks, std::span<const TokenId> banned)
      : network_(network),
        masks_(masks),
        banned_(banned),
        parser_(network),
        readings_(parser_.reachable_from({network.start})) {}

  void fill(std::span<uint32_t> mask) override {
    std::ranges::fill(mask, 0);
    const size_t frames = parser_.frames();
    MaskWalk(network_, masks_, parser_, mask).allow_after(readings_);
    parser_.keep_frames(frames);
    for (const TokenId token : banned_) mask[token / 32] &= ~(1u << (token % 32));
  }

  bool accept(TokenId token) override {
    const std::string_view text = masks_.trie().text(token);
    if (text.empty() || std::ranges::binary_search(banned_, token)) return false;
    Readings readings = readings_;
    for (const uint8_t byte : text) readings = parser_.after(readings, byte);
    if (readings.empty()) return false;
    readings_ = std::move(readings);
    return true;
  }

  bool is_complete() const override {
    return std::ranges::find(readings_, Network::kEnd, &Reading::node) != readings_.end();
  }

 private:
  const Network& network_;
  const TextMasks& masks_;
  std::span<const TokenId> banned_;
  NetworkParser parser_;
  Readings readings_;
};

class NetworkGrammar final : public Grammar {
 public:
  NetworkGrammar(Network network, std::shared_ptr<const TextMasks> masks,
                 std::vector<TokenId> banned)
      : network_(std::move(network)), masks_(std::move(masks)), banned_(std::move(banned)) {}

  std::unique_ptr<GrammarMatcher> start() const override {
    return std::make_unique<NetworkMatcher>(network_, *masks_, banned_);
  }

  size_t memory_bytes() const override {
    size_t bytes = network_.nodes.size() * sizeof(Network::Node) + network_.markup.size();
    for (const TextRule& text : network_.texts) bytes += text.memory_bytes();
    return bytes + banned_.size() * sizeof(TokenId);
  }

 private:
  Network network_;
  std::shared_ptr<const TextMasks> masks_;
  std::vector<TokenId> banned_;
};

}  // namespace

std::shared_ptr<const Grammar> make_network_grammar(Network network,
                                                    std::shared_ptr<const TextMasks> masks,
                                                    std::vector<TokenId> banned) {
  return std::make_shared<NetworkGrammar>(std::move(network), std::move(masks), std::move(banned));
}

}  // namespace foveal
