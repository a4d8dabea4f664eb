#include "text/grammar/network/text_rule.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/utf8.h"
#include "text/grammar/regular/terms.h"

namespace foveal {
namespace {

using Phase = TextCursor::Phase;

constexpr char32_t kFirstHighSurrogate = 0xD800;
constexpr char32_t kLastHighSurrogate = 0xDBFF;
constexpr char32_t kLowSurrogates = 0x400;

int hex_digit_value(uint8_t byte) {
  if (byte >= '0' && byte <= '9') return byte - '0';
  const int lower = byte | 0x20;
  return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

char32_t first_character_of(char32_t high_surrogate) {
  return 0x10000 + (high_surrogate - kFirstHighSurrogate) * kLowSurrogates;
}

/// The bits of the unfinished character that are not yet known.
char32_t open_bits(const TextCursor& cursor) {
  switch (cursor.phase) {
    case Phase::kUtf8:
      return (1u << (6 * cursor.left)) - 1;
    case Phase::kHex:
      return (1u << (4 * cursor.left)) - 1;
    case Phase::kEscape:
      return 0xFFFF;
    default:
      return kLowSurrogates - 1;
  }
}

}  // namespace

TextRule::TextRule(Dfa dfa, Spelling spelling, std::string exits)
    : dfa_(std::move(dfa)), spelling_(spelling), exits_(std::move(exits)) {
  Sha256 hash;
  hash.add(spelling_).add(exits_.size()).add_bytes(exits_);
  for (const Dfa::State& state : dfa_.states) {
    hash.add(state.accepts).add(state.edges.size());
    for (const Dfa::Edge& edge : state.edges) hash.add(edge);
    memory_bytes_ += sizeof(state) + state.edges.size() * sizeof(Dfa::Edge);
  }
  digest_ = hash.finish();
}

bool TextRule::advance(TextCursor& cursor, uint8_t byte) const {
  const int digit = hex_digit_value(byte);
  switch (cursor.phase) {
    case Phase::kBetween:
      return begin_character(cursor, byte);
    case Phase::kUtf8: {
      if (!utf8::is_continuation(static_cast<char>(byte))) return false;
      const char32_t known = cursor.code & ~open_bits(cursor);
      --cursor.left;
      const char32_t code = known | (byte & 0x3Fu) << (6 * cursor.left);
      if (code < cursor.code) return false;  // An overlong form.
      cursor.code = code;
      break;
    }
    case Phase::kEscape:
      return read_escape(cursor, byte);
    case Phase::kHex:
      if (digit < 0) return false;
      --cursor.left;
      cursor.code |= digit << (4 * cursor.left);
      if (cursor.left == 0 && cursor.code >= kFirstHighSurrogate &&
          cursor.code <= kLastHighSurrogate) {
        cursor.code = first_character_of(cursor.code);
        cursor.phase = Phase::kLowBackslash;
      }
      break;
    case Phase::kLowBackslash:
      cursor.phase = Phase::kLowU;
      return byte == '\\';
    case Phase::kLowU:
      cursor.phase = Phase::kLowD;
      return byte == 'u';
    case Phase::kLowD:
      cursor.phase = Phase::kLowDigit;
      return digit == 0xD;
    case Phase::kLowDigit:
      if (digit < 0xC) return false;
      cursor.code |= (digit - 0xC) << 8;
      cursor.phase = Phase::kHex;
      cursor.left = 2;
      break;
  }
  return narrow(cursor);
}

bool TextRule::begin_character(TextCursor& cursor, uint8_t byte) const {
  if (spelling_ == Spelling::kJson) {
    if (byte < ' ' || byte == '"') return false;
    if (byte == '\\') {
      cursor.phase = Phase::kEscape;
      return !dfa_.states[cursor.state].edges.empty();
    }
  }
  if (byte >= 0x80 && (byte < 0xC2 || byte > 0xF4)) return false;
  cursor.phase = Phase::kUtf8;
  cursor.code = byte;
  if (byte >= 0x80) {
    constexpr char32_t kLeastCode[] = {0, 0x80, 0x800, 0x10000};
    cursor.left = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
    const char32_t lead = (byte & (0x3Fu >> cursor.left)) << (6 * cursor.left);
    cursor.code = std::max(lead, kLeastCode[cursor.left]);
  }
  return narrow(cursor);
}

bool TextRule::read_escape(TextCursor& cursor, uint8_t byte) const {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  cursor.phase = Phase::kHex;
  if (byte == 'u') {
    cursor.left = 4;
    return true;
  }
  const size_t at = kLetters.find(static_cast<char>(byte));
  if (at == std::string_view::npos) return false;
  cursor.code = static_cast<uint8_t>(kMeanings[at]);
  return narrow(cursor);
}

/// Settles the cursor if it can, and ends a whole character. False if no edge is left to it.
bool TextRule::narrow(TextCursor& cursor) const {
  const char32_t open = open_bits(cursor);
  if (!cursor.settled) {
    const auto edges = dfa_.states[cursor.state].edges_from(cursor.code);
    const bool in_one_edge =
        !edges.empty() && edges[0].first <= cursor.code && edges[0].last >= (cursor.code | open);
    if (!in_one_edge || (cursor.code & open) != 0) return shortest(cursor) != kUnbounded;
    cursor.state = edges[0].target;
    cursor.settled = true;
  }
  cursor.code = 0;
  if (open == 0) cursor = {.state = cursor.state};
  return true;
}

int32_t TextRule::shortest(const TextCursor& cursor) const {
  if (cursor.is_between() || cursor.settled) return dfa_.states[cursor.state].shortest;
  const char32_t last = cursor.code | open_bits(cursor);
  const int32_t plain = shortest_after(cursor.state, cursor.code, last);
  // In an escape, a high surrogate stands for the characters that it can begin.
  const char32_t first_high = std::max(cursor.code, kFirstHighSurrogate);
  const char32_t last_high = std::min(last, kLastHighSurrogate);
  if (cursor.phase == Phase::kUtf8 || first_high > last_high) return plain;
  return std::min(plain, shortest_after(cursor.state, first_character_of(first_high),
                                        first_character_of(last_high + 1) - 1));
}

/// Over the characters from `first` to `last`; kUnbounded if the state takes none of them.
int32_t TextRule::shortest_after(int32_t state, char32_t first, char32_t last) const {
  int32_t least = kUnbounded;
  for (const Dfa::Edge& edge : dfa_.states[state].edges_from(first)) {
    if (edge.first > last) break;
    least = std::min(least, dfa_.states[edge.target].shortest);
  }
  return least;
}

}  // namespace foveal
