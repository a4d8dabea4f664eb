#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace foveal {

/// Finds where the value of a parameter ends in Qwen's XML calls. The format has no escapes, so a
/// tag in a value is markup only if what surrounds it fits the format.
class XmlValueReader {
 public:
  virtual ~XmlValueReader() = default;

  /// Returns nothing until the value ends, and then all that was read past its end; push no more
  /// after that. Appends to `value` the bytes that are known to be part of it.
  virtual std::optional<std::string> push(char byte, std::string& value) = 0;

  /// As `push`, at the end of the output. It returns nothing only with `cut`: the value is then
  /// unfinished, and what may be the start of its closing markup is left out.
  virtual std::optional<std::string> finish(bool cut, std::string& value) = 0;
};

/// Reads a value under a grammar, from after the line break that opens it. The value ends at the
/// first `\n</parameter>\n` that `<parameter=` or `</function>\n</tool_call>` follows.
std::unique_ptr<XmlValueReader> make_held_value_reader();

/// What a value's reader must know of a call that no grammar constrains.
struct FreeXmlCall {
  enum class Key { kGiven, kDeclared, kUndeclared };

  std::function<Key(const std::string&)> look_up;  // A parameter's name.
  bool is_wrapped = true;                          // In `<tool_call>`.
  bool may_read_ahead = true;                      // If false, doubtful markup ends the value.
};

/// Reads a value without a grammar, from after the opening tag's `>`. The same markup ends it,
/// unless that belongs to a call quoted in the value. So does markup that lacks a line break or a
/// tag, unless better markup follows; until that is known, the text is withheld.
std::unique_ptr<XmlValueReader> make_free_value_reader(FreeXmlCall call);

}  // namespace foveal
