#include "commands/read/input_files.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/sha256.h"
#include "commands/batch/descriptor.h"
#include "media/image/image.h"
#include "net/url.h"

namespace foveal::cli {
namespace {

namespace fs = std::filesystem;

// A file with one of these endings is read even if its content is not known, so that damage is
// reported.
constexpr std::string_view kPageEndings[] = {".pdf",  ".tif", ".tiff", ".png",  ".jpg",  ".jpeg",
                                             ".webp", ".gif", ".bmp",  ".avif", ".heic", ".heif",
                                             ".jp2",  ".jxl", ".ppm",  ".pgm",  ".pbm"};
constexpr std::string_view kVideoEndings[] = {".mp4", ".m4v", ".mov", ".mkv",  ".webm",
                                              ".avi", ".flv", ".mpg", ".mpeg", ".m2ts",
                                              ".wmv", ".3gp", ".ogv"};

std::string file_bytes_at(const File& file, uint64_t offset, size_t most) {
  std::string bytes(std::min<uint64_t>(most, file.size() - offset), '\0');
  file.read_at(offset, bytes.data(), bytes.size());
  return bytes;
}

class InputLister {
 public:
  /// A file that `is_named` on the command line is read, whatever it is.
  void add(const fs::path& path, bool is_named) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (fs::is_directory(status)) return add_folder(path);
    if (!seen_.insert(file_identity(path)).second) return;

    const std::string ending = ascii_lowercase(path.extension().native());
    const bool ends_as_video = std::ranges::count(kVideoEndings, ending) > 0;
    bool is_wanted = is_named || ends_as_video || std::ranges::count(kPageEndings, ending) > 0;
    InputFile file{.path = path};
    try {
      if (error) throw Error("cannot open it: {}", error.message());
      if (!fs::is_regular_file(status)) throw Error("it is no regular file; save it to one first");
      const std::string head = file_bytes_at(File(path), 0, 1024);
      const FileKind kind = file_kind(head);
      const bool is_pdf = head.starts_with("%PDF-");
      file.is_video = kind == FileKind::kVideo || (kind == FileKind::kUnknown && ends_as_video);
      // Some formats' marks are a few letters, with which a text may start too.
      const bool is_media = kind == FileKind::kImage || kind == FileKind::kVideo;
      is_wanted |= is_pdf || (is_media && head.find('\0') != head.npos);
    } catch (const Error& problem) {
      file.problem = problem.what();
    }
    if (is_wanted) return files_.push_back(std::move(file));
    if (skipped_++ == 0) first_skipped_ = path;
  }

  std::vector<InputFile> finish() {
    if (skipped_ > 0) {
      log::warning("Left out {} file(s) that are no PDF, image or video, such as {}", skipped_,
                   shown_path(first_skipped_));
    }
    if (files_.empty()) throw Error("the folders hold no PDF, image or video");
    return std::move(files_);
  }

 private:
  /// Links are followed, but no folder is entered twice.
  void add_folder(const fs::path& folder) {
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    if (!error && !seen_.insert(real.native()).second) return;
    std::vector<fs::path> entries;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
         entry.increment(error)) {
      if (!entry->path().filename().native().starts_with('.')) entries.push_back(entry->path());
    }
    if (error) files_.push_back({.path = folder, .problem = "cannot list it: " + error.message()});
    std::ranges::sort(entries);
    for (const fs::path& entry : entries) add(entry, false);
  }

  std::vector<InputFile> files_;
  std::unordered_set<std::string> seen_;
  size_t skipped_ = 0;
  fs::path first_skipped_;
};

}  // namespace

std::vector<InputFile> list_input_files(std::span<const std::string> paths) {
  InputLister lister;
  for (const std::string& path : paths) lister.add(path, true);
  return lister.finish();
}

std::string file_identity(const fs::path& path) {
  std::error_code error;
  const fs::path folder = fs::canonical(path.has_parent_path() ? path.parent_path() : ".", error);
  return error ? path : folder / path.filename();
}

std::string file_fingerprint(const fs::path& path) {
  constexpr uint64_t kEndBytes = 64 << 10;
  const File file(path);
  Sha256 hash;
  hash.add(file.size()).add_bytes(file_bytes_at(file, 0, kEndBytes));
  hash.add_bytes(file_bytes_at(file, file.size() - std::min(file.size(), kEndBytes), kEndBytes));
  return to_hex(hash.finish()).substr(0, 8);
}

}  // namespace foveal::cli
