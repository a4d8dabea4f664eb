#include "commands/batch/batch_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/usage_error.h"
#include "net/http.h"

namespace foveal::cli {
namespace {

bool is_pipe_or_device(const BatchPlace& place) {
  std::error_code ignored;
  return place.is_standard_stream || (!place.url && std::filesystem::is_other(place.path, ignored));
}

void require_writable(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (fs::is_directory(path, ignored) || !path.has_filename()) {
    throw Error("{} is a folder; give -o the name of a file", shown_path(path));
  }
  const fs::path target = fs::exists(path, ignored) ? path : fs::absolute(path).parent_path() / ".";
  if (access(target.c_str(), W_OK) != 0) {
    const std::string reason = std::generic_category().message(errno);
    throw Error("cannot write {}: {}", shown_path(path), reason);
  }
}

/// Results for other inputs come first, and then this input's in its order.
std::vector<ResultFile::Extent*> in_final_order(EarlierResults& lines) {
  std::vector<ResultFile::Extent*> order;
  for (auto* group : {&lines.others, &lines.of_requests}) {
    for (ResultFile::Extent& line : *group) {
      if (line.size > 0) order.push_back(&line);
    }
  }
  return order;
}

}  // namespace

BatchOutput::BatchOutput(BatchPlace place, Existing existing, std::span<const RequestKey> requests)
    : place_(std::move(place)),
      existing_(existing),
      requests_(requests),
      is_pipe_(is_pipe_or_device(place_)) {
  lines_.of_requests.resize(requests.size());
  if (!place_.url && !place_.is_standard_stream) require_writable(place_.path);
  if (is_file()) {
    if (std::error_code ignored; std::filesystem::exists(place_.path, ignored)) open_file();
    return;
  }
  if (existing == Existing::kResume) {
    throw UsageError(
        "--resume cannot read results back from a pipe or a URL; give -o the local file that the "
        "stopped run named");
  }
  unlink(Descriptor::create_in(place_.scratch).second.c_str());
}

void BatchOutput::open_file() {
  const ResultFile& file = file_.emplace(place_.path, place_.scratch);
  if (existing_ == Existing::kRefuse && file.size() > 0) {
    throw Error(
        "{} is not empty; pass --resume to keep its results and run the rest, or --overwrite to "
        "replace it, or give -o another name",
        file.name());
  }
  if (existing_ != Existing::kResume) return;
  lines_ = read_earlier_results(file, requests_);
  succeeded_ = std::ranges::count_if(lines_.of_requests, [](auto line) { return line.size > 0; });
  log::info("{} of {} requests have already succeeded in {}", succeeded_, requests_.size(),
            file.name());
  if (lines_.changed > 0) {
    log::warning(
        "{} of those have been edited since, and keep their results; to run one again, remove its "
        "result or give it a new custom_id",
        lines_.changed);
  }
  if (!lines_.others.empty()) {
    log::warning("{} results there answer no request of this input; they stay, at the top",
                 lines_.others.size());
  }
}

void BatchOutput::start() {
  if (is_file()) {
    if (!file_) open_file();
    // In their present order, so that dropping only the last line takes no copy.
    std::vector<ResultFile::Extent*> kept = in_final_order(lines_);
    std::ranges::sort(kept, {}, &ResultFile::Extent::offset);
    file_->keep_only(kept);
    return;
  }
  if (is_pipe_) {
    std::string shown = name();
    pipe_ = {place_.is_standard_stream ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                       : open(place_.path.c_str(), O_WRONLY | O_CLOEXEC),
             std::move(shown)};
  }
  file_.emplace(Descriptor::create_in(place_.scratch).second, place_.scratch);
  log::info("Keeping the results in {} until the run ends", file_->name());
}

void BatchOutput::save(int64_t index, std::string_view line, bool succeeded) {
  lines_.of_requests[index] = file_->append(line);
  ++(succeeded ? succeeded_ : failed_);
}

void BatchOutput::flush() {
  file_->sync_if_due();
  if (is_pipe_) pass_on(false);
}

void BatchOutput::pass_on(bool skips_gaps) {
  for (; passed_on_ < std::ssize(requests_) && (skips_gaps || has(passed_on_)); ++passed_on_) {
    const off_t end = pipe_.is_regular_file() ? lseek(pipe_.number(), 0, SEEK_END) : -1;
    try {
      file_->copy_line(lines_.of_requests[passed_on_], pipe_);
    } catch (const Error&) {
      passed_on_ = std::ssize(requests_);  // Nothing may follow a line that was cut short.
      if (end >= 0 && ftruncate(pipe_.number(), end) != 0) {
        log::error("The last line of {} may be cut short", pipe_.name());
      }
      throw;
    }
  }
}

void BatchOutput::sort() {
  if (is_pipe_) {
    pass_on(false);
    pipe_.sync();
    return;
  }
  file_->descriptor().sync();
  file_->keep_only(in_final_order(lines_));
}

void BatchOutput::deliver() {
  if (place_.url) upload();
  if (!is_file()) unlink(file_->path().c_str());
}

std::string BatchOutput::abandon() {
  try {
    if (is_pipe_) pass_on(true);
    file_->descriptor().sync();
  } catch (const Error& error) {
    log::error("{}", error.what());
  }
  if (!is_file() && file_->size() == 0) {
    unlink(file_->path().c_str());
    return "no request had finished";
  }
  std::string held = fmt::format("{} holds {} of {} results", file_->name(), succeeded_ + failed_,
                                 requests_.size());
  if (!is_file() && missing() == 0) return held;
  if (!is_file()) return fmt::format("{}; to go on, give that file to -o with --resume", held);
  return fmt::format("{}; to go on, run the command with --resume{}", held,
                     existing_ == Existing::kOverwrite ? " in place of --overwrite" : "");
}

std::string BatchOutput::name() const {
  return place_.url ? place_.url->shown() : shown_path(place_.path);
}

void BatchOutput::upload() {
  constexpr int kTries = 5;
  log::info("Uploading {} to {}", file_->name(), name());
  const File results(file_->path());
  // A signed URL covers the content type, and most are signed without one.
  net::Request put{
      .url = *place_.url, .method = net::Method::kPut, .upload = &results, .content_type = ""};
  if (existing_ != Existing::kOverwrite) put.headers.emplace_back("If-None-Match", "*");
  net::with_tries(kTries, {}, [&] {
    net::Response response = net::fetch(put);
    // Stores that have no conditional writes refuse the header itself.
    if (!put.headers.empty() && (response.status == 400 || response.status == 501)) {
      put.headers.clear();
      response = net::fetch(put);
    }
    if (response.ok()) return;
    if (response.status == 412) {
      throw Error("{} already exists, and only --overwrite replaces it", name());
    }
    const bool may_pass = response.status >= 500 || response.status == 429;
    throw net::Failure(
        may_pass ? net::Failure::Kind::kTransient : net::Failure::Kind::kLasting,
        fmt::format("cannot upload to {}: its server answered {}", name(), response.status));
  });
}

}  // namespace foveal::cli
