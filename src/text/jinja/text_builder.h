#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/provenance.h"
#include "text/jinja/value.h"

namespace foveal::jinja {

/// Text that a template is putting together, within the limits on size and work. It tells the
/// Arena's Provenance where each piece came from, so builtins make their strings with it.
class TextBuilder {
 public:
  /// Adds text that holds nothing of the variables, such as a bracket.
  void write(std::string_view text);

  /// Adds a Value's string, or a slice of one.
  void append(std::string_view text) { append(text, text); }

  /// Adds `text`, which is another spelling of `source`: a Value's string, or a slice of one.
  void append(std::string_view text, std::string_view source);

  Value finish(Value::Type type = Value::Type::kString) const;

  /// The text as the output of the whole rendering.
  std::string finish_output() &&;

 private:
  void record_at(uintptr_t address) const;

  std::string text_;
  std::vector<Provenance::Copy> pieces_;  // Their addresses are offsets into `text_`.
};

/// A string Value of `text`, which is another spelling of `source`.
Value respelled(std::string_view text, std::string_view source,
                Value::Type type = Value::Type::kString);

/// Records that `copy`, in the Arena, was made from `source`.
void record_copy(std::string_view copy, std::string_view source);

/// See Provenance::add_markup.
void record_markup(std::string_view markup);

}  // namespace foveal::jinja
