#include "commands/doctor/sample_requests.h"

#include <algorithm>
#include <future>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace foveal::cli {
namespace {

constexpr int kSampleTokens = 16;

// Plain red, 64 by 64. The video has four frames in two seconds.
constexpr const char* kSamplePicture =
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEX/AAAZ4gk3AAAAD0"
    "lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC";
constexpr const char* kSampleClip =
    "data:video/webm;base64,GkXfo59ChoEBQveBAULygQRC84EIQoKEd2VibUKHgQJChYECGFOAZwH/////////EU2bd"
    "KtNu4tTq4QVSalmU6yBoU27i1OrhBZUrmtTrIG7TbuMU6uEElTDZ1OsggEI7AEAAAAAAABoAAAAAAAAAAAAAAAAAAAAA"
    "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
    "AAAAAAAAAAAAAAAAAAAAAAAAAAVSalmlSrXsYMPQkBNgIRMYXZmV0GETGF2ZhZUrmvIrgEAAAAAAAA/14EBc8WIAAAAA"
    "AAAAAGcgQAitZyDdW5kiIEAhoVWX1ZQOYOBASPjg4QdzWUA4JCwgUC6gUCagQJVsIRVuYEBElTDZ7Bzc61jwItjxYgAA"
    "AAAAAAAAWfInEWjh0VOQ09ERVJEh49MYXZjIGxpYnZweC12cDkfQ7Z13ueBAKOvgQAAgIJJg0IAA/AD9gA4JBwYSgAAM"
    "GAAABO///hzEAAI////9xTb/////qx1gACjk4EB9ACGAECSnABQAAADIAAAVHCjk4ED6ACGAECSnABO4AADIAAAVHAfQ"
    "7Z1meeCBdyjk4EAAACGAECSnABQAAADIAAAVHA=";

class AwaitedReply final : public http::Responder {
 public:
  std::future<http::Response> future() { return promise_.get_future(); }

  void send(http::Response response) override { promise_.set_value(std::move(response)); }
  void begin_stream(int /*status*/, http::Headers /*headers*/) override {}
  void write(std::string /*chunk*/) override {}
  void end() override {}
  void on_disconnect(std::function<void()> /*callback*/) override {}

 private:
  std::promise<http::Response> promise_;
};

/// What a choice says, wherever the reply has it.
std::string text_of_choice(const Json& choice) {
  const Json& holder = choice.contains("message") ? choice["message"] : choice;
  std::string text;
  for (const char* key : {"reasoning", "content", "text"}) {
    if (holder.contains(key) && holder[key].is_string()) text += holder[key].get<std::string>();
  }
  return text;
}

class SampleSender {
 public:
  SampleSender(Engine& engine, const ServeOptions& options, DoctorReport& report)
      : api_(make_api(engine, options.chat, options.api)),
        max_tokens_(std::clamp(engine.info().max_model_len / 4, 1, kSampleTokens)),
        report_(report) {}

  void complete(const std::string& prompt) {
    send(quote(prompt), "/v1/completions", {{"prompt", prompt}}, false);
  }

  void chat(const std::string& question) { send_message(quote(question), question, false); }

  /// Scores a document, given as one part, against a query. Both kinds of pooling model can.
  void score(std::string_view subject, const Json& part, bool is_optional) {
    const Json document = {{"content", Json::array({part})}};
    const Json body = {{"queries", "What is the capital of France?"}, {"documents", document}};
    send(subject, "/v1/score", body, is_optional);
  }

  void ask_about(std::string_view subject, const std::string& part, const char* url) {
    const Json media = {{"type", part}, {part, {{"url", url}}}};
    const Json question = {{"type", "text"}, {"text", "What color is this?"}};
    send_message(subject, Json::array({media, question}), true);
  }

 private:
  void send_message(std::string_view subject, const Json& content, bool is_optional) {
    const Json message = {{"role", "user"}, {"content", content}};
    send(subject, "/v1/chat/completions", {{"messages", Json::array({message})}}, is_optional);
  }

  /// Flags may rule an optional request out, so its refusal is only a warning.
  void send(std::string_view subject, std::string path, Json body, bool is_optional) {
    body["max_tokens"] = max_tokens_;
    body["temperature"] = 0;
    auto reply = std::make_shared<AwaitedReply>();
    std::future<http::Response> future = reply->future();
    api_.handle({.method = "POST", .path = std::move(path), .body = body.dump()}, std::move(reply));
    const http::Response response = future.get();
    const Json answer = Json::parse(response.body);
    if (response.status == 200 && answer.contains("data")) {
      const auto score = answer.at("data").at(0).at("score").get<double>();
      return report_.pass(fmt::format("{} scored {:.3f} for a question on France", subject, score));
    }
    if (response.status == 200) {
      return report_.pass(
          fmt::format("{} gave {}", subject, quote(text_of_choice(answer.at("choices").at(0)))));
    }
    const auto error = answer.at("error").at("message").get<std::string>();
    if (is_optional && response.status < 500) {
      report_.warn(fmt::format("{} was refused: {}", subject, error));
    } else {
      report_.fail(fmt::format("{} failed: {}", subject, error));
    }
  }

  http::Handler api_;
  int max_tokens_;
  DoctorReport& report_;
};

}  // namespace

void run_sample_requests(Engine& engine, const ServeOptions& options, DoctorReport& report) {
  const ModelInfo& model = engine.info();
  SampleSender sender(engine, options, report);
  if (model.pooling) {
    const char* answer = "The capital of France is Paris.";
    sender.score(quote(answer), {{"type", "text"}, {"text", answer}}, false);
    if (model.media) sender.score("A red picture", {{"image_url", kSamplePicture}}, true);
    return;
  }
  if (!model.chat_template) return sender.complete("The capital of France is");
  sender.chat("What is the capital of France?");
  if (!model.media) return;
  sender.ask_about("A red picture", "image_url", kSamplePicture);
  if (!model.media->video_marker().empty()) {
    sender.ask_about("A red clip", "video_url", kSampleClip);
  }
}

}  // namespace foveal::cli
