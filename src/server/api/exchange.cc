#include "server/api/exchange.h"

#include <utility>

namespace foveal {
namespace {

class WholeReply : public ReplyListener, public std::enable_shared_from_this<WholeReply> {
 public:
  WholeReply(Exchange exchange, std::unique_ptr<ReplyWriter> writer, ChatService& chat)
      : exchange_(std::move(exchange)), writer_(std::move(writer)), chat_(&chat) {}

  void on_start(std::vector<PreparedPrompt> prompts) override {
    reply_.prompts = std::move(prompts);
  }

  void on_delta(ChoiceDelta delta) override { reply_.add(std::move(delta)); }

  void on_finish(const Usage& usage) override {
    reply_.usage = usage;
    chat_->post([self = shared_from_this()] { self->send(); });
  }

  void on_error(std::exception_ptr error) override { exchange_.send_error(ApiError::from(error)); }

 private:
  void send() {
    try {
      exchange_.send_json(200, writer_->whole(reply_));
    } catch (...) {
      on_error(std::current_exception());
    }
  }

  Exchange exchange_;
  std::unique_ptr<ReplyWriter> writer_;
  ChatService* chat_;
  Reply reply_;
};

}  // namespace

class Exchange::Stream : public ReplyListener {
 public:
  Stream(Exchange exchange, std::unique_ptr<ReplyWriter> writer)
      : exchange_(std::move(exchange)), writer_(std::move(writer)) {}

  void on_start(std::vector<PreparedPrompt> prompts) override {
    prompts_ = std::move(prompts);
    exchange_.begin_events();
    streaming_ = true;
    write(writer_->opening_events(prompts_.front()));
  }

  void on_delta(ChoiceDelta delta) override {
    const PreparedPrompt& prompt = prompts_[delta.prompt];
    write(writer_->events(std::move(delta), prompt));
  }

  void on_finish(const Usage& usage) override { end(writer_->closing_events(usage)); }

  void on_error(std::exception_ptr error) override {
    const ApiError reported = ApiError::from(error);
    if (!streaming_) return exchange_.send_error(reported);
    if (exchange_.on_error_) exchange_.on_error_(reported);
    end(writer_->error_events(reported));
  }

 private:
  void write(std::string events) { exchange_.write_events(std::move(events)); }

  void end(std::string last_events) {
    write(std::move(last_events));
    exchange_.end_events();
  }

  Exchange exchange_;
  std::unique_ptr<ReplyWriter> writer_;
  std::vector<PreparedPrompt> prompts_;
  bool streaming_ = false;
};

Exchange::Exchange(std::shared_ptr<http::Responder> responder, http::Headers headers,
                   ErrorShape error_shape)
    : responder_(std::move(responder)), headers_(std::move(headers)), error_shape_(error_shape) {}

void Exchange::send_json(int status, std::string body) const {
  send({status, {{"Content-Type", "application/json"}}, std::move(body)});
}

void Exchange::send(http::Response response) const {
  response.headers = with(std::move(response.headers));
  responder_->send(std::move(response));
}

void Exchange::send_error(const ApiError& error, http::Headers headers) const {
  if (on_error_) on_error_(error);
  headers.emplace_back("Content-Type", "application/json");
  send({error.status, std::move(headers), error.json(error_shape_), error.reason()});
}

void Exchange::begin_events() const {
  responder_->begin_stream(200, with({{"Content-Type", "text/event-stream; charset=utf-8"},
                                      {"Cache-Control", "no-cache"}}));
}

void Exchange::write_events(std::string events) const {
  if (!events.empty()) responder_->write(std::move(events));
}

std::shared_ptr<Cancellation> Exchange::watch_client() const {
  auto cancellation = std::make_shared<Cancellation>();
  responder_->on_disconnect([cancellation] { cancellation->cancel(); });
  return cancellation;
}

std::shared_ptr<ReplyListener> Exchange::streamed_reply(std::unique_ptr<ReplyWriter> writer) const {
  return std::make_shared<Stream>(*this, std::move(writer));
}

std::shared_ptr<ReplyListener> Exchange::whole_reply(std::unique_ptr<ReplyWriter> writer,
                                                     ChatService& chat) const {
  return std::make_shared<WholeReply>(*this, std::move(writer), chat);
}

http::Headers Exchange::with(http::Headers more) const {
  more.insert(more.end(), headers_.begin(), headers_.end());
  if (!late_headers_) return more;
  for (auto& header : late_headers_()) more.push_back(std::move(header));
  return more;
}

}  // namespace foveal
