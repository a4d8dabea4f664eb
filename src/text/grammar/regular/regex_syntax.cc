#include "text/grammar/regular/regex_syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>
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

class RegexParser {
 public:
  RegexParser(std::string_view pattern, Terms& terms, bool dot_matches_line_breaks)
      : pattern_(pattern),
        rest_(pattern),
        terms_(terms),
        dot_(terms.one_of(all_but(dot_matches_line_breaks ? CodeRanges() : line_breaks()))) {}

  RegexTree whole() {
    RegexTree tree = options();
    if (!rest_.empty()) fail("a ) that closes nothing");
    return tree;
  }

 private:
  using Kind = RegexTree::Kind;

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

  RegexTree options() {
    RegexTree tree{.kind = Kind::kOptions};
    do {
      RegexTree sequence;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') add_part(sequence, repeated());
      add_part(tree, std::move(sequence));
    } while (take("|"));
    if (tree.parts.size() == 1) return std::move(tree.parts[0]);
    return tree;
  }

  RegexTree repeated() {
    if (bounds()) fail("a repeat of nothing");
    RegexTree part = atom();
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
    if (take("^") || take("\\A")) return {.kind = Kind::kStart, .asserts = true};
    if (take("$") || take("\\Z") || take("\\z")) return {.kind = Kind::kEnd, .asserts = true};
    if (take("(")) return group();
    if (take(".")) return {.kind = Kind::kCharacter, .characters = dot_};
    return {.kind = Kind::kCharacter,
            .characters = terms_.one_of(take("[") ? character_class() : class_member())};
  }

  RegexTree group() {
    RegexTree tree;
    if (take("?=")) {
      tree = {.kind = Kind::kAhead, .asserts = true};
    } else if (take("?!")) {
      tree = {.kind = Kind::kNotAhead, .asserts = true};
    } else if (take("?<=") || take("?<!")) {
      fail("a lookbehind");
    } else if (take("?<") || take("?P<")) {
      take_until('>');
    } else if (!take("?:") && take("?")) {
      fail("flags or another kind of group");
    }
    add_part(tree, options());
    if (!take(")")) fail("a ( that is not closed");
    return tree;
  }

  CodeRanges character_class() {
    const bool negated = take("^");
    CodeRanges ranges;
    while (!take("]")) {
      if (rest_.starts_with("[:")) fail("a POSIX class");
      CodeRanges member = class_member();
      const auto is_single = [](const CodeRanges& set) {
        return set.size() == 1 && set[0].first == set[0].second;
      };
      if (is_single(member) && !rest_.starts_with("-]") && take("-")) {
        const CodeRanges last = class_member();
        if (!is_single(last) || last[0].first < member[0].first) fail("a range that is not one");
        member[0].second = last[0].first;
      }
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
    if (letter == 'w') return CodeRanges{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    if (letter == 's') return white_space_ranges();
    if (letter != 'p' || !take("{")) return std::nullopt;
    const std::string_view name = take_until('}');
    try {
      return property_ranges(name);
    } catch (const LoadError&) {
      fail("the unknown property " + quote(name));
    }
  }

  char32_t escaped_character(char letter) {
    constexpr std::string_view kLetters = "tnvfr";
    if (const size_t at = kLetters.find(letter); at != std::string_view::npos) return '\t' + at;
    if (letter == '0' && rest_.find_first_of("0123456789") != 0) return 0;
    if (letter != 'x' && letter != 'u') {
      fail(fmt::format("a backreference, a word boundary or an unknown escape (\\{})", letter));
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
  Term dot_;
};

}  // namespace

RegexTree parse_regex(std::string_view pattern, Terms& terms, bool dot_matches_line_breaks) {
  return RegexParser(pattern, terms, dot_matches_line_breaks).whole();
}

void refuse_regex(std::string_view pattern, std::string_view fault) {
  throw bad_value("", "the pattern {} has {}, so it cannot be enforced; rewrite it", quote(pattern),
                  fault);
}

}  // namespace foveal
