#include "commands/read/read_options.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/sha256.h"
#include "base/system.h"
#include "cli/spelling.h"
#include "cli/usage_error.h"
#include "commands/client/client_session.h"
#include "commands/client/terminal.h"
#include "server/api/json_writer.h"

namespace foveal::cli {
namespace {

constexpr std::string_view kReadUsage = R"(Usage: foveal read MODEL FILE... [flags]

Runs a prompt over each page, image or video of these files and folders, and
writes a line of JSON for each. With --output, the same command goes on with a
stopped run. With --url, a running server does the work, and MODEL is optional.
--help=WORD shows one group or flag.
)";

constexpr Flag kReadFlags[] = {
    {"--prompt -p", kValue, kHonour, "Transcribe the text of this page.",
     "What to ask of each page, image or video."},
    {"--system-prompt", kValue, kHonour, "", "A system message to go before it."},
    {"--output -o", kValue, kHonour, "", "The file of results. By default, standard output."},
    {"--resume", kSwitch, kHonour, "true",
     "Keep the pages that the output already has. --no-resume reads them all again."},
    {"--overwrite", kSwitch, kHonour, "false", "The same as --no-resume."},
    {"--pages", kValue, kHonour, "", "The pages of each document, such as 1-3,7. By default, all."},
    {"--dpi", kNumber, kHonour, "", "The most dots an inch for a PDF's pages. By default, 200."},
    {"--max-inflight", kInteger, kHonour, "",
     "The most pages in work at once. By default, enough to fill the engine; 128 with --url."},
    {"--url", kValue, kHonour, "", "A server's base URL, such as http://localhost:8000/v1."},
    {"--api-key", kValue, kHonour, "", "That server's key. By default, OPENAI_API_KEY."},
};

// Each of these but the last is the request's field of that name.
constexpr Flag kReadSamplingFlags[] = {
    {"--max-tokens", kInteger, kHonour, "", "The longest reply. By default, the model's limit."},
    {"--temperature", kNumber, kHonour, "0",
     "0 is greedy. Above it, --seed makes a run repeatable."},
    {"--top-p", kNumber, kHonour, "", "Sample from the likeliest tokens that add up to this."},
    {"--top-k", kInteger, kHonour, "", "Sample from so many of the likeliest tokens."},
    {"--min-p", kNumber, kHonour, "", "Leave out tokens under this share of the likeliest one."},
    {"--repetition-penalty", kNumber, kHonour, "", "Above 1, discourages tokens seen before."},
    {"--frequency-penalty", kNumber, kHonour, "",
     "Discourages a token by how often it was written."},
    {"--presence-penalty", kNumber, kHonour, "", "Discourages a token once it was written."},
    {"--stop", kList, kHonour, "", "Texts that end a reply."},
    {"--skip-special-tokens", kSwitch, kHonour, "false",
     "Leave special tokens out of the text. Document models write their markup in them."},
    {"--extra-body", kJson, kHonour, "",
     "Other fields of a chat request, such as response_format."},
};

constexpr FlagGroup kReadGroups[] = {{"Read", kReadFlags}, {"Sampling", kReadSamplingFlags}};

/// The engine's flags that a request can carry to a server, each with its field.
constexpr std::pair<std::string_view, const char*> kForwardedFlags[] = {
    {"--mm-processor-kwargs", "mm_processor_kwargs"},
    {"--media-io-kwargs", "media_io_kwargs"},
    {"--default-chat-template-kwargs", "chat_template_kwargs"}};

std::string field_of_flag(const Flag& flag) {
  std::string field(flag.name().substr(2));
  std::ranges::replace(field, '-', '_');
  return field;
}

/// The request's ranges are checked where it is read; these only bound the numbers' types.
Json sampling_value(const Flag& flag, const FlagValue& value) {
  constexpr double kHuge = 1e9;
  if (flag.kind == kInteger) return value.integer(flag.name() == "--top-k" ? -1 : 1);
  if (flag.kind == kNumber) return value.number(-kHuge, kHuge);
  if (flag.kind == kSwitch) return value.is_on();
  for (const std::string& text : value.texts()) require_utf8(text, flag.name());
  return value.texts();
}

Json request_fields(const Settings& settings) {
  Json fields = Json::object();
  for (const Flag& flag : kReadSamplingFlags) {
    if (flag.kind == kJson || (flag.fallback.empty() && !settings.find(flag.name()))) continue;
    fields[field_of_flag(flag)] = sampling_value(flag, settings[flag.name()]);
  }
  if (const FlagValue* seed = settings.find("--seed")) {
    fields["seed"] = seed->integer(0, FlagValue::kMaxInt64);
  }
  for (const auto& [flag, field] : kForwardedFlags) {
    const FlagValue* given = settings.find(flag);
    if (given && settings.find("--url")) fields[field] = given->json_object();
  }
  if (const FlagValue* extra = settings.find("--extra-body")) {
    const Json more = extra->json_object();
    for (const char* own : {"model", "messages", "stream", "n", "tools"}) {
      if (more.contains(own)) throw UsageError("--extra-body cannot set {}; leave it out", own);
    }
    fields.update(more, /*merge_objects=*/true);
  }
  if (const FlagValue* dpi = settings.find("--dpi")) {
    fields.merge_patch({{"media_io_kwargs", {{"pdf", {{"dpi", dpi->number(1, 2400)}}}}}});
  }
  return fields;
}

std::shared_ptr<const std::vector<PageRange>> chosen_pages(const Settings& settings,
                                                           const Json& fields, PdfOptions pdf) {
  try {
    apply_pdf_kwargs(Field(fields, "--extra-body")["media_io_kwargs"]["pdf"], pdf);
    const FlagValue* given = settings.find("--pages");
    if (given) apply_pdf_kwargs(Field(Json{{"pages", given->text()}}, ""), pdf);
  } catch (const RequestError& error) {
    throw UsageError("{}{}", error.field() == "pages" ? "--" : "", error.what());
  }
  return pdf.pages;
}

/// With --url, the first word is a file unless nothing has that path, or a checkpoint does.
bool names_model(const std::filesystem::path& word) {
  std::error_code ignored;
  return !std::filesystem::exists(word, ignored) ||
         std::filesystem::exists(word / "config.json", ignored);
}

bool has_setting(const CommandLine& line, std::string_view name) {
  return std::ranges::any_of(line.settings,
                             [&](const Setting& given) { return given.flag->name() == name; });
}

/// Makes the first bare word the model, where it is one. Returns false if the server must name it.
bool take_model(const Command& command, CommandLine& line) {
  if (has_setting(line, "--model")) return true;
  std::vector<std::string>& words = line.words;
  const bool is_given = !has_setting(line, "--url") || (words.size() > 1 && names_model(words[0]));
  if (words.size() < (is_given ? 2 : 1)) {
    throw UsageError("`foveal read` needs a model and at least one file or folder");
  }
  line.settings.push_back({find_flag(command, "--model"),
                           FlagValue("MODEL", {is_given ? words[0] : "the server's first"})});
  if (is_given) words.erase(words.begin());
  return is_given;
}

void refuse_engine_flags(const Settings& settings) {
  constexpr std::string_view kAlsoRead[] = {"--model", "--config", "--seed", "--log-level"};
  for (const auto& [flag, value] : settings.honoured()) {
    const std::string_view name = flag->name();
    const auto is_it = [&](const Flag& own) { return own.name() == name; };
    const auto forwards_it = [&](const auto& forwarded) { return forwarded.first == name; };
    if (!name.starts_with("--") || std::ranges::count(kAlsoRead, name) > 0 ||
        std::ranges::any_of(kReadFlags, is_it) || std::ranges::any_of(kReadSamplingFlags, is_it) ||
        std::ranges::any_of(kForwardedFlags, forwards_it)) {
      continue;
    }
    throw UsageError("{} sets up an engine, but --url uses the server's; give it to `foveal serve`",
                     name);
  }
}

/// Each page is read once, so caches would only make memory grow. All pages in work hold their
/// pixels, so their budget is what bounds a GPU's batch.
void tune_engine(const Settings& settings, ServeOptions& options) {
  ChatOptions& chat = options.chat;
  if (!settings.find("--mm-processor-cache-gb")) chat.mm_processor_cache_bytes = 0;
  if (!settings.find("--enable-prefix-caching")) options.engine.enable_prefix_caching = false;
  if (!environment("FOVEAL_MAX_DECODED_MEDIA_BYTES")) {
    chat.max_decoded_media_bytes =
        std::max(chat.max_decoded_media_bytes, host_memory().free_bytes / 8);
  }
  chat.media_access.local_folder = "/";  // Only this command writes the requests.
  options.engine.max_num_queued_reqs.reset();
  options.engine.max_num_queued_tokens.reset();
}

std::string fingerprint_of(const Settings& settings, const ReadOptions& options) {
  Sha256 hash;
  hash.add_bytes(options.request_body("null", false));
  for (const auto& [flag, field] : kForwardedFlags) {
    if (const FlagValue* given = settings.find(flag)) hash.add_bytes(given->json_object().dump());
  }
  return to_hex(hash.finish()).substr(0, 8);
}

}  // namespace

