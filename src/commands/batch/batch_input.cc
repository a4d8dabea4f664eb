#include "commands/batch/batch_input.h"

#include <fcntl.h>
#include <simdjson.h>
#include <unistd.h>

#include <utility>

#include "base/system.h"
#include "chat/request/field.h"
#include "chat/request/json_parser.h"
#include "net/http.h"

namespace foveal::cli {
namespace {

constexpr int kMaxListedFaults = 10;

Descriptor unnamed_file(const std::filesystem::path& folder) {
  auto [file, path] = Descriptor::create_in(folder);
  unlink(path.c_str());
  return std::move(file);
}

Descriptor download_batch(const BatchPlace& place) {
  constexpr int kTries = 3;
  Descriptor copy = net::with_tries(kTries, {}, [&] {
    Descriptor file = unnamed_file(place.scratch);
    const net::Response response = net::fetch(
        {.url = *place.url,
         .on_body = [&](const net::Response&, std::string_view bytes) { file.write(bytes); }});
    if (!response.ok()) {
      throw net::Failure(
          response.status >= 500 ? net::Failure::Kind::kTransient : net::Failure::Kind::kLasting,
          fmt::format("cannot read {}: its server answered {}", place.url->shown(),
                      response.status));
    }
    return file;
  });
  lseek(copy.number(), 0, SEEK_SET);
  return copy;
}

/// Opens the input as a file that can be read twice: a pipe or a URL is copied to disk.
Descriptor open_batch(const BatchPlace& place, const std::string& name) {
  if (place.url) return download_batch(place);
  Descriptor source(place.is_standard_stream ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                             : open(place.path.c_str(), O_RDONLY | O_CLOEXEC),
                    name);
  if (source.is_regular_file()) return source;
  Descriptor copy = unnamed_file(place.scratch);
  std::string buffer;
  for (std::string_view bytes; !(bytes = source.read(buffer)).empty();) copy.write(bytes);
  lseek(copy.number(), 0, SEEK_SET);
  return copy;
}

/// Reads every field of a line's request except the text of its body. Throws RequestError.
BatchRequest read_envelope(std::string line) {
  const auto json = parse_json_object(std::move(line), "line");
  const Field fields(*json, "");
  BatchRequest request{.custom_id = std::string(fields["custom_id"].text())};
  fields["method"].one_of({"POST"});
  request.url = fields["url"].text();
  const Field body = fields["body"];
  if (!body.is_object()) throw body.mismatch("an object");
  request.asks_for_stream = body["stream"].equals("true");
  return request;
}

/// The body as it was written, from a line whose envelope has been read.
std::string body_text(std::string& line) {
  line.reserve(line.size() + simdjson::SIMDJSON_PADDING);
  simdjson::ondemand::parser parser;
  simdjson::ondemand::document document = parser.iterate(line.data(), line.size(), line.capacity());
  std::string_view body;
  for (auto member : document.get_object()) {
    if (member.unescaped_key(true).value() == "body") body = member.value().raw_json().value();
  }
  return std::string(body);
}

/// The parser blames paths under "line", which the line's number replaces.
std::string describe_fault(int64_t line, const RequestError& error) {
  std::string_view what = error.what();
  for (const std::string_view root : {"line: ", "line."}) {
    if (what.starts_with(root)) what.remove_prefix(root.size());
  }
  return fmt::format("line {}: {}", line, what);
}

}  // namespace

BatchInput::BatchInput(const BatchPlace& place, uint64_t max_line_bytes)
    : name_(place.url ? place.url->shown() : shown_path(place.path)),
      file_(open_batch(place, name_)),
      reader_(file_, max_line_bytes) {
  const off_t start = lseek(file_.number(), 0, SEEK_CUR);
  check();
  if (lseek(file_.number(), start, SEEK_SET) < 0) file_.fail("read");
  reader_ = LineReader(file_, max_line_bytes);
}

void BatchInput::check() {
  std::string faults;
  int count = 0;
  for (std::string line; reader_.next(line);) {
    if (reader_.number() == 1 && (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF"))) {
      throw Error("{} is in UTF-16; save it as UTF-8", name_);
    }
    const bool has_bare_return = trimmed(line).find('\r') != std::string_view::npos;
    try {
      const uint64_t fingerprint = fingerprint_of(trimmed(line));
      keys_.push_back({digest_of_text(read_envelope(std::move(line)).custom_id), fingerprint});
    } catch (const RequestError& error) {
      if (++count > kMaxListedFaults) {
        faults += "\n  and more";
        break;
      }
      faults += "\n  " + describe_fault(reader_.number(), error);
      if (has_bare_return) faults += "; end lines with LF or CRLF, not CR alone";
    }
  }
  if (count == 0) return;
  throw Error(
      "nothing was run, as {} has malformed lines:{}\nEach line must be one object such as "
      R"({{"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": {{...}}}})",
      name_, faults);
}

BatchRequest BatchInput::read(int64_t index) {
  std::string line;
  for (; taken_ <= index; ++taken_) {
    if (!reader_.next(line)) throw Error("{} has become shorter since it was checked", name_);
  }
  const uint64_t fingerprint = fingerprint_of(trimmed(line));
  if (fingerprint != keys_[index].fingerprint) {
    throw Error("line {} of {} has changed since it was checked", reader_.number(), name_);
  }
  BatchRequest request = read_envelope(line);
  request.index = index;
  request.fingerprint = fingerprint;
  request.body = body_text(line);
  return request;
}

}  // namespace foveal::cli
