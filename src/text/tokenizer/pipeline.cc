#include "text/tokenizer/pipeline.h"

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/utf8.h"

namespace foveal::pipeline {
namespace {

/// The byte-level alphabet: a printable Latin-1 byte is itself, and the others count from U+0100.
struct Alphabet {
  std::array<char32_t, 256> code_of{};
  std::array<std::optional<char>, 0x144> byte_of{};

  constexpr Alphabet() {
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      code_of[byte] = printable ? byte : spare++;
      byte_of[code_of[byte]] = static_cast<char>(byte);
    }
  }
};

constexpr Alphabet kAlphabet;

Step rewrite(std::function<std::string(std::string_view)> change) {
  return [change = std::move(change)](Piece piece, const Sink& sink) {
    sink({change(piece.text), piece.opens_input});
  };
}

/// Whether two neighbouring stretches stay in one piece, given which of them are delimiters.
bool joins(Delimiter delimiter, bool left, bool right) {
  return (delimiter == Delimiter::kContiguous && left == right) ||
         (delimiter == Delimiter::kMergedWithPrevious && !left && right) ||
         (delimiter == Delimiter::kMergedWithNext && left && !right);
}

/// Gathers consecutive stretches of a piece, each a delimiter or not, into smaller pieces.
class Cutter {
 public:
  Cutter(Piece piece, Delimiter delimiter, const Sink& sink)
      : piece_(piece), delimiter_(delimiter), sink_(&sink) {}

  size_t end() const { return end_; }

  void extend_to(size_t end, bool is_delimiter) {
    if (!joins(delimiter_, ends_in_delimiter_, is_delimiter)) cut();
    end_ = end;
    ends_in_delimiter_ = is_delimiter;
  }

  void cut() {
    const bool removed = ends_in_delimiter_ && delimiter_ == Delimiter::kRemoved;
    if (!removed) (*sink_)(piece_.slice(begin_, end_));
    begin_ = end_;
  }

 private:
  Piece piece_;
  Delimiter delimiter_;
  const Sink* sink_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool ends_in_delimiter_ = false;
};

}  // namespace

void run(const Steps& steps, Piece piece, const Sink& sink) {
  std::vector<Sink> inputs(steps.size() + 1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = [&, i](Piece next) {
      if (next.text.empty()) return;
      i < steps.size() ? steps[i](next, inputs[i + 1]) : sink(next);
    };
  }
  inputs[0](piece);
}

Step normalize(unicode::Form form) {
  return rewrite([form](std::string_view text) { return unicode::normalize(text, form); });
}

Step lowercase() { return rewrite(unicode::lowercase); }

Step replace(Pattern pattern, std::string replacement) {
  return rewrite([pattern = std::move(pattern), replacement = std::move(replacement)](
                     std::string_view text) { return pattern.replace_all(text, replacement); });
}

Step strip(bool left, bool right) {
  return [left, right](Piece piece, const Sink& sink) {
    const size_t begin = left ? unicode::leading_space(piece.text) : 0;
    const size_t tail = right ? unicode::trailing_space(piece.text.substr(begin)) : 0;
    sink(piece.slice(begin, piece.text.size() - tail));
  };
}

Step prepend(std::string prefix, PrependRule rule) {
  return [prefix = std::move(prefix), rule](Piece piece, const Sink& sink) {
    if ((rule.only_at_input_start && !piece.opens_input) ||
        (rule.unless_present && piece.text.starts_with(prefix))) {
      sink(piece);
    } else {
      sink({std::string(prefix).append(piece.text), piece.opens_input});
    }
  };
}

Step split(Pattern pattern, Delimiter delimiter, bool invert) {
  return [pattern = std::move(pattern), delimiter, invert](Piece piece, const Sink& sink) {
    Cutter cutter(piece, delimiter, sink);
    pattern.for_each_match(piece.text, [&](size_t begin, size_t end) {
      if (begin > cutter.end()) cutter.extend_to(begin, invert);
      cutter.extend_to(end, !invert);
    });
    if (piece.text.size() > cutter.end()) cutter.extend_to(piece.text.size(), invert);
    cutter.cut();
  };
}

Step spell_bytes() {
  return rewrite([](std::string_view text) {
    std::string spelling;
    for (const char byte : text) {
      utf8::append(spelling, kAlphabet.code_of[static_cast<uint8_t>(byte)]);
    }
    return spelling;
  });
}

std::string read_spelled_bytes(std::string_view spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const auto [code, size] = utf8::first_character(rest);
    if (code >= kAlphabet.byte_of.size() || !kAlphabet.byte_of[code]) return std::string(spelling);
    bytes += *kAlphabet.byte_of[code];
    rest.remove_prefix(size);
  }
  return bytes;
}

}  // namespace foveal::pipeline
