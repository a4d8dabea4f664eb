#include "commands/batch/batch_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <tuple>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "net/http.h"

namespace foveal::cli {

void BatchOutput::check(const BatchPlace& place) {
  namespace fs = std::filesystem;
  if (place.is_standard_stream) return;
  if (place.url) {
    unlink(Descriptor::create_in(place.scratch).second.c_str());
    return;
  }
  std::error_code ignored;
  if (fs::is_directory(place.path, ignored) || !place.path.has_filename()) {
    throw Error("{} is a folder; give -o the name of a file", shown_path(place.path));
  }
  const fs::path target =
      fs::exists(place.path, ignored) ? place.path : fs::absolute(place.path).parent_path() / ".";
  if (access(target.c_str(), W_OK) != 0) {
    const std::string reason = std::generic_category().message(errno);
    throw Error("cannot write {}: {}", shown_path(place.path), reason);
  }
}

BatchOutput::BatchOutput(const BatchPlace& place) : url_(place.url) {
  if (url_) {
    std::tie(file_, staged_) = Descriptor::create_in(place.scratch);
    return;
  }
  constexpr mode_t kAnyoneMayUse = 0666;  // Less the umask.
  std::string name = shown_path(place.path);
  file_ = {place.is_standard_stream
               ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
               : open(place.path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, kAnyoneMayUse),
           std::move(name)};
}

void BatchOutput::write_line(std::string_view line) {
  const off_t size = file_.is_regular_file() ? lseek(file_.number(), 0, SEEK_END) : -1;
  try {
    file_.write(line);
  } catch (const Error&) {
    if (size >= 0 && ftruncate(file_.number(), size) != 0) {
      log::error("The last line of {} may be cut short", name());
    }
    throw;
  }
}

void BatchOutput::finish() {
  // Network file systems may report a full disk only now.
  if (file_.is_regular_file() && fsync(file_.number()) != 0 && errno != EINVAL) file_.fail("write");
  if (!url_) return;
  log::info("Uploading {} to {}", name(), url_->shown());
  upload();
  unlink(staged_.c_str());
}

void BatchOutput::upload() {
  constexpr int kTries = 5;
  const File results(staged_);
  net::with_tries(kTries, {}, [&] {
    // A signed URL covers the content type, and most are signed without one.
    const net::Response response = net::fetch(
        {.url = *url_, .method = net::Method::kPut, .upload = &results, .content_type = ""});
    if (response.ok()) return;
    const bool may_pass = response.status >= 500 || response.status == 429;
    throw net::Failure(
        may_pass ? net::Failure::Kind::kTransient : net::Failure::Kind::kLasting,
        fmt::format("cannot upload to {}: its server answered {}", url_->shown(), response.status));
  });
}

}  // namespace foveal::cli
