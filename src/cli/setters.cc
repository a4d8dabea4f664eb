#include "cli/setters.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/file.h"
#include "chat/request/field.h"
#include "cli/usage_error.h"
#include "layers/formats/quantization.h"
#include "server/api/shared_fields.h"

namespace foveal::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLimitForms =
    R"(counts such as {"image": 4}, {"image": {"count": 4}} or image=4,video=0)";

// Parses vLLM's older form of --limit-mm-per-prompt: image=4,video=0.
Json parse_limit_pairs(const FlagValue& value) {
  Json limits = Json::object();
  for (std::string_view rest = value.text(); !rest.empty();) {
    std::string pair(rest.substr(0, rest.find(',')));
    rest.remove_prefix(std::min(pair.size() + 1, rest.size()));
    std::erase(pair, ' ');
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) value.reject(kLimitForms);
    limits[pair.substr(0, equals)] = parse_json(pair.substr(equals + 1));
  }
  return limits;
}

// Beside `count`, an object holds only sizes for vLLM's memory profile.
int count_in(const Json& limit, const FlagValue& value) {
  for (const auto& [key, size] : limit.items()) {
    const bool known = key == "count" || key == "width" || key == "height" || key == "num_frames" ||
                       key == "length";
    if (limit.is_object() && !known) value.reject(kLimitForms);
  }
  const Json count =
      limit.is_object() ? limit.value("count", Json(ChatOptions().max_images)) : limit;
  if (!count.is_number_integer() || count < 0 || count > FlagValue::kMaxInt)
    value.reject(kLimitForms);
  return count.get<int>();
}

/// One member of a JSON flag, as a value of its own.
FlagValue member_of(const FlagValue& value, const std::string& key, const Json& member) {
  return {fmt::format("{}.{}", value.label(), key),
          {member.is_string() ? member.get<std::string>() : member.dump()}};
}

}  // namespace

void set_dtype(ServeOptions& options, const FlagValue& value) {
  static constexpr std::optional<DType> kTypes[] = {std::nullopt,    DType::kBFloat16,
                                                    DType::kFloat16, DType::kFloat16,
                                                    DType::kFloat32, DType::kFloat32};
  options.engine.dtype =
      kTypes[value.choice({"auto", "bfloat16", "float16", "half", "float32", "float"})];
}

void set_load_format(ServeOptions& options, const FlagValue& value) {
  options.engine.dummy_weights =
      value.choice({"dummy", "auto", "safetensors", "hf", "fastsafetensors", "instanttensor",
                    "runai_streamer"}) == 0;
}

void set_quantization(ServeOptions& options, const FlagValue& value) {
  options.engine.quantization = value.optional_text();
  if (options.engine.quantization && !is_quantization_name(*options.engine.quantization)) {
    value.reject("one of " + quantization_names());
  }
}

void set_max_model_len(ServeOptions& options, const FlagValue& value) {
  const std::optional<std::string> text = value.optional_text();
  if (!text) return;
  const bool longest = text == "auto" || text == "-1";
  options.engine.max_model_len =
      longest ? EngineOptions::kLongestThatFits : static_cast<int>(value.size(1));
}

void set_chat_template(ServeOptions& options, const FlagValue& value) {
  const std::optional<std::string> text = value.optional_text();
  if (!text) return;
  std::error_code not_a_path;
  if (fs::exists(*text, not_a_path)) {
    try {
      options.engine.chat_template = read_text(*text);
    } catch (const LoadError& error) {
      throw UsageError("{}: {}", value.label(), error.what());
    }
  } else if (text->find_first_of("{}\n") != std::string::npos) {
    options.engine.chat_template = text;
  } else {
    value.reject("a file that exists, or the text of a template");
  }
}

void set_media_limits(ServeOptions& options, const FlagValue& value) {
  const bool pairs = value.optional_text() && value.text().find('{') == std::string::npos;
  const Json limits = pairs ? parse_limit_pairs(value) : value.json_object();
  for (const auto& [kind, limit] : limits.items()) {
    if (kind != "image" && kind != "video" && kind != "audio") {
      value.reject("limits for image, video or audio");
    }
    const int count = count_in(limit, value);
    if (kind == "image") options.chat.max_images = count;
    if (kind == "video") options.chat.max_videos = count;
  }
}

void set_local_media_path(ServeOptions& options, const FlagValue& value) {
  const std::optional<std::string> text = value.optional_text();
  if (!text) return;
  std::error_code error;
  const fs::path folder = fs::canonical(*text, error);
  if (error || !fs::is_directory(folder, error)) value.reject("a folder that exists");
  options.chat.media_access.local_folder = folder;
}

void set_processor_kwargs(ServeOptions& options, const FlagValue& value) {
  try {
    options.engine.mm_processor_kwargs =
        parse_processor_options(value.json_object(), value.label());
  } catch (const RequestError& error) {
    throw UsageError("{}", error.what());
  }
}

