#include "chat/request/file_part.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "base/utf8.h"
#include "media/document/document.h"
#include "media/source/media_source.h"
#include "net/url.h"

namespace foveal {
namespace {

constexpr size_t kMaxLabelBytes = 256;

bool claims_to_be_media(std::string_view label) {
  constexpr std::string_view kTypes[] = {"application/pdf", "application/x-pdf", "image/",
                                         "video/"};
  constexpr std::string_view kEndings[] = {".pdf", ".tif", ".tiff", ".png", ".jpg", ".jpeg"};
  const std::string text = ascii_lowercase(label.substr(0, kMaxLabelBytes));
  return std::ranges::any_of(kTypes, [&](auto type) { return text.starts_with(type); }) ||
         std::ranges::any_of(kEndings, [&](auto ending) { return text.ends_with(ending); });
}

void give_content(Part& part, std::string content) {
  part.owned = std::make_shared<const std::string>(std::move(content));
  part.content = *part.owned;
}

/// Sets the kind of a part whose content is a data URL, and gives a text its own content.
void identify_inline_file(Part& part, std::string_view label) {
  std::string bytes = read_data_url(part.content, {.max_bytes = UINT64_MAX});
  if (is_document(bytes)) return;
  const bool is_text = bytes.find('\0') == bytes.npos && utf8::is_valid(bytes);
  const std::string_view url_type = part.content.substr(part.content.find(':') + 1);
  if (is_text && !claims_to_be_media(label) &&
      !claims_to_be_media(url_type.substr(0, url_type.find(',')))) {
    if (bytes.starts_with(utf8::kByteOrderMark)) bytes.erase(0, utf8::kByteOrderMark.size());
    part = {};
    return give_content(part, std::move(bytes));
  }
  const FileKind kind = file_kind(bytes);
  if (kind == FileKind::kVideo) part.kind = Part::Kind::kVideo;
  if (kind != FileKind::kUnknown) return;
  if (is_text) {
    throw bad_value(
        "",
        "the file is labelled as a PDF or an image, but it holds only text, as an error "
        "page does; send the file itself, or label it text/plain");
  }
  throw bad_value("",
                  "the file is no PDF, image, video or text in UTF-8; convert it to one of those");
}

bool has_text(const Field& field) { return field && !field.text().empty(); }

}  // namespace

Part read_file_part(const Field& part) {
  const Field file = part["file"];
  const Field holder = file.is_object() ? file : part;
  const Field data = file.is_text() ? file : holder["file_data"];
  const Field url = holder["file_url"];
  if (has_text(data) && has_text(url)) {
    throw bad_value(url.path(), "is beside file_data; give one, or send two parts");
  }
  if (has_text(data) || has_text(url)) {
    return file_part(part, has_text(url) ? url : data,
                     holder["filename"].optional_text().value_or(""));
  }
  if (const Field id = holder["file_id"]) {
    throw bad_value(id.path(), "foveal stores no files; send file_data or file_url instead");
  }
  const Field uuid = part["uuid"];
  if (!has_text(uuid)) {
    throw bad_value(data.path(), "is missing or empty; give the file as base64 or as a data URL");
  }
  refuse_mixed_part(part, Part::Kind::kImage);
  return {
      .kind = Part::Kind::kImage, .field = part.path(), .uuid = uuid.text(), .source = part.json()};
}

Part file_part(const Field& part, const Field& data, std::string_view label) {
  for (const Part::Kind kind : {Part::Kind::kText, Part::Kind::kImage}) {
    refuse_mixed_part(part, kind);  // Between them, they refuse all other content.
  }
  Part file{.kind = Part::Kind::kImage,
            .content = trimmed(data.text()),
            .field = part.path(),
            .uuid = part["uuid"].optional_text().value_or(""),
            .is_file = true,
            .source = part.json()};
  constexpr size_t kLongestScheme = 16;
  if (file.content.substr(0, kLongestScheme).find(':') == file.content.npos) {
    give_content(file, std::string("data:;base64,").append(file.content));
  }
  try {
    // What a URL yields is never taken as text: the sender may have no right to read it.
    if (media_scheme(file.content) == MediaScheme::kData) identify_inline_file(file, label);
  } catch (const RequestError& error) {
    throw error.at(part.path());
  }
  return file;
}

}  // namespace foveal
