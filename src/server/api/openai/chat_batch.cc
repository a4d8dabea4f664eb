#include "server/api/openai/chat_batch.h"

#include <mutex>
#include <utility>

#include "chat/output/reply_size.h"

namespace foveal {
namespace {

/// Gathers the replies of a batch's conversations, whose events come from several threads.
class ChatBatch {
 public:
  ChatBatch(size_t size, std::shared_ptr<Cancellation> cancellation,
            std::shared_ptr<ReplyListener> listener)
      : cancellation_(std::move(cancellation)), listener_(std::move(listener)), open_(size) {
    reply_.prompts.resize(size);
  }

  /// Only the prompt's tokens are kept. Its pixels hold a share of a budget, for which the batch's
  /// other conversations may be waiting.
  void start(int index, const PreparedPrompt& prompt) {
    const std::lock_guard lock(mutex_);
    reply_.prompts[index] = {
        .prompt = std::make_shared<const Prompt>(Prompt{.tokens = prompt.prompt->tokens}),
        .media_report = prompt.media_report};
    if (prompt.media_report) size_.add(static_cast<double>(prompt.media_report->size()));
  }

  void add(int index, ChoiceDelta delta) {
    delta.index = delta.prompt = index;
    const std::lock_guard lock(mutex_);
    size_.add_output(delta);
    reply_.add(std::move(delta));
  }

  void finish(const Usage& usage) {
    const std::lock_guard lock(mutex_);
    for (const auto count :
         {&Usage::prompt_tokens, &Usage::cached_tokens, &Usage::created_cache_tokens,
          &Usage::image_tokens, &Usage::video_tokens, &Usage::completion_tokens,
          &Usage::reasoning_tokens}) {
      reply_.usage.*count += usage.*count;
    }
    if (--open_ > 0 || !listener_) return;
    join_media_reports();
    listener_->on_start(std::move(reply_.prompts));
    for (ChoiceDelta& choice : reply_.choices) listener_->on_delta(std::move(choice));
    listener_->on_finish(reply_.usage);
  }

  void fail(const std::exception_ptr& error) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<ReplyListener> listener = std::exchange(listener_, nullptr);
    lock.unlock();
    if (listener) listener->on_error(error);
    cancellation_->cancel();
  }

 private:
  /// A reply has one list, which is its first prompt's.
  void join_media_reports() {
    if (!reply_.prompts.front().media_report) return;
    std::string all = "[";
    for (PreparedPrompt& prompt : reply_.prompts) {
      const auto list = std::exchange(prompt.media_report, nullptr);
      if (*list != "[]") all.append(all.size() > 1 ? "," : "").append(*list, 1, list->size() - 2);
    }
    all += ']';
    reply_.prompts.front().media_report = std::make_shared<const std::string>(std::move(all));
  }

  std::shared_ptr<Cancellation> cancellation_;
  std::mutex mutex_;
  std::shared_ptr<ReplyListener> listener_;  // Null once the batch has failed.
  size_t open_;
  Reply reply_;
  ReplySize size_;
};

class BatchMember : public ReplyListener {
 public:
  BatchMember(std::shared_ptr<ChatBatch> batch, int index, std::string echoed_text)
      : batch_(std::move(batch)), index_(index), echoed_text_(std::move(echoed_text)) {}

  void on_start(std::vector<PreparedPrompt> prompts) override {
    batch_->start(index_, prompts.front());
    batch_->add(index_, {.text = std::move(echoed_text_)});
  }
  void on_delta(ChoiceDelta delta) override { batch_->add(index_, std::move(delta)); }
  void on_finish(const Usage& usage) override { batch_->finish(usage); }
  void on_error(std::exception_ptr error) override { batch_->fail(error); }

 private:
  std::shared_ptr<ChatBatch> batch_;
  int index_;
  std::string echoed_text_;
};

}  // namespace

void generate_batch(ChatService& chat, std::vector<InferenceRequest> requests,
                    const std::shared_ptr<Cancellation>& cancellation,
                    std::shared_ptr<ReplyListener> listener) {
  const auto batch =
      std::make_shared<ChatBatch>(requests.size(), cancellation, std::move(listener));
  std::vector<std::shared_ptr<Cancellation>> each(requests.size());
  for (auto& own : each) own = std::make_shared<Cancellation>();
  cancellation->on_cancel([each] {
    for (const auto& own : each) own->cancel();
  });
  for (int i = 0; i < std::ssize(requests); ++i) {
    auto member = std::make_shared<BatchMember>(batch, i, std::move(requests[i].reply.echoed_text));
    chat.generate(std::move(requests[i]), each[i], std::move(member));
  }
}

}  // namespace foveal
