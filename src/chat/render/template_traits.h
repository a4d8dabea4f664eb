#pragma once

#include <array>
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

  /// Whether the template fails on a user's plain string, as one that reads a part's members does.
  bool refuses_plain_text() const { return refuses_plain_text_; }

  /// `effort` if the template takes it or it is no known level. Otherwise the nearest level that
  /// the template takes, and of two the higher.
  std::string_view nearest_effort(std::string_view effort, bool thinks) const;

 private:
  bool takes_parts_;
  bool knows_developer_;
  bool refuses_plain_text_;
  std::array<std::vector<int>, 2> taken_efforts_;  // Ascending levels, without and with thinking.
  std::vector<std::string> first_only_roles_;
  std::map<std::string, ContentForm, std::less<>> forms_;  // Other roles are as "user".
};

}  // namespace foveal
