#include "commands/batch/result_line.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "server/api/json_writer.h"
#include "server/api/new_id.h"

namespace foveal::cli {
namespace {

constexpr size_t kFingerprintDigits = 16;

uint64_t fingerprint_in(std::string_view id) {
  const std::string_view digits = id.substr(id.rfind('_') + 1);
  uint64_t fingerprint = 0;
  if (digits.size() == kFingerprintDigits) {
    std::from_chars(digits.data(), digits.data() + digits.size(), fingerprint, 16);
  }
  return fingerprint;
}

/// Throws simdjson_error unless `line` is one whole JSON object. The reply's body is skipped, not
/// parsed: it may hold numbers and escapes that a model wrote and simdjson would refuse.
ResultSummary summarize_result(const std::string& line) {
  using simdjson::ondemand::json_type;
  simdjson::ondemand::parser parser;
  simdjson::ondemand::document document = parser.iterate(line.data(), line.size(), line.capacity());
  ResultSummary summary;
  bool has_custom_id = false;
  bool has_error = false;
  std::optional<int64_t> status;
  for (auto member : document.get_object()) {
    const std::string_view key = member.unescaped_key(true).value();
    simdjson::ondemand::value value = member.value();
    const json_type type = value.type();
    if (key == "id" && type == json_type::string) {
      summary.key.fingerprint = fingerprint_in(value.get_string(true).value());
    } else if (key == "custom_id" && type == json_type::string) {
      summary.key.custom_id = digest_of_text(value.get_string(true).value());
      has_custom_id = true;
    } else if (key == "response" && type == json_type::object) {
      for (auto inner : value.get_object()) {
        if (inner.unescaped_key(true).value() == "status_code") {
          status = inner.value().get_int64().value();
        }
      }
    } else if (key == "error") {
      has_error = type != json_type::null;
    }
  }
  if (!document.at_end() || !has_custom_id || !(status || has_error)) return {};
  summary.kind =
      status == 200 && !has_error ? ResultSummary::Kind::kSucceeded : ResultSummary::Kind::kFailed;
  return summary;
}

}  // namespace

std::string write_result_line(std::string_view custom_id, uint64_t fingerprint,
                              const http::Response& response) {
  const auto header =
      std::ranges::find(response.headers, "X-Request-Id", &http::Headers::value_type::first);
  const std::string id = header == response.headers.end() ? new_id() : header->second;
  const bool ok = response.status == 200;
  std::string line;
  JsonWriter json(line);
  json.begin_object().key("id");
  json.text(fmt::format("batch_req_{}_{:0{}x}", id, fingerprint, kFingerprintDigits));
  json.key("custom_id").text(custom_id);
  json.key("response").begin_object().key("status_code").integer(response.status);
  json.key("request_id").text(id).key("body");
  ok ? json.raw(response.body) : json.null();
  json.end_object().key("error");
  ok ? json.null() : json.raw(response.body);
  json.end_object();
  // JSON has a raw line break only between values, as in arguments that a model wrote.
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  line += '\n';
  return line;
}

ResultSummary read_result_line(std::string& line) {
  line.reserve(line.size() + simdjson::SIMDJSON_PADDING);
  try {
    return summarize_result(line);
  } catch (const simdjson::simdjson_error&) {
    // After a power cut, a file may end in zeros where its last blocks were not written.
    const bool is_torn = line.starts_with('{') || line.find_first_not_of('\0') == std::string::npos;
    return {.kind = is_torn ? ResultSummary::Kind::kTorn : ResultSummary::Kind::kNotResult};
  }
}

}  // namespace foveal::cli
