#include "text/grammar/regular/regex.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "text/grammar/budget.h"
#include "text/grammar/regular/regex_syntax.h"

namespace foveal {
namespace {

/// Turns a tree into a term. Anchors, word boundaries and lookaheads speak of the text around them,
/// so each part is translated together with all that follows it, and once for each kind of place.
class RegexTranslator {
 public:
  /// What comes just before a place in the text.
  enum Place { kAtStart, kAfterWord, kAfterLineBreak, kAfterOther };

  /// The texts that may follow each kind of place.
  using Rest = std::array<Term, 4>;

  RegexTranslator(std::string_view pattern, Terms& terms) : pattern_(pattern), terms_(terms) {}

  static Rest everywhere(Term term) { return {term, term, term, term}; }

  /// The texts that start with a match of `tree` and go on with one of `rest`.
  Rest translate(const RegexTree& tree, Rest rest) {
    GrammarBudget::checkpoint(0);
    switch (tree.kind) {
      case Kind::kCharacter:
        return before(tree.characters, rest);
      case Kind::kSequence:
        for (size_t i = tree.parts.size(); i-- > 0;) rest = translate(tree.parts[i], rest);
        return rest;
      case Kind::kOptions:
        return options(tree, rest);
      case Kind::kRepeat:
        return repeat(tree, rest);
      case Kind::kEnd:
        for (Term& term : rest) term = terms_.matches_empty(term) ? Terms::kEmpty : Terms::kNothing;
        return rest;
      default:
        const Rest allowed = condition(tree);
        for (size_t i = 0; i < rest.size(); ++i) rest[i] = terms_.both({rest[i], allowed[i]});
        return rest;
    }
  }

  /// The texts that start with one of `head` and go on with one of `rest`.
  Rest before(Term head, const Rest& rest) {
    if (rest == everywhere(rest[0])) return everywhere(terms_.concat(head, rest[0]));
    const auto then = [&](CodeRanges last, Place place) {
      const Term ending = terms_.concat(Terms::kAnything, terms_.one_of(std::move(last)));
      return terms_.concat(terms_.both({head, ending}), rest[place]);
    };
    const bool may_be_empty = terms_.matches_empty(head);
    Term some = Terms::kNothing;  // Where `head` is not empty.
    if (rest[kAfterWord] == rest[kAfterOther] && rest[kAfterLineBreak] == rest[kAfterOther]) {
      some = may_be_empty ? then(all_but({}), kAfterOther) : terms_.concat(head, rest[kAfterOther]);
    } else {
      CodeRanges told_apart = word_characters();
      told_apart.emplace_back('\n', '\n');
      some =
          terms_.either({then(word_characters(), kAfterWord), then({{'\n', '\n'}}, kAfterLineBreak),
                         then(all_but(std::move(told_apart)), kAfterOther)});
    }
    return may_be_empty ? either(everywhere(some), rest) : everywhere(some);
  }

 private:
  using Kind = RegexTree::Kind;

  /// The texts before which a part that has no width matches.
  Rest condition(const RegexTree& tree) {
    constexpr Term kAll = Terms::kAnything;
    constexpr Term kNone = Terms::kNothing;
    if (tree.kind == Kind::kStart) return {kAll, kNone, kNone, kNone};
    if (tree.kind == Kind::kLineStart) return {kAll, kNone, kAll, kNone};
    if (tree.kind == Kind::kLineEnd) {
      return everywhere(terms_.either({Terms::kEmpty, terms_.concat(terms_.literal("\n"), kAll)}));
    }
    Rest holds;
    if (tree.kind == Kind::kAhead || tree.kind == Kind::kNotAhead) {
      holds = translate(tree.parts[0], everywhere(kAll));
    } else {
      holds = everywhere(terms_.concat(terms_.one_of(word_characters()), kAll));
      holds[kAfterWord] = terms_.complement(holds[kAfterWord]);
    }
    if (tree.kind == Kind::kNotAhead || tree.kind == Kind::kNoWordEdge) {
      for (Term& term : holds) term = terms_.complement(term);
    }
    return holds;
  }

