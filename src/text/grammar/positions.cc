#include "text/grammar/positions.h"

#include <algorithm>
#include <string>
#include <vector>

namespace foveal {
namespace {

constexpr double kLongestUnrolling = 128;  // xgrammar counts further repeats as it matches.
constexpr double kFixedByte = 0.1;

/// Takes the text up to an unescaped `closer` off `rest`, and the closer too.
std::string_view take_until(std::string_view& rest, char closer) {
  size_t end = 0;
  while (end < rest.size() && rest[end] != closer) end += rest[end] == '\\' ? 2 : 1;
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(std::min(end + 1, rest.size()));
  return taken;
}

/// How often bounds such as "2, 5" unroll what they repeat.
double unrolled_copies(std::string_view bounds) {
  double most = 1;
  double number = 0;
  for (const char c : bounds) {
    number = c >= '0' && c <= '9' ? number * 10 + (c - '0') : 0;
    most = std::max(most, number);
  }
  return std::min(most, kLongestUnrolling);
}

/// Unlike a rule, a group is copied with all the repeats inside it.
double pattern_positions(std::string_view rest) {
  std::vector<double> groups = {0};
  double last = 0;
  while (!rest.empty()) {
    const char c = rest.front();
    rest.remove_prefix(1);
    if (c == '(') {
      groups.push_back(0);
      continue;
    }
    if (c == '{') {
      const double copies = unrolled_copies(take_until(rest, '}'));
      groups.back() -= last;
      last = std::min(last * copies, 1e12);
    } else if (c == ')' && groups.size() > 1) {
      last = groups.back();
      groups.pop_back();
    } else {
      if (c == '[') take_until(rest, ']');
      if (c == '\\' && !rest.empty()) rest.remove_prefix(1);
      last = c == '[' || c == '.' || c == '\\' ? 1 : kFixedByte;
    }
    groups.back() += last;
  }
  return groups.front();
}

std::string unescaped(std::string_view literal) {
  std::string text;
  for (size_t i = 0; i < literal.size(); ++i) {
    if (literal[i] == '\\' && i + 1 < literal.size()) ++i;
    text += literal[i];
  }
  return text;
}

}  // namespace

double count_positions(std::string_view ebnf) {
  double positions = 0;
  for (std::string_view rest = ebnf; !rest.empty();) {
    const bool is_pattern = ebnf.substr(0, ebnf.size() - rest.size()).ends_with("Regex(");
    const char c = rest.front();
    rest.remove_prefix(1);
    if (c == '"') {
      const std::string text = unescaped(take_until(rest, '"'));
      positions += is_pattern ? pattern_positions(text) : kFixedByte * text.size();
    } else if (c == '[') {
      take_until(rest, ']');
      positions += 1;
    } else if (c == '{') {
      positions += unrolled_copies(take_until(rest, '}'));
    }
  }
  return positions;
}

}  // namespace foveal