std::string ReadOptions::request_body(std::string_view part, bool streams) const {
  std::string body;
  JsonWriter json(body);
  json.begin_object().key("model").text(serve.api.served_model_names.front());
  json.key("messages").begin_list();
  if (system_prompt) {
    json.begin_object().key("role").text("system").key("content").text(*system_prompt).end_object();
  }
  json.begin_object().key("role").text("user").key("content").begin_list().raw(part);
  json.begin_object().key("type").text("text").key("text").text(prompt).end_object();
  json.end_list().end_object().end_list().key("stream").boolean(streams).raw(fields).end_object();
  return body;
}

Command read_command() {
  Command command = engine_command("read", kReadUsage, kReadGroups);
  command.takes_words = true;
  return command;
}

ReadOptions parse_read_options(std::span<const std::string> words) {
  const Command command = read_command();
  CommandLine line = read_command_line(command, words);
  const bool has_model = take_model(command, line);
  ReadOptions options{.paths = line.words};
  if (options.paths.empty()) throw UsageError("`foveal read` needs at least one file or folder");
  const Settings settings(command, std::move(line), read_environment());
  options.serve = to_serve_options(settings);

  if (const FlagValue* output = settings.find("--output"); output && output->text() != "-") {
    options.output = output->text();
  }
  options.overwrites = settings["--overwrite"].is_on() || !settings["--resume"].is_on();
  if (options.overwrites && settings.find("--resume") && settings["--resume"].is_on()) {
    throw UsageError("--resume keeps earlier results and --overwrite drops them; give only one");
  }
  if (const FlagValue* most = settings.find("--max-inflight")) {
    options.max_inflight = most->integer(1, 4096);
  }
  options.prompt = settings["--prompt"].words().front();
  require_utf8(options.prompt, "--prompt");
  if (const FlagValue* system = settings.find("--system-prompt")) {
    require_utf8(system->text(), "--system-prompt");
    options.system_prompt = system->text();
  }
  const Json fields = request_fields(settings);
  options.pages = chosen_pages(settings, fields, options.serve.chat.pdf);
  const std::string object = fields.dump();
  options.fields = object.substr(1, object.size() - 2);

  if (settings.find("--url")) {
    refuse_engine_flags(settings);
    const ApiClient& server = options.server.emplace(connect_client(settings));
    if (!has_model) options.serve.api.served_model_names = {server.first_model()};
  } else {
    tune_engine(settings, options.serve);
  }
  options.fingerprint = fingerprint_of(settings, options);
  return options;
}

}  // namespace foveal::cli
