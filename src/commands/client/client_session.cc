#include "commands/client/client_session.h"

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/system.h"
#include "cli/usage_error.h"
#include "commands/client/terminal.h"
#include "commands/stop_signals.h"
#include "server/api/json_writer.h"

namespace foveal::cli {
namespace {

constexpr Flag kClientFlags[] = {
    {"--url", kValue, kHonour, "http://localhost:8000/v1", "The server's base URL."},
    {"--model-name", kValue, kHonour, "", "The model to ask. By default, the server's first."},
    {"--api-key", kValue, kHonour, "", "The server's key. By default, OPENAI_API_KEY."},
    {"--quick -q", kValue, kHonour, "", "Send this text, print the reply and exit."},
    {"--max-tokens", kInteger, kHonour, "", "The longest reply. By default, the server's limit."},
    {"--stats", kSwitch, kHonour, "false", "Report the latency and speed of each reply."},
};

std::optional<int> read_max_tokens(const Settings& settings) {
  const FlagValue* given = settings.find("--max-tokens");
  return given ? std::optional<int>(given->integer(1)) : std::nullopt;
}

std::string_view text_or_nothing(const Field& field) { return field ? field.text() : ""; }

/// What a stream says beside its text.
struct ReplyFacts {
  using Clock = std::chrono::steady_clock;

  void print_speed() const {
    if (!first_text) return;
    const double total_s = std::chrono::duration<double>(Clock::now() - start).count();
    fmt::print(stderr, "TTFT: {:.2f} ms\nTPS:  {:.2f} tokens/s ({} tokens in {:.2f}s)\n",
               std::chrono::duration<double, std::milli>(*first_text - start).count(),
               tokens / total_s, tokens, total_s);
  }

  Clock::time_point start = Clock::now();
  std::optional<Clock::time_point> first_text;
  int tokens = 0;
  bool ran_out = false;
};

void take_chunk(const Field& chunk, ReplyPrinter& printer, std::string& answer, ReplyFacts& facts) {
  facts.tokens = chunk["usage"]["completion_tokens"].integer_or(facts.tokens);
  if (!chunk["choices"] || chunk["choices"].size() == 0) return;
  const Field choice = chunk["choices"].item(0);
  const Field delta = choice["delta"];
  const std::string_view reasoning =
      text_or_nothing(delta[delta["reasoning"] ? "reasoning" : "reasoning_content"]);
  const std::string_view text = text_or_nothing(delta ? delta["content"] : choice["text"]);
  if (!facts.first_text && !(reasoning.empty() && text.empty())) {
    facts.first_text = ReplyFacts::Clock::now();
  }
  facts.ran_out = facts.ran_out || text_or_nothing(choice["finish_reason"]) == "length";
  printer.print(reasoning, text);
  answer += text;
}

}  // namespace

FlagGroup client_flags() { return {"Client", kClientFlags}; }

ApiClient connect_client(const Settings& settings) {
  std::optional<Url> base = Url::parse(settings["--url"].text() + "/");
  if (!base)
    throw UsageError("--url must be an http or https URL, such as http://localhost:8000/v1");
  std::string text = base->text();
  text.erase(text.find_last_not_of('/') + 1);
  const bool has_path = text.find('/', text.find("//") + 2) != std::string::npos;
  base = Url::parse(text + (has_path ? "/" : "/v1/"));

  const FlagValue* key = settings.find("--api-key");
  return {*base, key ? key->text() : environment("OPENAI_API_KEY")};
}

ClientSession::ClientSession(const Settings& settings)
    : settings_(&settings),
      max_tokens_(read_max_tokens(settings)),
      client_(connect_client(settings)) {
  log_notes(settings.warnings(), settings.without_effect());
  const FlagValue* model = settings.find("--model-name");
  model_ = model ? model->text() : client_.first_model();
}

std::optional<std::string> ClientSession::ask(std::string_view route, std::string_view members) {
  const bool reports_speed = (*settings_)["--stats"].is_on();
  std::string body;
  JsonWriter json(body);
  json.begin_object().key("model").text(model_).raw(members).key("stream").boolean(true);
  if (max_tokens_) json.key("max_tokens").integer(*max_tokens_);
  if (reports_speed) json.key("stream_options").raw(R"({"include_usage":true})");
  json.end_object();

  const StopSignals signals;
  std::string answer;
  ReplyFacts facts;
  {
    ReplyPrinter printer;
    client_.stream(
        route, body, [&](const Field& chunk) { take_chunk(chunk, printer, answer, facts); },
        [&] { return signals.received() != 0; });
  }
  const bool has_prompt = is_interactive() && !settings_->find("--quick");
  if (signals.received()) {
    if (signals.received() != SIGINT || !has_prompt) signal_status_ = signals.exit_status();
    return std::nullopt;
  }
  if (facts.ran_out && has_prompt) std::fputs("(The reply reached its length limit.)\n", stderr);
  if (reports_speed) facts.print_speed();
  return answer;
}

int ClientSession::run(std::string_view greeting,
                       const std::function<bool(const std::string&)>& on_line) {
  if (const FlagValue* quick = settings_->find("--quick")) {
    require_utf8(quick->text(), "--quick");
    on_line(quick->text());
    return signal_status_;
  }
  if (is_interactive()) fmt::print(stderr, "Using model: {}\n{}\n", harmless(model_), greeting);
  while (signal_status_ == 0) {
    const std::optional<std::string> line = read_input_line();
    try {
      if (!line) break;
      require_utf8(*line, "the input");
      if (!on_line(*line)) break;
    } catch (const Error& error) {
      if (!is_interactive()) throw;
      fmt::print(stderr, "foveal: {}\n", harmless(error.what()));
    }
  }
  return signal_status_;
}

}  // namespace foveal::cli
