#include "commands/read/read_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/system.h"
#include "base/utf8.h"
#include "chat/request/json_parser.h"
#include "commands/batch/line_reader.h"
#include "net/url.h"
#include "server/api/json_writer.h"

namespace foveal::cli {
namespace {

constexpr std::string_view kReadLineStart = R"({"file":)";

/// What a line of an earlier run says of itself.
struct EarlierPage {
  std::string file;
  int page = 0;
  bool succeeded = false;
  std::string fingerprint;  // The settings', a hyphen, and the file's.
};

std::optional<EarlierPage> parse_earlier_page(const std::string& line) {
  try {
    const auto json = parse_json_object(line, "");
    const Field fields(*json, "");
    const Field escaped = fields["file_escaped"];
    return EarlierPage{
        .file = escaped ? percent_decode(escaped.text()) : std::string(fields["file"].text()),
        .page = fields["page"].integer_or(0),
        .succeeded = fields["finish_reason"].text() != "error",
        .fingerprint = std::string(fields["fingerprint"].optional_text().value_or(""))};
  } catch (const RequestError&) {
    return std::nullopt;
  }
}

/// Whether a kill or a crash of the machine could have left this of a line.
bool is_torn_line(std::string_view line) {
  line = line.substr(0, line.find('\0'));
  return line.starts_with(kReadLineStart) || kReadLineStart.starts_with(line);
}

/// Finds the input that an earlier line's `file` names, however either path is spelled.
class InputFinder {
 public:
  struct Match {
    int64_t index = -1;
    std::string fingerprint;  // Empty if it cannot be read now.
  };

  explicit InputFinder(std::span<const InputFile> files) : files_(files) {
    for (size_t i = 0; i < files.size(); ++i) indices_[file_identity(files[i].path)] = i;
  }

  const Match& find(const std::string& file) {
    const auto [match, is_new] = matches_.try_emplace(file);
    const auto found = is_new ? indices_.find(file_identity(file)) : indices_.end();
    if (found == indices_.end()) return match->second;
    const InputFile& input = files_[found->second];
    return match->second = {static_cast<int64_t>(found->second),
                            input.problem.empty() ? file_fingerprint(input.path) : ""};
  }

 private:
  std::span<const InputFile> files_;
  std::unordered_map<std::string, size_t> indices_;
  std::unordered_map<std::string, Match> matches_;
};

}  // namespace

ReadOutput::ReadOutput(const ReadOptions& options, std::span<const InputFile> files)
    : fingerprint_(options.fingerprint) {
  if (!options.output || *options.output == "/dev/stdout") {
    stream_ = {fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "standard output"};
    return;
  }
  const std::filesystem::path& path = *options.output;
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) {
    std::string name = shown_path(path);
    stream_ = {open(path.c_str(), O_WRONLY | O_CLOEXEC), std::move(name)};
    return;
  }
  for (const InputFile& input : files) {
    if (std::filesystem::equivalent(input.path, path, ignored)) {
      throw Error("--output would overwrite the input {}; give it another name", shown_path(path));
    }
  }
  ResultFile& file = file_.emplace(path, environment("TMPDIR").value_or("/tmp"));
  if (!options.overwrites) keep_earlier_lines(file, files);
  // With --overwrite, the old lines stay until there is a new one, in case the model does not load.
  drops_old_lines_ = options.overwrites;
}

void ReadOutput::keep_earlier_lines(ResultFile& file, std::span<const InputFile> files) {
  InputFinder inputs(files);
  LineReader reader(file.descriptor(), 0);
  for (std::string line; reader.next(line);) {
    const ResultFile::Extent extent{reader.offset(), std::ssize(line) + 1};
    const std::optional<EarlierPage> earlier = parse_earlier_page(line);
    if (!earlier) {
      if (extent.offset + extent.size > file.size() && is_torn_line(line)) break;
      throw Error(
          "line {} of {} is no result of `foveal read`; name another --output, or give --overwrite",
          reader.number(), file.name());
    }
    const InputFinder::Match& input = inputs.find(earlier->file);
    if (input.index < 0) {
      saved_[{-1, reader.number()}] = extent;
      continue;
    }
    if (!earlier->succeeded) continue;
    const std::string& stamp = earlier->fingerprint;
    if (!stamp.empty() && !stamp.starts_with(fingerprint_)) {
      throw Error(
          "{} holds pages that were read with another model, prompt or sampling; repeat those, "
          "name "
          "another --output, or give --overwrite",
          file.name());
    }
    if (stamp.empty() || stamp.ends_with(input.fingerprint)) {
      kept_ += saved_.try_emplace({input.index, earlier->page}, extent).second ? 1 : 0;
    }
  }
  std::vector<ResultFile::Extent*> lines = extents();
  std::ranges::sort(lines, {}, &ResultFile::Extent::offset);
  file.keep_only(lines);
}

bool ReadOutput::has(size_t file_index, int page) const {
  return saved_.contains({static_cast<int64_t>(file_index), page});
}

void ReadOutput::expect(const PageTask& task) {
  if (!file_) unsent_.try_emplace({static_cast<int64_t>(task.file_index), task.page});
}

void ReadOutput::save(const PageTask& task, const PageResult& result) {
  const LineKey key{static_cast<int64_t>(task.file_index), task.page};
  if (file_) {
    if (std::exchange(drops_old_lines_, false)) file_->keep_only({});
    saved_[key] = file_->append(line_for(task, result));
  } else {
    unsent_[key] = line_for(task, result);
    for (auto first = unsent_.begin(); first != unsent_.end() && !first->second.empty();
         first = unsent_.erase(first)) {
      stream_.write(first->second);
    }
  }
  ++(result.error.empty() ? succeeded_ : failed_);
  if (result.finish_reason == "length") ++cut_short_;
}

void ReadOutput::flush() {
  if (file_) file_->sync_if_due();
}

void ReadOutput::sort() {
  if (!file_) return;
  file_->keep_only(extents());
  file_->descriptor().sync();
}

std::vector<ResultFile::Extent*> ReadOutput::extents() {
  std::vector<ResultFile::Extent*> lines;
  lines.reserve(saved_.size());
  for (auto& [key, extent] : saved_) lines.push_back(&extent);
  return lines;
}

std::string ReadOutput::line_for(const PageTask& task, const PageResult& result) const {
  const std::string& path = task.file->path.native();
  std::string line;
  JsonWriter json(line);
  json.begin_object().key("file").text(path);
  if (!utf8::is_valid(path)) json.key("file_escaped").text(percent_encode(path));
  task.page > 0 ? json.key("page").integer(task.page) : json.key("page").null();
  if (result.error.empty()) {
    json.key("text").text(result.text).key("finish_reason").text(result.finish_reason);
    if (!result.reasoning.empty()) json.key("reasoning").text(result.reasoning);
    json.key("fingerprint").text(fmt::format("{}-{}", fingerprint_, task.file_fingerprint));
  } else {
    json.key("text").null().key("finish_reason").text("error").key("error").text(result.error);
  }
  json.end_object();
  return line + '\n';
}

}  // namespace foveal::cli
