#include "chat/output/parsers/xml_value.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "chat/output/parsers/marker_scanner.h"
#include "chat/output/parsers/markers.h"

namespace foveal {
namespace {

using Rest = std::optional<std::string>;

// The markup as the chat template writes it.
constexpr std::string_view kExactOpener = "<tool_call>\n<function=";
constexpr std::string_view kExactSeparator = "\n</parameter>\n<parameter=";
constexpr std::string_view kExactEnd = "\n</parameter>\n</function>\n</tool_call>";
constexpr std::string_view kExactFunctionEnd = "\n</parameter>\n</function>";

class HeldValueReader : public XmlValueReader {
 public:
  Rest push(char byte, std::string& value) override {
    static constexpr std::string_view kEnds[] = {kExactSeparator, kExactEnd};
    const std::string_view found = scanner_.push(byte, kEnds, value);
    return found.empty() ? Rest() : Rest(found);
  }

  /// Also accepts markup without the final `</tool_call>`, which a stop string may have removed.
  Rest finish(bool cut, std::string& value) override {
    if (scanner_.withheld().starts_with(kExactFunctionEnd)) return std::string(kExactFunctionEnd);
    if (cut) return std::nullopt;
    value += scanner_.release();
    return "";
  }

 private:
  MarkerScanner scanner_;
};

/// Reads a value that no grammar constrains. It collects each *run* (tags in the format's order,
/// with only white space between them) and decides whether the run ends the value or is part of it.
class FreeValueReader : public XmlValueReader {
 public:
  explicit FreeValueReader(FreeXmlCall call) : call_(std::move(call)) {}

  Rest push(char byte, std::string& value) override {
    value_ = &value;
    if (std::exchange(at_start_, false)) is_block_ = starts_with_break_ = byte == '\n';
    if (has(kParameter)) {
      if (byte == '>') return end_key();
      if (byte != '<' && byte != '\n' && key_.size() < kLongestKey) {
        key_ += byte;
        run_ += byte;
        return std::nullopt;
      }
      reject_run();
    }
    std::string plain;
    const std::string_view found = scanner_.push(byte, kTags, plain);
    for (const char each : plain) read_plain(each);
    return found.empty() ? std::nullopt : read_tag(found);
  }

  Rest finish(bool cut, std::string& value) override {
    value_ = &value;
    const std::string partial_tag = scanner_.release();
    const bool closes = has(kParameterEnd | kFunctionEnd | kCallEnd) &&
                        (!cut || (has(kParameterEnd) && has(kFunctionEnd) && quoted_calls_ == 0));
    const bool doubt_was_end =
        doubt_ == Doubt::kParameter ||
        (!cut && (doubt_ == Doubt::kExact || (doubt_ == Doubt::kSloppy && !closes)));
    if (doubt_was_end) return doubted_ + run_ + partial_tag;
    drop_doubt();
    if (closes) return cut ? run_ : run_ + partial_tag;
    const std::string tail = run_ + partial_tag;
    const bool may_close = cut ? has(kParameterEnd) || kExactEnd.starts_with(tail) : tail == "\n";
    if (!may_close) add_to_value(tail);
    return cut ? Rest() : Rest("");
  }

 private:
  /// One bit for each of kTags, which are in the order that the format has them.
  enum Tag : uint8_t {
    kParameterEnd = 1,
    kFunctionEnd = 2,
    kCallEnd = 4,
    kCall = 8,
    kFunction = 16,
    kParameter = 32,  // This one follows only kParameterEnd.
  };
  static constexpr std::string_view kTags[] = {marker::kParameterEnd, marker::kFunctionEnd,
                                               marker::kCallEnd,      marker::kCall,
                                               marker::kFunction,     marker::kParameter};
  static constexpr size_t kLongestKey = 1024;

  /// Markup that may have ended the value. It is withheld, with all after it, until that is known.
  enum class Doubt {
    kNone,
    kSloppy,     // Closing tags that text follows. Any later end outranks them.
    kExact,      // Exact markup in a quoted call. It counts if the value has no other end.
    kParameter,  // A sloppy start of a parameter. It is quoted if that parameter does come next.
  };

  bool has(int tags) const { return (tags_ & tags) != 0; }

  void read_plain(char byte) {
    if (tags_ != 0 && is_white_space(byte)) {
      run_ += byte;
      return;
    }
    reject_run();
    if (byte != '\n') return add_to_value({&byte, 1});
    run_ = "\n";
  }

