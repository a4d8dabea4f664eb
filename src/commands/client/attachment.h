#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace foveal::cli {

enum class AttachmentKind { kImage, kVideo, kFile };

/// Throws LoadError for a file that cannot be read, or is empty or too large to send.
std::string file_as_data_url(const std::filesystem::path& path, AttachmentKind kind);

/// The part of a chat message, as JSON, that shows what `url` holds.
std::string media_part(std::string_view url, AttachmentKind kind);

/// The same for what a user typed. A URL is left to the server; a local file is sent along. Its
/// path may be quoted or escaped, as terminals write a dropped file. Throws Error.
std::string attachment_part(std::string_view where, AttachmentKind kind);

}  // namespace foveal::cli
