#include "commands/client/attachment.h"

#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/system.h"
#include "media/source/base64.h"
#include "net/url.h"
#include "server/api/json_writer.h"

namespace foveal::cli {
namespace {

constexpr uint64_t kMaxAttachedBytes = uint64_t{256} << 20;

/// What a shell would make of one word, except that a bare space belongs to it.
std::string without_shell_quoting(std::string_view text) {
  std::string word;
  char open_quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (open_quote ? c == open_quote : c == '\'' || c == '"') {
      open_quote = open_quote ? '\0' : c;
    } else {
      word += c == '\\' && !open_quote && i + 1 < text.size() ? text[++i] : c;
    }
  }
  return word;
}

std::filesystem::path local_path(std::string_view text) {
  if (text.starts_with("file://")) return percent_decode(text.substr(text.find("//") + 2));
  const std::optional<std::string> home = environment("HOME");
  return text.starts_with("~/") && home ? *home + std::string(text.substr(1)) : std::string(text);
}

std::string file_as_data_url(const std::filesystem::path& path, bool is_video) {
  const File file(path);
  if (file.size() == 0 || file.size() > kMaxAttachedBytes) {
    throw Error("{} must have from 1 byte to {}, not {}", quote(path.string()),
                format_bytes(kMaxAttachedBytes), format_bytes(file.size()));
  }
  std::string bytes(file.size(), '\0');
  file.read_at(0, bytes.data(), bytes.size());
  // Servers choose the decoder by content.
  return (is_video ? "data:video/mp4;base64," : "data:image/jpeg;base64,") + encode_base64(bytes);
}

std::string attachment_url(std::string_view where, bool is_video) {
  std::string unquoted = without_shell_quoting(where);
  if (Url::parse(where) || where.starts_with("data:")) return std::string(where);
  if (Url::parse(unquoted)) return unquoted;
  std::error_code ignored;
  const std::filesystem::path literal = local_path(where);
  return file_as_data_url(
      std::filesystem::exists(literal, ignored) ? literal : local_path(unquoted), is_video);
}

}  // namespace

std::string attachment_part(std::string_view where, bool is_video) {
  const char* type = is_video ? "video_url" : "image_url";
  std::string part;
  JsonWriter json(part);
  json.begin_object().key("type").text(type).key(type).begin_object();
  json.key("url").text(attachment_url(where, is_video)).end_object().end_object();
  return part;
}

}  // namespace foveal::cli
