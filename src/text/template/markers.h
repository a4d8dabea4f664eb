#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/template/chat_template.h"

namespace foveal {

/// Swaps media markers for random stand-ins while a template runs, so that the markers a template
/// writes can be told from those a user typed. A stand-in is all digits: quoting, escaping,
/// trimming and changes of case leave it whole.
class MarkerDisguise {
 public:
  explicit MarkerDisguise(std::vector<std::string> markers);

  /// Replaces each marker by its stand-in; of two that start together, the longer.
  std::string hide(std::string_view text) const;

  /// Turns stand-ins back into markers, and says where they are.
  RenderedChat reveal(std::string_view text) const;

 private:
  std::vector<std::string> markers_;
  std::string secret_;  // A stand-in is this, then the marker's index as one digit.
};

}  // namespace foveal
