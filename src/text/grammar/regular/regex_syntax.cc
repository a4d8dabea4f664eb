#include "text/grammar/regular/regex_syntax.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/grammar/budget.h"
#include "text/tokenizer/pattern.h"

namespace foveal {
namespace {

CodeRanges line_breaks() { return {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}; }

CodeRanges white_space_ranges() {
  return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
          {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
}

/// The characters that have a Unicode property, as PCRE2 knows them. Throws LoadError.
CodeRanges property_ranges(std::string_view name) {
  const Pattern runs = Pattern::regex(fmt::format("\\p{{{}}}+", name));
  std::string all;
  for (char32_t code = 0; code <= kLastCodePoint; ++code) {
    if (code < 0xD800 || code > 0xDFFF) utf8::append(all, code);
  }
  CodeRanges ranges;
  runs.for_each_match(all, [&](size_t begin, size_t end) {
    const std::string_view run = std::string_view(all).substr(begin, end - begin);
    ranges.emplace_back(utf8::first_character(run).code, utf8::last_character(run).code);
  });
  if (const GrammarBudget* budget = GrammarBudget::current()) {
    const GrammarBudget::Scope settled(nullptr);  // Puts this thread's time on the budget.
    budget->check();
  }
  return ranges;
}

/// Each pair of characters that differ only in case, both ways round, in order.
const std::vector<std::pair<char32_t, char32_t>>& case_pairs() {
  static const auto kPairs = [] {
    constexpr int32_t kAfterCasedPlanes = 0x20000;
    std::map<int32_t, std::vector<char32_t>> others;  // By their common lower case.
    for (int32_t code = 0; code < kAfterCasedPlanes; ++code) {
      const int32_t lower = utf8proc_tolower(utf8proc_toupper(code));
      const bool is_turkish_i = code == 0x130 || code == 0x131;  // Unicode folds neither to i.
      if (lower != code && !is_turkish_i) others[lower].push_back(code);
    }
    std::vector<std::pair<char32_t, char32_t>> pairs;
    for (auto& [lower, alike] : others) {
      alike.push_back(lower);
      for (const char32_t one : alike) {
        for (const char32_t other : alike) {
          if (one != other) pairs.emplace_back(one, other);
        }
      }
    }
    std::ranges::sort(pairs);
    return pairs;
  }();
  return kPairs;
}

CodeRanges in_any_case(const CodeRanges& ranges) {
  CodeRanges all = ranges;
  const auto& pairs = case_pairs();
  for (const auto& [first, last] : ranges) {
    auto pair = std::ranges::lower_bound(pairs, std::pair(first, char32_t{0}));
    for (; pair != pairs.end() && pair->first <= last; ++pair) {
      if (pair->second < first || pair->second > last) all.emplace_back(pair->second, pair->second);
    }
  }
  return all;
}

class RegexParser {
 public:
  RegexParser(std::string_view pattern, Terms& terms, bool dot_matches_line_breaks)
      : pattern_(pattern),
        rest_(pattern),
        terms_(terms),
        flags_{.dot_matches_line_breaks = dot_matches_line_breaks} {}

  RegexTree whole() {
    RegexTree tree = options();
    if (!rest_.empty()) fail("a ) that closes nothing");
    return tree;
  }

 private:
  using Kind = RegexTree::Kind;

  struct Flags {
    bool ignores_case = false;
    bool dot_matches_line_breaks = false;
    bool anchors_match_lines = false;
    bool skips_spaces = false;
  };

  [[noreturn]] void fail(std::string_view fault) const { refuse_regex(pattern_, fault); }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take_character() {
    if (rest_.empty()) fail("an unfinished class or escape");
    const auto [code, size] = utf8::first_character(rest_);
    rest_.remove_prefix(size);
    return code;
  }

  std::string_view take_until(char closer) {
    const size_t end = rest_.find(closer);
    if (end == std::string_view::npos) fail(fmt::format("no {} where one is due", closer));
    const std::string_view taken = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return taken;
  }

  static void add_part(RegexTree& tree, RegexTree part) {
    GrammarBudget::checkpoint(sizeof(RegexTree));
    tree.asserts |= part.asserts;
    tree.parts.push_back(std::move(part));
  }

  /// Under the flag x, white space and comments from # to the end of the line mean nothing.
  void skip_spaces() {
    while (flags_.skips_spaces && rest_.find_first_of(" \t\r\n#") == 0) {
      rest_.remove_prefix(rest_[0] == '#' ? std::min(rest_.find('\n'), rest_.size()) : 1);
    }
  }

  /// Takes flags such as `i` or `s-i`, after `opener` and before `closer`, if they come next.
  bool take_flags(std::string_view opener, char closer) {
    if (!rest_.starts_with(opener)) return false;
    const size_t end = rest_.find_first_not_of("imsxu-", opener.size());
    if (end == std::string_view::npos || rest_[end] != closer) return false;
    take(opener);
    bool is_on = true;
    for (const char letter : take_until(closer)) {
      if (letter == '-') is_on = false;
      if (letter == 'i') flags_.ignores_case = is_on;
      if (letter == 's') flags_.dot_matches_line_breaks = is_on;
      if (letter == 'm') flags_.anchors_match_lines = is_on;
      if (letter == 'x') flags_.skips_spaces = is_on;
    }
    return true;
  }

  /// They hold to the end of the group around them.
  bool take_lone_flags() { return !rest_.starts_with("(?)") && take_flags("(?", ')'); }

  RegexTree options() {
    RegexTree tree{.kind = Kind::kOptions};
    do {
      RegexTree sequence;
      for (skip_spaces(); !rest_.empty() && rest_[0] != '|' && rest_[0] != ')'; skip_spaces()) {
        if (!take_lone_flags()) add_part(sequence, repeated());
      }
      add_part(tree, std::move(sequence));
    } while (take("|"));
    if (tree.parts.size() == 1) return std::move(tree.parts[0]);
    return tree;
  }

  RegexTree repeated() {
    if (bounds()) fail("a repeat of nothing");
    RegexTree part = atom();
    skip_spaces();
    const auto counts = bounds();
    if (!counts) return part;
    take("?");  // A lazy repeat matches the same texts.
    RegexTree tree{.kind = Kind::kRepeat, .least = counts->first, .most = counts->second};
    add_part(tree, std::move(part));
    return tree;
  }

  std::optional<int32_t> count() {
    int32_t value = 0;
    if (rest_.starts_with('-')) return std::nullopt;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error == std::errc::invalid_argument) return std::nullopt;
    rest_.remove_prefix(end - rest_.data());
    return error == std::errc() ? value : kUnbounded;
  }

  /// Takes a quantifier. A brace that opens none stands for itself.
  std::optional<std::pair<int32_t, int32_t>> bounds() {
    if (take("*")) return std::pair(0, kUnbounded);
    if (take("+")) return std::pair(1, kUnbounded);
    if (take("?")) return std::pair(0, 1);
    const std::string_view start = rest_;
    if (!take("{")) return std::nullopt;
    const std::optional<int32_t> least = count();
    const std::optional<int32_t> most = take(",") ? count() : least;
    if ((!least && !most) || !take("}")) {
      rest_ = start;
      return std::nullopt;
    }
    if (least.value_or(0) > most.value_or(kUnbounded)) fail("a repeat whose bounds are reversed");
    return std::pair(least.value_or(0), most.value_or(kUnbounded));
  }

  RegexTree atom() {
    if (flags_.anchors_match_lines) {
      if (take("^")) return {.kind = Kind::kLineStart, .asserts = true};
      if (take("$")) return {.kind = Kind::kLineEnd, .asserts = true};
    }
    if (take("\\b")) return {.kind = Kind::kWordEdge, .asserts = true};
    if (take("\\B")) return {.kind = Kind::kNoWordEdge, .asserts = true};
    if (take("^") || take("\\A")) return {.kind = Kind::kStart, .asserts = true};
    if (take("$") || take("\\Z") || take("\\z")) return {.kind = Kind::kEnd, .asserts = true};
    if (take("(")) return group();
    return {.kind = Kind::kCharacter, .characters = terms_.one_of(characters())};
  }

  CodeRanges characters() {
    if (take(".")) return all_but(flags_.dot_matches_line_breaks ? CodeRanges() : line_breaks());
    if (take("[")) return character_class();
    CodeRanges member = class_member();
    return is_single(member) ? cased(std::move(member)) : std::move(member);
  }

  static bool is_single(const CodeRanges& set) {
    return set.size() == 1 && set[0].first == set[0].second;
  }

  /// Call it before a set is negated, so that `[^a]` keeps out `A` too.
  CodeRanges cased(CodeRanges ranges) const {
    return flags_.ignores_case ? in_any_case(ranges) : std::move(ranges);
  }

  RegexTree group() {
    const Flags outer = flags_;
    RegexTree tree;
    if (take("?=")) {
      tree = {.kind = Kind::kAhead, .asserts = true};
    } else if (take("?!")) {
      tree = {.kind = Kind::kNotAhead, .asserts = true};
    } else if (take("?<=") || take("?<!")) {
      fail("a lookbehind");
    } else if (take("?<") || take("?P<")) {
      take_until('>');
    } else if (!take_flags("?", ':') && take("?")) {
      fail("an unknown flag or kind of group");
    }
    add_part(tree, options());
    if (!take(")")) fail("a ( that is not closed");
    flags_ = outer;
    return tree;
  }

  CodeRanges character_class() {
    const bool negated = take("^");
    CodeRanges ranges;
    while (!take("]")) {
      if (rest_.starts_with("[:")) fail("a POSIX class");
      CodeRanges member = class_member();
      const bool is_literal = is_single(member);
      if (is_literal && !rest_.starts_with("-]") && take("-")) {
        const CodeRanges last = class_member();
        if (!is_single(last) || last[0].first < member[0].first) fail("a range that is not one");
        member[0].second = last[0].first;
      }
      if (is_literal) member = cased(std::move(member));
      GrammarBudget::checkpoint(member.size() * sizeof(member[0]));
      ranges.insert(ranges.end(), member.begin(), member.end());
    }
    return negated ? all_but(std::move(ranges)) : ranges;
  }

  CodeRanges class_member() {
    char32_t code = take_character();
    if (code != '\\') return {{code, code}};
    code = take_character();
    if (code >= 0x80 || !std::isalnum(static_cast<int>(code))) return {{code, code}};
    const char letter = static_cast<char>(code);
    if (std::optional<CodeRanges> named = named_class(static_cast<char>(std::tolower(letter)))) {
      return std::isupper(letter) ? all_but(std::move(*named)) : *named;
    }
    code = escaped_character(letter);
    return {{code, code}};
  }

  std::optional<CodeRanges> named_class(char letter) {
    if (letter == 'd') return CodeRanges{{'0', '9'}};
    if (letter == 'w') return word_characters();
    if (letter == 's') return white_space_ranges();
    if (letter != 'p' || !take("{")) return std::nullopt;
    const std::string_view name = take_until('}');
    try {
      return cased(property_ranges(name));
    } catch (const LoadError&) {
      fail("the unknown property " + quote(name));
    }
  }

  char32_t escaped_character(char letter) {
    constexpr std::string_view kLetters = "btnvfr";
    if (const size_t at = kLetters.find(letter); at != std::string_view::npos) return '\b' + at;
    if (letter == '0' && rest_.find_first_of("0123456789") != 0) return 0;
    if (letter != 'x' && letter != 'u') {
      fail(fmt::format("a backreference or an unknown escape (\\{})", letter));
    }
    if (take("{")) return hexadecimal(take_until('}'));
    const char32_t code = take_hexadecimal(letter == 'x' ? 2 : 4);
    const std::string_view after = rest_;
    if (code >= 0xD800 && code < 0xDC00 && !rest_.starts_with("\\u{") && take("\\u")) {
      const char32_t low = take_hexadecimal(4);
      if (low >= 0xDC00 && low < 0xE000) return 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
      rest_ = after;
    }
    return code;
  }

  char32_t take_hexadecimal(size_t digits) {
    if (rest_.size() < digits) fail("an unfinished class or escape");
    const char32_t code = hexadecimal(rest_.substr(0, digits));
    rest_.remove_prefix(digits);
    return code;
  }

  char32_t hexadecimal(std::string_view digits) const {
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), code, 16);
    if (error != std::errc() || end != digits.end() || code > kLastCodePoint)
      fail("a malformed escape");
    return code;
  }

  std::string_view pattern_;
  std::string_view rest_;
  Terms& terms_;
  Flags flags_;
};

}  // namespace

CodeRanges word_characters() { return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}; }

RegexTree parse_regex(std::string_view pattern, Terms& terms, bool dot_matches_line_breaks) {
  return RegexParser(pattern, terms, dot_matches_line_breaks).whole();
}

void refuse_regex(std::string_view pattern, std::string_view fault) {
  throw bad_value("", "the pattern {} has {}, so it cannot be enforced; rewrite it", quote(pattern),
                  fault);
}

}  // namespace foveal
