#include "commands/read/page_reader.h"

namespace foveal::cli {

// The user wrote no messages, so a place in them would say nothing. Whether max_tokens fits depends
// on the page. Any other field is a setting that all pages share.
PageResult PageResult::refused(std::string_view field, std::string_view message) {
  const bool is_of_page = field.starts_with("messages");
  if (is_of_page && message.starts_with(field) && message.size() > field.size() + 2) {
    message.remove_prefix(field.size() + 2);
  }
  return {.error = std::string(message),
          .ends_run = !is_of_page && !field.empty() && field != "max_tokens"};
}

}  // namespace foveal::cli