  Rest either(Rest a, const Rest& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = terms_.either({a[i], b[i]});
    return a;
  }

  Rest options(const RegexTree& tree, const Rest& rest) {
    std::array<std::vector<Term>, 4> each;
    for (const RegexTree& part : tree.parts) {
      const Rest one = translate(part, tree.asserts ? rest : everywhere(Terms::kEmpty));
      for (size_t i = 0; i < one.size(); ++i) each[i].push_back(one[i]);
    }
    if (!tree.asserts) return before(terms_.either(each[0]), rest);
    Rest any;
    for (size_t i = 0; i < any.size(); ++i) any[i] = terms_.either(each[i]);
    return any;
  }

  Rest repeat(const RegexTree& tree, const Rest& rest) {
    if (!tree.asserts) {
      const Term once = translate(tree.parts[0], everywhere(Terms::kEmpty))[0];
      return before(terms_.repeat(once, tree.least, tree.most), rest);
    }
    if (tree.most != 1) {
      refuse_regex(pattern_, "an anchor, a word boundary or a lookahead inside a repeat");
    }
    const Rest once = translate(tree.parts[0], rest);
    return tree.least == 0 ? either(once, rest) : once;
  }

  std::string_view pattern_;
  Terms& terms_;
};

/// In a pattern such as `[A-Z].{0,2000}`, where one repeated character is all that varies in
/// length, the bounds of that repeat are bounds on the whole. Moves them to `language`.
void lift_bounds(RegexTree& tree, RegexScope scope, Language& language) {
  using Kind = RegexTree::Kind;
  if (tree.kind != Kind::kSequence) return;
  std::span<RegexTree> parts = tree.parts;
  const bool starts = !parts.empty() && parts.front().kind == Kind::kStart;
  const bool ends = !parts.empty() && parts.back().kind == Kind::kEnd;
  if (scope == RegexScope::kAnywhere && !(starts && ends)) return;
  parts = parts.subspan(starts, parts.size() - starts - ends);

  int64_t fixed = 0;
  RegexTree* varying = nullptr;
  for (RegexTree& part : parts) {
    const bool repeats = part.kind == Kind::kRepeat && part.parts[0].kind == Kind::kCharacter;
    if (!repeats && part.kind != Kind::kCharacter) return;
    if (part.least == part.most && parts.size() > 1) {
      fixed += part.least;
    } else if (repeats && !varying) {
      varying = &part;
    } else {
      return;
    }
  }
  if (!varying) return;
  language.least = static_cast<int32_t>(std::min<int64_t>(fixed + varying->least, kUnbounded));
  language.most = static_cast<int32_t>(std::min<int64_t>(fixed + varying->most, kUnbounded));
  varying->least = 0;
  varying->most = kUnbounded;
}

}  // namespace

Language intersection(const Language& a, const Language& b, Terms& terms) {
  return {terms.both({a.term, b.term}), std::max(a.least, b.least), std::min(a.most, b.most)};
}

Term term_of(const Language& language, Terms& terms) {
  const Term lengths = terms.repeat(Terms::kAnyCharacter, language.least, language.most);
  return terms.both({language.term, lengths});
}

Language regex_language(std::string_view pattern, RegexScope scope, Terms& terms) {
  RegexTree tree = parse_regex(pattern, terms, scope == RegexScope::kWhole);
  Language language;
  lift_bounds(tree, scope, language);
  RegexTranslator translator(pattern, terms);
  const Term margin = scope == RegexScope::kWhole ? Terms::kEmpty : Terms::kAnything;
  const RegexTranslator::Rest match =
      translator.translate(tree, RegexTranslator::everywhere(margin));
  language.term = match[RegexTranslator::kAtStart];
  if (scope == RegexScope::kAnywhere) {
    const Term skipped = terms.concat(Terms::kAnyCharacter, Terms::kAnything);
    language.term = terms.either({language.term, translator.before(skipped, match)[0]});
  }
  return language;
}

}  // namespace foveal
