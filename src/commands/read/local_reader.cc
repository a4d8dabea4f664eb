#include <malloc.h>

#include <algorithm>
#include <utility>

#include "base/system.h"
#include "chat/chat_service.h"
#include "commands/read/page_reader.h"
#include "net/url.h"
#include "server/api/openai/requests.h"

namespace foveal::cli {
namespace {

PageResult result_of_error(const std::exception_ptr& thrown, const Engine& engine) {
  if (const std::optional<std::string> failure = engine.failure()) {
    return {.error = "the engine stopped: " + *failure, .ends_run = true};
  }
  try {
    std::rethrow_exception(thrown);
  } catch (const RequestError& error) {
    return PageResult::refused(error.field(), error.what());
  } catch (const std::exception& error) {
    return {.error = error.what()};
  }
}

/// Gathers one reply. It does not keep the prompt, which holds the page's pixels.
class PageListener final : public ReplyListener {
 public:
  PageListener(const Engine& engine, PageReader::Done done)
      : engine_(&engine), done_(std::move(done)) {}

  void on_start(std::vector<PreparedPrompt> /*prompts*/) override {}

  void on_delta(ChoiceDelta delta) override {
    result_.text += delta.text;
    result_.reasoning += delta.reasoning;
    if (!delta.ending) return;
    result_.finish_reason = name_of(delta.ending->reason);
    if (delta.ending->reason == Ending::Reason::kAbort) result_ = {.error = "it was cancelled"};
  }

  void on_finish(const Usage& /*usage*/) override { done_(std::move(result_)); }
  void on_error(std::exception_ptr error) override { done_(result_of_error(error, *engine_)); }

 private:
  const Engine* engine_;
  PageReader::Done done_;
  PageResult result_;
};

std::string file_url_of(const std::filesystem::path& path) {
  std::string url = "file://";
  for (const std::filesystem::path& name : std::filesystem::canonical(path).relative_path()) {
    url.append("/").append(percent_encode(name.native()));
  }
  return url;
}

/// Each page passes through several buffers of about 10 MB. glibc would give them back to the
/// kernel and fault them in again, which is a quarter of a page's time on the host.
void keep_page_buffers() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
}

/// Each request takes the path of a server's, but a page refers to its open document, so the file
/// is not read, hashed or parsed again.
class LocalReader final : public PageReader {
 public:
  explicit LocalReader(const ReadOptions& options)
      : options_(&options),
        engine_(load_engine(options.serve)),
        service_(*engine_, options.serve.chat) {
    keep_page_buffers();
  }

  int appetite() const override { return engine_->stats().running + pages_ahead_; }

  void read(const PageTask& task, Done done) override {
    const auto listener = std::make_shared<PageListener>(*engine_, std::move(done));
    try {
      service_.generate(request_for(task), std::make_shared<Cancellation>(), listener);
    } catch (...) {
      listener->on_error(std::current_exception());
    }
  }

 private:
  InferenceRequest request_for(const PageTask& task) const {
    Body body(options_->request_body(
        task.file->is_video ? R"({"video_url":""})" : R"({"image_url":""})", false));
    InferenceRequest request =
        read_chat_request(body, {&engine_->info(), &options_->serve.chat, &options_->serve.api});
    PromptRequest& prompts = request.prompts;
    FOVEAL_CHECK(prompts.conversation.has_value());
    Part& part = prompts.conversation->messages.back().parts.front();
    if (task.document) {
      part.document = task.document;
      part.page = task.page;
    } else {
      part.content = prompts.keep(file_url_of(task.file->path));
    }
    return request;
  }

  const ReadOptions* options_;
  const int pages_ahead_ = std::clamp(4 * usable_cores(), 8, 64);  // Being drawn, or queued.
  std::unique_ptr<Engine> engine_;
  ChatService service_;
};

}  // namespace

std::unique_ptr<PageReader> make_local_reader(const ReadOptions& options) {
  return std::make_unique<LocalReader>(options);
}

}  // namespace foveal::cli
