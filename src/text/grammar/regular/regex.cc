#include "text/grammar/regular/regex.h"

#include <algorithm>
#include <vector>

#include "text/grammar/budget.h"
#include "text/grammar/regular/regex_syntax.h"

namespace foveal {
namespace {

/// Turns a tree into a term. Anchors and lookaheads speak of the text around them, so each part is
/// translated together with all that follows it.
class RegexTranslator {
 public:
  RegexTranslator(std::string_view pattern, Terms& terms) : pattern_(pattern), terms_(terms) {}

  /// Where in the text a part of the pattern begins.
  enum class Place { kStart, kLater, kUnknown };

  /// The texts that start with a match of `tree` and go on with one of `rest`.
  Term translate(const RegexTree& tree, Term rest, Place place) {
    GrammarBudget::checkpoint(0);
    switch (tree.kind) {
      case Kind::kCharacter:
        return terms_.concat(tree.characters, rest);
      case Kind::kSequence:
        return sequence(tree, rest, place);
      case Kind::kOptions:
        return options(tree, rest, place);
      case Kind::kRepeat:
        return repeat(tree, rest, place);
      case Kind::kStart:
        if (place == Place::kUnknown) refuse_regex(pattern_, "a ^ after an optional part");
        return place == Place::kStart ? rest : Terms::kNothing;
      case Kind::kEnd:
        return terms_.matches_empty(rest) ? Terms::kEmpty : Terms::kNothing;
      default:
        const Term ahead = translate(tree.parts[0], Terms::kAnything, place);
        return terms_.both({rest, tree.kind == Kind::kAhead ? ahead : terms_.complement(ahead)});
    }
  }

 private:
  using Kind = RegexTree::Kind;

  Term sequence(const RegexTree& tree, Term rest, Place place) {
    std::vector<Place> places;
    for (const RegexTree& part : tree.parts) {
      places.push_back(place);
      if (part.kind == Kind::kCharacter) place = Place::kLater;
      const bool has_width =
          part.kind == Kind::kSequence || part.kind == Kind::kOptions || part.kind == Kind::kRepeat;
      if (has_width && place == Place::kStart) place = Place::kUnknown;
    }
    for (size_t i = places.size(); i-- > 0;) rest = translate(tree.parts[i], rest, places[i]);
    return rest;
  }

  Term options(const RegexTree& tree, Term rest, Place place) {
    std::vector<Term> each;
    each.reserve(tree.parts.size());
    for (const RegexTree& part : tree.parts) {
      each.push_back(translate(part, tree.asserts ? rest : Terms::kEmpty, place));
    }
    return tree.asserts ? terms_.either(each) : terms_.concat(terms_.either(each), rest);
  }

  Term repeat(const RegexTree& tree, Term rest, Place place) {
    if (!tree.asserts) {
      const Term once = translate(tree.parts[0], Terms::kEmpty, place);
      return terms_.concat(terms_.repeat(once, tree.least, tree.most), rest);
    }
    if (tree.most != 1) refuse_regex(pattern_, "an anchor or a lookahead inside a repeat");
    const Term once = translate(tree.parts[0], rest, place);
    return tree.least == 0 ? terms_.either({once, rest}) : once;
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
  using Place = RegexTranslator::Place;
  RegexTree tree = parse_regex(pattern, terms, scope == RegexScope::kWhole);
  Language language;
  lift_bounds(tree, scope, language);
  RegexTranslator translator(pattern, terms);
  if (scope == RegexScope::kWhole) {
    language.term = translator.translate(tree, Terms::kEmpty, Place::kStart);
    return language;
  }
  const Term later = translator.translate(tree, Terms::kAnything, Place::kLater);
  const Term skipped = terms.concat(Terms::kAnyCharacter, terms.concat(Terms::kAnything, later));
  language.term =
      terms.either({translator.translate(tree, Terms::kAnything, Place::kStart), skipped});
  return language;
}

}  // namespace foveal
