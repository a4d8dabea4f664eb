#pragma once

#include <cstdint>
#include <string>

#include "base/sha256.h"
#include "text/grammar/regular/dfa.h"

namespace foveal {

/// A place in a text that is read byte by byte, so perhaps inside a character.
struct TextCursor {
  enum class Phase : uint8_t {
    kBetween,  // Between two characters.
    kUtf8,
    kEscape,  // After a backslash.
    kHex,     // Among the digits of `\uXXXX`.
    // Before each of the first four bytes of a low surrogate, as in `\ude00`.
    kLowBackslash,
    kLowU,
    kLowD,
    kLowDigit,
  };

  int32_t state = 0;
  char32_t code = 0;  // The least that the unfinished character can be.
  Phase phase = Phase::kBetween;
  uint8_t left = 0;  // Bytes of the character, in kUtf8 and kHex.
  /// Every way to finish the character leads to one state, which `state` already is. Such cursors
  /// forget the character, so that few are distinct.
  bool settled = false;

  bool is_between() const { return phase == Phase::kBetween; }
  auto operator<=>(const TextCursor&) const = default;
};

/// An automaton over characters, read in the bytes that spell them: bare UTF-8, or the inside of a
/// JSON string, where an escape or a pair of escaped surrogates is one character.
class TextRule {
 public:
  enum class Spelling { kBare, kJson };

  /// `dfa` is trimmed and accepts something. `exits` holds each byte that can follow the text.
  TextRule(Dfa dfa, Spelling spelling, std::string exits);

  /// Moves past a byte. False if no accepted text goes on that way; the cursor is then invalid.
  bool advance(TextCursor& cursor, uint8_t byte) const;

  /// The fewest characters still needed, apart from an unfinished one.
  int32_t shortest(const TextCursor& cursor) const;

  bool may_end(const TextCursor& cursor) const {
    return cursor.is_between() && dfa_.states[cursor.state].accepts;
  }
  bool is_exit(uint8_t byte) const {
    return exits_.find(static_cast<char>(byte)) != std::string::npos;
  }

  /// Equal for equal rules, whichever grammars they are in.
  const Digest& digest() const { return digest_; }
  size_t memory_bytes() const { return memory_bytes_; }

 private:
  bool begin_character(TextCursor& cursor, uint8_t byte) const;
  bool read_escape(TextCursor& cursor, uint8_t byte) const;
  bool narrow(TextCursor& cursor) const;
  int32_t shortest_after(int32_t state, char32_t first, char32_t last) const;

  Dfa dfa_;
  Spelling spelling_;
  std::string exits_;
  Digest digest_{};
  size_t memory_bytes_ = sizeof(TextRule);
};

}  // namespace foveal