  Rest read_tag(std::string_view text) {
    const int tag = 1 << (std::ranges::find(kTags, text) - std::begin(kTags));
    if (tag == kParameter ? tags_ > kParameterEnd : tags_ >= tag) {
      const bool starts_line = run_.ends_with('\n');
      if (starts_line) run_.pop_back();
      reject_run();
      if (starts_line) run_ = "\n";
    }
    run_ += text;
    tags_ |= tag;

    if (quoted_calls_ > 0 && run_ == kExactEnd) {
      --quoted_calls_;
      return doubt(Doubt::kExact);
    }
    const bool has_closer = has(kParameterEnd | kFunctionEnd);
    const bool closes_call = tag == kCallEnd && has_closer && (!is_block_ || run_ == kExactEnd);
    const bool closes_bare_call =
        !call_.is_wrapped && has(kFunctionEnd) && (has(kParameterEnd) || tag == kFunction);
    const bool opens_next_call = tag == kFunction && has(kCall) && has_closer;
    if (quoted_calls_ == 0 && (closes_call || closes_bare_call || opens_next_call)) return end();
    if (tag == kFunction && run_.ends_with(kExactOpener) && call_.may_read_ahead) ++quoted_calls_;
    return std::nullopt;
  }

  Rest end_key() {
    using Key = FreeXmlCall::Key;
    run_ += '>';
    const bool is_exact = run_.starts_with(kExactSeparator);
    const bool is_set_apart = has(kParameterEnd) || run_.starts_with('\n');
    const Key key = is_set_apart ? call_.look_up(key_) : Key::kGiven;
    if (key != Key::kGiven && quoted_calls_ > 0) {
      if (is_exact) return doubt(Doubt::kExact);
    } else if (key != Key::kGiven) {
      if (is_exact || (has(kParameterEnd) && !is_block_)) return end();
      if (key == Key::kDeclared) return doubt(Doubt::kParameter);
    }
    reject_run();
    return std::nullopt;
  }

  /// Ends the value at the run, or at an earlier doubted parameter that the run does not repeat.
  Rest end() {
    if (doubt_ == Doubt::kParameter && key_ != doubted_key_) return doubted_ + run_;
    drop_doubt();
    return run_;
  }

  Rest doubt(Doubt kind) {
    if (!call_.may_read_ahead) return run_;
    begin_doubt(kind);
    clear_run();
    return std::nullopt;
  }

  void begin_doubt(Doubt kind) {
    const bool is_weaker =
        doubt_ == Doubt::kSloppy || (doubt_ == Doubt::kParameter && key_ == doubted_key_);
    if (kind == Doubt::kExact && is_weaker) drop_doubt();
    if (doubt_ != Doubt::kNone) return;
    doubt_ = kind;
    doubted_key_ = key_;
  }

  void drop_doubt() {
    doubt_ = Doubt::kNone;
    add_to_value(std::exchange(doubted_, {}));
  }

  /// Treats the run as part of the value, since what follows it does not fit the format.
  void reject_run() {
    const int closers = has(kParameterEnd) + has(kFunctionEnd) + has(kCallEnd);
    if (closers > 1 && call_.may_read_ahead) begin_doubt(Doubt::kSloppy);
    clear_run();
  }

  void clear_run() {
    add_to_value(std::exchange(run_, {}));
    tags_ = 0;
    key_.clear();
  }

  void add_to_value(std::string_view text) {
    if (doubt_ != Doubt::kNone) {
      doubted_ += text;
    } else if (!text.empty()) {
      *value_ += text.substr(std::exchange(starts_with_break_, false) ? 1 : 0);
    }
  }

  FreeXmlCall call_;
  std::string* value_ = nullptr;  // The argument of the current `push` or `finish`.
  bool at_start_ = true;
  bool is_block_ = false;  // The value starts on a line of its own, as the template writes it.
  bool starts_with_break_ = false;  // That line break is yet to be dropped.
  int quoted_calls_ = 0;            // Opened inside the value, and not yet closed.

  MarkerScanner scanner_;
  std::string run_;  // With the line break before it.
  int tags_ = 0;     // Those in the run.
  std::string key_;  // Of its kParameter.

  Doubt doubt_ = Doubt::kNone;
  std::string doubted_;  // The text from the doubted markup up to the run.
  std::string doubted_key_;
};

}  // namespace

std::unique_ptr<XmlValueReader> make_held_value_reader() {
  return std::make_unique<HeldValueReader>();
}

std::unique_ptr<XmlValueReader> make_free_value_reader(FreeXmlCall call) {
  return std::make_unique<FreeValueReader>(std::move(call));
}

}  // namespace foveal
