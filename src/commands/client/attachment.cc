#include "commands/client/attachment.h"

#include <array>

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

std::string attachment_url(std::string_view where, AttachmentKind kind) {
  std::string unquoted = without_shell_quoting(where);
  if (Url::parse(where) || where.starts_with("data:")) return std::string(where);
  if (Url::parse(unquoted)) return unquoted;
  std::error_code ignored;
  const std::filesystem::path literal = local_path(where);
  return file_as_data_url(
      std::filesystem::exists(literal, ignored) ? literal : local_path(unquoted), kind);
}

}  // namespace

std::string file_as_data_url(const std::filesystem::path& path, AttachmentKind kind) {
  const File file(path);
  if (file.size() == 0 || file.size() > kMaxAttachedBytes) {
    throw LoadError("{} must have from 1 byte to {}, not {}", quote(path.string()),
                    format_bytes(kMaxAttachedBytes), format_bytes(file.size()));
  }
  std::string bytes(file.size(), '\0');
  file.read_at(0, bytes.data(), bytes.size());
  // Servers choose the decoder by content.
  constexpr std::array kTypes = {"image/jpeg", "video/mp4", "application/octet-stream"};
  return fmt::format("data:{};base64,", kTypes.at(static_cast<size_t>(kind))) +
         encode_base64(bytes);
}

std::string media_part(std::string_view url, AttachmentKind kind) {
  constexpr std::array kTypes = {"image_url", "video_url", "file"};
  const char* type = kTypes.at(static_cast<size_t>(kind));
  std::string part;
  JsonWriter json(part);
  json.begin_object().key("type").text(type).key(type).begin_object();
  json.key(kind == AttachmentKind::kFile ? "file_data" : "url").text(url).end_object().end_object();
  return part;
}

std::string attachment_part(std::string_view where, AttachmentKind kind) {
  return media_part(attachment_url(where, kind), kind);
}

}  // namespace foveal::cli
