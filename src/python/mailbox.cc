#include "python/mailbox.h"

#include <utility>

namespace foveal::python {

class Mailbox::Listener final : public ReplyListener {
 public:
  Listener(Mailbox& mailbox, int64_t id, bool streams)
      : mailbox_(&mailbox), id_(id), streams_(streams) {}

  void on_start(std::vector<PreparedPrompt> prompts) override {
    mailbox_->post(id_, {.prompt = std::move(prompts.front())});
  }

  void on_delta(ChoiceDelta delta) override {
    ChoiceDelta& sum = held_.choices[delta.index];
    sum.append(std::move(delta));
    if (streams_) send();
  }

  void on_finish(const Usage& usage) override {
    held_.usage = usage;
    held_.finish_time = std::chrono::steady_clock::now();
    send();
  }

  void on_error(std::exception_ptr error) override {
    held_.error = std::move(error);
    send();
  }

 private:
  void send() { mailbox_->post(id_, std::exchange(held_, {})); }

  Mailbox* mailbox_;
  int64_t id_;
  bool streams_;
  PendingEvent held_;
};

std::shared_ptr<ReplyListener> Mailbox::open(int64_t id, bool streams,
                                             std::shared_ptr<Cancellation> cancellation) {
  const std::lock_guard lock(mutex_);
  open_[id] = std::move(cancellation);
  return std::make_shared<Listener>(*this, id, streams);
}

void Mailbox::cancel(int64_t id) {
  std::unique_lock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) return;
  const std::shared_ptr<Cancellation> cancellation = found->second;
  lock.unlock();
  cancellation->cancel();
}

Mailbox::PendingEvents Mailbox::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return closed_ || !queued_.empty(); });
  return std::exchange(queued_, {});
}

void Mailbox::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

void Mailbox::post(int64_t id, PendingEvent news) {
  const std::lock_guard lock(mutex_);
  PendingEvent& pending = queued_[id];
  if (news.prompt) pending.prompt = std::move(news.prompt);
  for (auto& [index, delta] : news.choices) pending.choices[index].append(std::move(delta));
  pending.usage = news.usage;
  pending.finish_time = news.finish_time;
  pending.error = news.error;
  if (news.usage || news.error) open_.erase(id);
  changed_.notify_one();
}

}  // namespace foveal::python
