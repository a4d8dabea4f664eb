#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace foveal {

/// A literal or a regular expression to look for in valid UTF-8. Threads may share one.
class Pattern {
 public:
  static Pattern literal(std::string_view text);

  /// `source` is in Oniguruma's syntax, as `tokenizer.json` is. Throws LoadError if it is malformed
  /// or would mean something else here.
  static Pattern regex(std::string_view source);

  /// Visits the byte range of each match, from left to right.
  void for_each_match(std::string_view text,
                      const std::function<void(size_t begin, size_t end)>& visit) const;

  bool occurs_in(std::string_view text) const;
  std::string replace_all(std::string_view text, std::string_view replacement) const;

 private:
  std::string literal_;
  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace foveal
