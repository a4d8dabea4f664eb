#include "chat/output/parsers/json_syntax.h"

#include <algorithm>

#include "chat/output/parsers/marker_scanner.h"

namespace foveal {
namespace {

/// Reads a text for as long as it is the start of a JSON value.
class JsonScanner {
 public:
  explicit JsonScanner(std::string_view text) : text_(text) {
    while (read_value() && read_up_to_next_value()) {
    }
  }

  bool has_read_all() const { return at_ == text_.size(); }
  bool has_whole_value() const { return whole_; }

  std::string closed() const {
    std::string json(text_.substr(0, sound_));
    if (in_string_) json += '"';
    return json.append(closers_.rbegin(), closers_.rend());
  }

 private:
  bool take(std::string_view bytes) {
    if (has_read_all() || bytes.find(text_[at_]) == std::string_view::npos) return false;
    ++at_;
    return true;
  }

  bool take_run(std::string_view bytes) {
    const size_t start = at_;
    at_ = std::min(text_.find_first_not_of(bytes, at_), text_.size());
    return at_ > start;
  }

  bool take_after_space(char byte) {
    take_run(kWhiteSpace);
    return take({&byte, 1});
  }

  /// Reads opening brackets up to the first scalar or empty container, and that too.
  bool read_value() {
    while (take_after_space('[') || take("{")) {
      closers_ += text_[at_ - 1] == '[' ? ']' : '}';
      sound_ = at_;
      if (take_closer()) return true;
      if (!read_key()) return false;
    }
    if (take("\"")) {
      in_string_ = !read_string(sound_);
      return !in_string_;
    }
    for (const std::string_view word : {"true", "false", "null"}) {
      if (!take(word.substr(0, 1))) continue;
      for (size_t i = 1; i < word.size(); ++i) {
        if (!take(word.substr(i, 1))) return false;
      }
      sound_ = at_;
      return true;
    }
    return read_number();
  }

  bool read_up_to_next_value() {
    while (!closers_.empty() && take_closer()) {
    }
    take_run(kWhiteSpace);
    whole_ = closers_.empty();
    return !whole_ && take(",") && read_key();
  }

  bool take_closer() {
    if (!take_after_space(closers_.back())) return false;
    closers_.pop_back();
    sound_ = at_;
    return true;
  }

  /// Reads an object member's key and colon. Inside a list it reads nothing, and succeeds.
  bool read_key() {
    size_t unused = 0;
    return closers_.back() == ']' ||
           (take_after_space('"') && read_string(unused) && take_after_space(':'));
  }

  /// Reads what follows the opening quote. `end` is moved past each whole character.
  bool read_string(size_t& end) {
    for (end = at_; !has_read_all() && static_cast<unsigned char>(text_[at_]) >= ' ';) {
      const char byte = text_[at_++];
      if (byte == '\\' && !take("\"\\/bfnrt")) {
        if (!take("u")) return false;
        const size_t digits = at_;
        const bool starts_pair = take("dD") && take("89abAB");
        while (at_ < digits + 4) {
          if (!take("0123456789abcdefABCDEF")) return false;
        }
        if (starts_pair) continue;  // Half of a surrogate pair is no character.
      }
      end = at_;
      if (byte == '"') return true;
    }
    return false;
  }

  bool read_number() {
    const auto digits = [&] {
      if (!take_run("0123456789")) return false;
      sound_ = at_;
      return true;
    };
    take("-");
    if (take("0")) {
      sound_ = at_;
    } else if (!digits()) {
      return false;
    }
    if (take(".") && !digits()) return false;
    if (!take("eE")) return true;
    take("+-");
    return digits();
  }

  std::string_view text_;
  size_t at_ = 0;
  size_t sound_ = 0;        // The longest prefix that closing would make valid JSON.
  bool in_string_ = false;  // That prefix ends inside a string.
  std::string closers_;     // Of the open brackets, outermost first.
  bool whole_ = false;
};

}  // namespace

bool is_json(std::string_view text) {
  const JsonScanner scanner(text);
  return scanner.has_whole_value() && scanner.has_read_all();
}

ClosedJson close_json(std::string_view text) {
  const JsonScanner scanner(text);
  return {.json = scanner.closed(), .is_malformed = !scanner.has_read_all()};
}

}  // namespace foveal
