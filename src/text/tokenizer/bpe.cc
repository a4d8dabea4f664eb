#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace foveal {
namespace {

constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();

struct Rule {
  uint32_t rank = kNone;
  TokenId result = 0;
};

using Rules = boost::unordered_flat_map<uint64_t, Rule>;

constexpr uint64_t pack(uint32_t high, uint32_t low) { return (uint64_t{high} << 32) | low; }

/// Merges one word: a linked list of symbols, and a heap of the pairs that have a rule.
class Merger {
 public:
  Merger(const Rules& rules, std::span<const TokenId> ids) : rules_(&rules) {
    symbols_.reserve(ids.size());
    heap_.reserve(ids.size());
    for (uint32_t at = 0; at < ids.size(); ++at) {
      symbols_.push_back(
          {ids[at], at == 0 ? kNone : at - 1, at + 1 == ids.size() ? kNone : at + 1});
    }
    for (uint32_t at = 0; at < ids.size(); ++at) offer(at);
  }

  void merge() {
    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end(), std::greater());
      const uint64_t best = heap_.back();
      heap_.pop_back();
      const auto at = static_cast<uint32_t>(best);
      // A pair in the heap is stale if either of its symbols has merged since.
      if (pack(symbols_[at].rule.rank, at) == best) absorb_next(at);
    }
  }

  void append_to(std::vector<TokenId>& ids) const {
    for (uint32_t at = 0; at != kNone; at = symbols_[at].next) ids.push_back(symbols_[at].id);
  }

 private:
  struct Symbol {
    TokenId id;
    uint32_t previous;
    uint32_t next;
    Rule rule;  // For this symbol and the next.
  };

  void offer(uint32_t at) {
    Symbol& symbol = symbols_[at];
    symbol.rule = {};
    if (symbol.next == kNone) return;
    const auto found = rules_->find(pack(symbol.id, symbols_[symbol.next].id));
    if (found == rules_->end()) return;
    symbol.rule = found->second;
    heap_.push_back(pack(symbol.rule.rank, at));
    std::push_heap(heap_.begin(), heap_.end(), std::greater());
  }

  void absorb_next(uint32_t at) {
    Symbol& symbol = symbols_[at];
    Symbol& absorbed = symbols_[symbol.next];
    absorbed.rule = {};
    symbol.id = symbol.rule.result;
    symbol.next = absorbed.next;
    if (symbol.next != kNone) symbols_[symbol.next].previous = at;
    if (symbol.previous != kNone) offer(symbol.previous);
    offer(at);
  }

  const Rules* rules_;
  std::vector<Symbol> symbols_;
  std::vector<uint64_t> heap_;  // Rank, then position: the leftmost of equal pairs goes first.
};

}  // namespace

struct Bpe::Tables {
  std::string spellings;  // End to end; the views below point into it.
  std::vector<Entry> vocabulary;
  boost::unordered_flat_map<std::string_view, TokenId> ids;
  Rules rules;
  std::array<std::optional<TokenId>, 256> byte_ids;
};

Bpe::Bpe(std::span<const Entry> vocabulary, std::span<const Merge> merges, Options options)
    : options_(std::move(options)), tables_(std::make_unique<Tables>()) {
  Tables& tables = *tables_;
  for (const Entry& entry : vocabulary) tables.spellings += entry.spelling;
  tables.vocabulary.reserve(vocabulary.size());
  tables.ids.reserve(vocabulary.size());
  std::string_view rest = tables.spellings;
  for (const Entry& entry : vocabulary) {
    const std::string_view spelling = rest.substr(0, entry.spelling.size());
    rest.remove_prefix(spelling.size());
    tables.vocabulary.push_back({spelling, entry.id});
    tables.ids.insert_or_assign(spelling, entry.id);
  }

  tables.rules.reserve(merges.size());
  std::string joined;
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const auto id_of = [&](std::string_view spelling) {
      if (const auto id = find(spelling)) return *id;
      throw LoadError("merge {} needs the token {}, which is not in the vocabulary", rank,
                      quote(spelling));
    };
    const auto [left, right] = merges[rank];
    joined.assign(left).append(right);
    tables.rules.insert_or_assign(pack(id_of(left), id_of(right)), Rule{rank, id_of(joined)});
  }

  for (int byte = 0; options_.byte_fallback && byte < 256; ++byte) {
    tables.byte_ids[byte] = find(fmt::format("<0x{:02X}>", byte));
  }
}

Bpe::Bpe(Bpe&&) noexcept = default;
Bpe::~Bpe() = default;

std::span<const Bpe::Entry> Bpe::vocabulary() const { return tables_->vocabulary; }

std::optional<TokenId> Bpe::find(std::string_view spelling) const {
  const auto found = tables_->ids.find(spelling);
  return found == tables_->ids.end() ? std::nullopt : std::optional(found->second);
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (const auto whole = options_.ignore_merges ? find(word) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }
  const size_t start = ids.size();
  append_characters(word, ids);
  if (ids.size() - start < 2) return;
  Merger merger(tables_->rules, std::span(ids).subspan(start));
  merger.merge();
  ids.resize(start);
  merger.append_to(ids);
}

void Bpe::append_characters(std::string_view word, std::vector<TokenId>& ids) const {
  // As in the tokenizers library, an unknown token waits past characters that fall back to bytes.
  bool unknown_waits = false;
  while (!word.empty()) {
    const std::string_view character = word.substr(0, utf8::first_character(word).size);
    word.remove_prefix(character.size());
    if (const auto id = find(character)) {
      if (std::exchange(unknown_waits, false)) ids.push_back(unknown_id());
      ids.push_back(*id);
    } else if (!append_bytes(character, ids) && options_.unknown_token) {
      if (std::exchange(unknown_waits, true) && !options_.fuse_unknown) ids.push_back(unknown_id());
    }
  }
  if (unknown_waits) ids.push_back(unknown_id());
}

bool Bpe::append_bytes(std::string_view character, std::vector<TokenId>& ids) const {
  const auto id_of = [&](char byte) { return tables_->byte_ids[static_cast<uint8_t>(byte)]; };
  for (const char byte : character) {
    if (!id_of(byte)) return false;
  }
  for (const char byte : character) ids.push_back(*id_of(byte));
  return true;
}

TokenId Bpe::unknown_id() const {
  if (const auto id = find(*options_.unknown_token)) return *id;
  throw bad_value("", "the text has a character that the vocabulary lacks, as it lacks {}",
                  quote(*options_.unknown_token));
}

}  // namespace foveal
