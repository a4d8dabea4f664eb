#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "chat/options.h"
#include "text/template/chat_template.h"

namespace foveal {

/// How a template can be given the text of one role.
enum class ContentForm { kString, kParts, kEither };

/// What a chat template can read, found by trying small conversations on it at start.
class TemplateTraits {
 public:
  TemplateTraits(const ChatTemplate& chat_template, ContentFormat format);

  /// Whether media are parts of a list, and not markers in a string.
  bool takes_parts() const { return takes_parts_; }

  ContentForm form_of(std::string_view role) const;

  /// Whether the template treats the role "developer" differently from an unknown role.
  bool knows_developer() const { return knows_developer_; }

  /// Whether the template refuses or drops instructions of `role` that are not the first message.
  bool loses_later(std::string_view role) const;

 private:
  bool takes_parts_;
  bool knows_developer_;
  std::vector<std::string> first_only_roles_;
  std::map<std::string, ContentForm, std::less<>> forms_;  // Other roles are as "user".
};

}  // namespace foveal
