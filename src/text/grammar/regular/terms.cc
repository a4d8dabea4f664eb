#include "text/grammar/regular/terms.h"

#include <algorithm>

#include "base/utf8.h"
#include "text/grammar/budget.h"

namespace foveal {
namespace {

constexpr char32_t kFirstSurrogate = 0xD800;
constexpr char32_t kAfterSurrogates = 0xE000;
constexpr size_t kBytesPerTerm = 128;

}  // namespace

CodeRanges all_but(CodeRanges ranges) {
  std::ranges::sort(ranges);
  CodeRanges rest;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCodePoint) rest.emplace_back(next, kLastCodePoint);
  return rest;
}

Terms::Terms() {
  one_of({});
  intern({kEmptyText}, true);
  repeat(one_of(all_but({})), 0, kUnbounded);
}

Term Terms::intern(Key key, bool matches_empty) {
  const auto [entry, is_new] =
      numbers_.try_emplace(std::move(key), static_cast<Term>(entries_.size()));
  const Key& kept = entry->first;
  if (is_new) {
    entries_.push_back({static_cast<Kind>(kept[0]), std::span(kept).subspan(1), matches_empty});
  }
  GrammarBudget::checkpoint(is_new ? kBytesPerTerm + kept.size() * sizeof(int32_t) : 0);
  return entry->second;
}

Term Terms::one_of(CodeRanges ranges) {
  Key key = {kSet};
  // The complement of the complement is sorted, and has no ranges that touch.
  for (const auto& [first, last] : all_but(all_but(std::move(ranges)))) {
    key.push_back(static_cast<int32_t>(first));
    key.push_back(static_cast<int32_t>(last + 1));
  }
  return intern(std::move(key), false);
}

Term Terms::literal(std::string_view text) {
  Term term = kEmpty;
  while (!text.empty()) {
    const auto [code, size] = utf8::last_character(text);
    term = concat(one_of({{code, code}}), term);
    text.remove_suffix(size);
  }
  return term;
}

Term Terms::concat(Term head, Term tail) {
  if (head == kNothing || tail == kNothing) return kNothing;
  if (head == kEmpty) return tail;
  if (tail == kEmpty) return head;
  if (tail == kAnything && matches_empty(head)) return kAnything;
  if (const Entry entry = entries_[head]; entry.kind == kConcat) {
    return concat(entry.operands[0], concat(entry.operands[1], tail));
  }
  return intern({kConcat, head, tail}, matches_empty(head) && matches_empty(tail));
}

Term Terms::repeat(Term term, int32_t least, int32_t most) {
  if (matches_empty(term)) least = 0;
  if (least > most) return kNothing;
  if (most == 0 || term == kEmpty) return kEmpty;
  if (term == kNothing) return least == 0 ? kEmpty : kNothing;
  if (least == 1 && most == 1) return term;
  return intern({kRepeat, term, least, most}, least == 0);
}

Term Terms::either(const std::vector<Term>& terms) { return combine(kEither, terms); }

Term Terms::both(const std::vector<Term>& terms) { return combine(kBoth, terms); }

/// Operands are flattened, sorted and distinct, which keeps the number of derivatives finite.
Term Terms::combine(Kind kind, const std::vector<Term>& terms) {
  const Term neutral = kind == kEither ? kNothing : kAnything;
  const Term absorbing = kind == kEither ? kAnything : kNothing;
  Key key;
  for (const Term term : terms) {
    if (term == absorbing) return absorbing;
    if (const Entry& entry = entries_[term]; entry.kind == kind) {
      key.insert(key.end(), entry.operands.begin(), entry.operands.end());
    } else if (term != neutral) {
      key.push_back(term);
    }
  }
  std::ranges::sort(key);
  key.erase(std::unique(key.begin(), key.end()), key.end());
  if (key.size() < 2) return key.empty() ? neutral : key[0];
  const auto empties = std::ranges::count_if(key, [&](Term term) { return matches_empty(term); });
  const bool takes_empty = kind == kEither ? empties > 0 : empties == std::ssize(key);
  key.insert(key.begin(), kind);
  return intern(std::move(key), takes_empty);
}

Term Terms::complement(Term term) {
  if (term == kNothing) return kAnything;
  if (term == kAnything) return kNothing;
  if (entries_[term].kind == kComplement) return entries_[term].operands[0];
  return intern({kComplement, term}, !matches_empty(term));
}

