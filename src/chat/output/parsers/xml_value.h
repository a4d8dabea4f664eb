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

  /// Appends to `value` the bytes that are now known to be part of it. Once the value has ended, it
  /// returns all that it has read past that end, and takes no more.
  virtual std::optional<std::string> push(char byte, std::string& value) = 0;

  /// The same at the end of the output. Only with `cut` may it return nothing: the value is
  /// unfinished, and what may be the start of its closing markup is left out.
  virtual std::optional<std::string> finish(bool cut, std::string& value) = 0;
};

/// For a call that a grammar holds, from after the line break that opens the value. The value ends
/// at the first `\n</parameter>\n` that `<parameter=` or `</function>\n</tool_call>` follows.
std::unique_ptr<XmlValueReader> make_held_value_reader();

/// What a reader must know of a call that no grammar holds.
struct FreeXmlCall {
  enum class Key { kGiven, kDeclared, kUndeclared };

  std::function<Key(const std::string&)> look_up;  // A parameter's name.
  bool is_wrapped = true;                          // In `<tool_call>`.
  bool may_read_ahead = true;                      // If false, markup that may end the value does.
};

/// From after the `>` of the opening tag. The same markup ends the value, unless it belongs to a
/// call that the value quotes. So does markup with a line break or a tag missing, unless better
/// markup follows: until that is known, the text is withheld.
std::unique_ptr<XmlValueReader> make_free_value_reader(FreeXmlCall call);

}  // namespace foveal
