#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/grammar/regular/dfa.h"

namespace foveal {

/// As an upper bound on a count: none.
inline constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

/// Inclusive ranges of code points, in any order.
using CodeRanges = std::vector<std::pair<char32_t, char32_t>>;

CodeRanges all_but(CodeRanges ranges);

/// A regular language, by its number in a `Terms`. Equal expressions get equal numbers.
using Term = int32_t;

/// Regular expressions over characters, with intersection and complement. Their automata are built
/// from Brzozowski derivatives: the derivative of a term by a character matches what may follow
/// that character, so each distinct derivative is a state.
class Terms {
 public:
  static constexpr Term kNothing = 0;  // Matches no text.
  static constexpr Term kEmpty = 1;    // Matches the empty text.
  static constexpr Term kAnyCharacter = 2;
  static constexpr Term kAnything = 3;

  Terms();

  Term one_of(CodeRanges ranges);
  Term literal(std::string_view text);
  Term concat(Term head, Term tail);
  Term repeat(Term term, int32_t least, int32_t most);
  Term either(const std::vector<Term>& terms);
  Term both(const std::vector<Term>& terms);
  Term complement(Term term);

  /// The texts in which none of `parts` occurs.
  Term without(std::span<const std::string> parts);

  bool matches_empty(Term term) const { return entries_[term].matches_empty; }

  /// The automaton, trimmed. Throws RequestError if it is too large.
  Dfa automaton(Term term);

 private:
  enum Kind : int32_t { kSet, kEmptyText, kConcat, kRepeat, kEither, kBoth, kComplement };

  /// The kind, and then its operands. Those of kSet are the code points at which membership
  /// changes; those of kRepeat are the term and its two bounds.
  using Key = std::vector<int32_t>;

  struct Entry {
    Kind kind;
    std::span<const int32_t> operands;
    bool matches_empty;
  };

  Term intern(Key key, bool matches_empty);
  Term combine(Kind kind, const std::vector<Term>& terms);
  bool holds(Term set, char32_t code) const;
  void add_leading_sets(Term term, std::set<Term>& seen, std::vector<Term>& sets) const;
  Term derivative(Term term, char32_t code);
  Term concat_each(Term options, Term tail);

  std::map<Key, Term> numbers_;
  std::vector<Entry> entries_;                  // They refer to the keys of `numbers_`.
  std::unordered_map<Term, Term> derivatives_;  // By the character at hand.
};

}  // namespace foveal