void set_media_io_kwargs(ServeOptions& options, const FlagValue& value) {
  try {
    VideoOptions& video = options.chat.video;
    apply_media_io_kwargs(value.json_object(), value.label(), options.chat.image_decoding, video);
    apply_pdf_kwargs(Field(value.json_object(), value.label())["pdf"], options.chat.pdf);
    limit_file_sizes(Field(value.json_object(), value.label()), options.chat.file_sizes);
    options.chat.pdf.missing_pages = MissingPages::kSkip;  // The flag is for files of any length.
    if (video.num_frames) video.server_num_frames = std::exchange(video.num_frames, std::nullopt);
  } catch (const RequestError& error) {
    throw UsageError("{}", error.what());
  }
}

void set_effort_map(ServeOptions& options, const FlagValue& value) {
  const Json map = value.json_object();
  try {
    for (const auto& [from, to] : Field(map, value.label()).members()) {
      effort_level(Field(Json(from), to.path()));
      options.api.reasoning_effort_map[std::string(from)] = effort_level(to);
    }
  } catch (const RequestError& error) {
    throw UsageError("{}", error.what());
  }
}

void set_cache_dtype(ServeOptions& options, const FlagValue& value) {
  options.engine.fp8_cache = value.choice({"auto", "fp8", "fp8_e4m3"}) > 0;
}

void set_state_dtype(ServeOptions& options, const FlagValue& value) {
  if (value.choice({"auto", "float32", "bfloat16", "float16"}) > 1) {
    options.without_effect.push_back(value.label());
  }
}

void set_hub_token(ServeOptions& options, const FlagValue& value) {
  HubOptions& hub = options.engine.hub;
  if (value.words().empty()) {
    hub.use_stored_token = true;
  } else if (const std::optional<std::string> text = value.optional_text()) {
    hub.use_stored_token = parse_switch(*text);
    if (!hub.use_stored_token) hub.token = text;
  }
}

void set_reasoning_parser(ServeOptions& options, const FlagValue& value) {
  const std::optional<std::string> name = value.optional_text();
  if (!name) return;
  std::string& parser = options.chat.output.reasoning_parser;
  if (!parser.empty() && parser != *name) {
    throw UsageError("{} is {}, but another setting names the parser {}; keep one", value.label(),
                     quote(*name), quote(parser));
  }
  parser = *name;
}

void set_reasoning_config(ServeOptions& options, const FlagValue& value) {
  OutputOptions& output = options.chat.output;
  const Json config = value.json_object();
  for (const auto& [key, json] : config.items()) {
    if (json.is_null()) continue;
    const FlagValue member = member_of(value, key, json);
    if (key == "reasoning_parser") {
      set_reasoning_parser(options, member);
    } else if (key == "reasoning_start_str") {
      output.reasoning_start_str = member.optional_text();
    } else if (key == "reasoning_end_str") {
      output.reasoning_end_str = member.optional_text();
    } else {
      throw UsageError(
          "{} has no key {}; it takes reasoning_parser, reasoning_start_str and reasoning_end_str",
          value.label(), quote(key));
    }
  }
}

void set_structured_outputs_config(ServeOptions& options, const FlagValue& value) {
  OutputOptions& output = options.chat.output;
  const Json config = value.json_object();
  for (const auto& [key, json] : config.items()) {
    if (json.is_null()) continue;
    const FlagValue member = member_of(value, key, json);
    if (key == "backend") {
      member.choice({"auto", "xgrammar", "guidance", "outlines", "lm-format-enforcer"});
      options.without_effect.push_back(member.label());
    } else if (key == "disable_any_whitespace") {
      output.disable_any_whitespace = member.is_on();
    } else if (key == "disable_additional_properties") {
      member.is_on();  // Only checked: a grammar adds no property that its schema does not allow.
    } else if (key == "enable_in_reasoning") {
      output.enable_in_reasoning = member.is_on();
    } else if (key == "reasoning_parser") {
      set_reasoning_parser(options, member);
    } else if (key != "reasoning_parser_plugin" || member.optional_text()) {
      throw UsageError(
          "{} does not take {}; it takes backend, disable_any_whitespace, "
          "disable_additional_properties, enable_in_reasoning and reasoning_parser",
          value.label(), quote(key));
    }
  }
}

void set_log_level(ServeOptions& options, const FlagValue& value) {
  using enum log::Level;
  static constexpr log::Level kLevels[] = {kDebug, kInfo, kWarning, kWarning, kError, kOff};
  options.log_level =
      kLevels[value.choice({"debug", "info", "warning", "warn", "error", "critical"})];
}

void set_uvicorn_log_level(ServeOptions& options, const FlagValue& value) {
  const bool quiet = value.choice({"trace", "debug", "info", "warning", "error", "critical"}) > 2;
  if (quiet) options.http.access_log = false;
}

std::string json_text(const FlagValue& value) { return value.json_object().dump(); }

std::chrono::milliseconds duration_of(const FlagValue& value, double least) {
  constexpr double kDaySeconds = 86400;
  return std::chrono::milliseconds(std::llround(value.number(least, kDaySeconds) * 1000));
}

}  // namespace foveal::cli
