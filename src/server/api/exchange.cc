#include "server/api/exchange.h"

#include <utility>

namespace foveal {
namespace {

constexpr std::string_view kDone = "data: [DONE]\n\n";

class StreamedReply : public ReplyListener {
 public:
  StreamedReply(Exchange exchange, std::shared_ptr<http::Responder> responder,
                http::Headers headers, std::unique_ptr<ReplyFormat> format)
      : exchange_(std::move(exchange)),
        responder_(std::move(responder)),
        headers_(std::move(headers)),
        format_(std::move(format)) {}

  void on_start(std::vector<PreparedPrompt> prompts) override {
    prompts_ = std::move(prompts);
    responder_->begin_stream(200, std::move(headers_));
    streaming_ = true;
  }

  void on_delta(ChoiceDelta delta) override {
    const PreparedPrompt& prompt = prompts_[delta.prompt];
    responder_->write(format_->events(std::move(delta), prompt));
  }

  void on_finish(const Usage& usage) override { end(format_->usage_event(usage)); }

  void on_error(std::exception_ptr error) override {
    const ApiError reported = ApiError::from(error);
    streaming_ ? end("data: " + reported.json() + "\n\n") : exchange_.send_error(reported);
  }

 private:
  void end(std::string last_event) {
    last_event += kDone;
    responder_->write(std::move(last_event));
    responder_->end();
  }

  Exchange exchange_;
  std::shared_ptr<http::Responder> responder_;
  http::Headers headers_;
  std::unique_ptr<ReplyFormat> format_;
  std::vector<PreparedPrompt> prompts_;
  bool streaming_ = false;
};

class WholeReply : public ReplyListener, public std::enable_shared_from_this<WholeReply> {
 public:
  WholeReply(Exchange exchange, std::unique_ptr<ReplyFormat> format, ChatService& chat)
      : exchange_(std::move(exchange)), format_(std::move(format)), chat_(&chat) {}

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
      exchange_.send_json(200, format_->whole(reply_));
    } catch (...) {
      on_error(std::current_exception());
    }
  }

  Exchange exchange_;
  std::unique_ptr<ReplyFormat> format_;
  ChatService* chat_;
  Reply reply_;
};

}  // namespace

Exchange::Exchange(std::shared_ptr<http::Responder> responder, http::Headers headers)
    : responder_(std::move(responder)), headers_(std::move(headers)) {}

void Exchange::send_empty(int status) const {
  responder_->send({.status = status, .headers = headers_});
}

void Exchange::send_json(int status, std::string body, http::Headers headers) const {
  send(status, "application/json", std::move(body), std::move(headers));
}

void Exchange::send(int status, const char* content_type, std::string body,
                    http::Headers headers) const {
  headers.emplace_back("Content-Type", content_type);
  responder_->send(
      {.status = status, .headers = with(std::move(headers)), .body = std::move(body)});
}

void Exchange::send_error(const ApiError& error, http::Headers headers) const {
  send_json(error.status, error.json(), std::move(headers));
}

std::shared_ptr<Cancellation> Exchange::watch_client() const {
  auto cancellation = std::make_shared<Cancellation>();
  responder_->on_disconnect([cancellation] { cancellation->cancel(); });
  return cancellation;
}

std::shared_ptr<ReplyListener> Exchange::streamed_reply(std::unique_ptr<ReplyFormat> format) const {
  return std::make_shared<StreamedReply>(
      *this, responder_,
      with({{"Content-Type", "text/event-stream; charset=utf-8"}, {"Cache-Control", "no-cache"}}),
      std::move(format));
}

std::shared_ptr<ReplyListener> Exchange::whole_reply(std::unique_ptr<ReplyFormat> format,
                                                     ChatService& chat) const {
  return std::make_shared<WholeReply>(*this, std::move(format), chat);
}

http::Headers Exchange::with(http::Headers more) const {
  more.insert(more.end(), headers_.begin(), headers_.end());
  return more;
}

}  // namespace foveal