Term Terms::without(std::span<const std::string> parts) {
  std::vector<Term> options;
  for (const std::string& part : parts) options.push_back(concat(literal(part), kAnything));
  return complement(concat(kAnything, either(options)));
}

bool Terms::holds(Term set, char32_t code) const {
  const std::span<const int32_t> changes = entries_[set].operands;
  return (std::ranges::upper_bound(changes, static_cast<int32_t>(code)) - changes.begin()) % 2 == 1;
}

/// Collects the sets of characters on which the derivatives of `term` depend.
void Terms::add_leading_sets(Term term, std::set<Term>& seen, std::vector<Term>& sets) const {
  if (!seen.insert(term).second) return;
  GrammarBudget::checkpoint(0);
  const Entry& entry = entries_[term];
  if (entry.kind == kSet) return sets.push_back(term);
  for (const Term operand : entry.operands) {
    add_leading_sets(operand, seen, sets);
    if (entry.kind == kRepeat || (entry.kind == kConcat && !matches_empty(operand))) break;
  }
}

Term Terms::concat_each(Term options, Term tail) {
  const Entry entry = entries_[options];
  if (entry.kind != kEither) return concat(options, tail);
  std::vector<Term> each;
  for (const Term option : entry.operands) each.push_back(concat(option, tail));
  return either(each);
}

Term Terms::derivative(Term term, char32_t code) {
  const Entry entry = entries_[term];
  const std::span<const int32_t> operands = entry.operands;
  if (entry.kind == kEmptyText) return kNothing;
  if (entry.kind == kSet) return holds(term, code) ? kEmpty : kNothing;
  if (const auto known = derivatives_.find(term); known != derivatives_.end()) return known->second;
  GrammarBudget::checkpoint(0);
  Term result = kNothing;
  if (entry.kind == kConcat) {
    result = concat_each(derivative(operands[0], code), operands[1]);
    if (matches_empty(operands[0])) result = either({result, derivative(operands[1], code)});
  } else if (entry.kind == kRepeat) {
    const int32_t most = operands[2] == kUnbounded ? kUnbounded : operands[2] - 1;
    const Term rest = repeat(operands[0], std::max(operands[1] - 1, 0), most);
    result = concat_each(derivative(operands[0], code), rest);
  } else if (entry.kind == kComplement) {
    result = complement(derivative(operands[0], code));
  } else {
    std::vector<Term> each;
    for (const Term operand : operands) each.push_back(derivative(operand, code));
    result = combine(entry.kind, each);
  }
  derivatives_.emplace(term, result);
  return result;
}

Dfa Terms::automaton(Term term) {
  Dfa dfa;
  std::vector<Term> found = {term};
  std::unordered_map<Term, int32_t> numbers = {{term, 0}};
  for (size_t i = 0; i < found.size(); ++i) {
    std::set<Term> seen;
    std::vector<Term> sets;
    add_leading_sets(found[i], seen, sets);
    std::set<char32_t> cuts = {0, kFirstSurrogate, kAfterSurrogates, kLastCodePoint + 1};
    for (const Term set : sets) {
      cuts.insert(entries_[set].operands.begin(), entries_[set].operands.end());
    }
    Dfa::State state{.accepts = matches_empty(found[i])};
    // Characters that lie in the same sets have the same derivative.
    std::map<std::vector<Term>, Term> by_sets;
    for (auto cut = cuts.begin(); *cut <= kLastCodePoint; ++cut) {
      if (*cut >= kFirstSurrogate && *cut < kAfterSurrogates) continue;
      GrammarBudget::checkpoint(0);
      std::vector<Term> holders = sets;
      std::erase_if(holders, [&](Term set) { return !holds(set, *cut); });
      const auto [rest, is_new] = by_sets.try_emplace(std::move(holders));
      if (is_new) {
        derivatives_ = decltype(derivatives_)();
        rest->second = derivative(found[i], *cut);
      }
      if (rest->second == kNothing) continue;
      const auto [target, is_unseen] =
          numbers.try_emplace(rest->second, static_cast<int32_t>(found.size()));
      if (is_unseen) found.push_back(rest->second);
      state.add_edge(*cut, *std::next(cut) - 1, target->second);
    }
    dfa.add_state(std::move(state));
  }
  dfa.trim();
  return dfa;
}

}  // namespace foveal
