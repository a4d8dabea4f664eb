#include "server/http/http_server.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/resource.h>

#include <thread>
#include <vector>

#include "base/error.h"
#include "tests/server/http/loopback.h"

namespace foveal::http {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr std::string_view kGet = "GET /echo HTTP/1.1\r\n\r\n";
constexpr std::string_view kHold = "GET /hold HTTP/1.1\r\n\r\n";

std::string post_head(size_t length, std::string_view headers = "") {
  return fmt::format("POST /echo HTTP/1.1\r\nContent-Length: {}\r\n{}\r\n", length, headers);
}

size_t heap_bytes() {
  const struct mallinfo heap = mallinfo();  // NOLINT: glibc 2.28 has no mallinfo2.
  return static_cast<size_t>(heap.uordblks) + heap.hblkhd;
}

/// `/hold` passes its responder to the test, `/throw` throws, and other paths echo the request.
class HttpServer : public testing::Test {
 protected:
  struct Held {
    Request request;
    std::shared_ptr<Responder> responder;
  };

  void start() {
    server_.emplace(options_);
    serve();
  }

  void serve() {
    server_->start({[this](Request request, const std::shared_ptr<Responder>& responder) {
                      handle(std::move(request), responder);
                    },
                    [](int status, std::string_view message, std::string_view) {
                      return Response{status, {}, fmt::format("refused: {}", message)};
                    }});
  }

  RawClient send(std::string_view bytes) {
    if (!server_) start();
    RawClient client;
    EXPECT_TRUE(client.connect(server_->port()));
    client.send(bytes);
    return client;
  }

  std::shared_ptr<Responder> watched_responder() {
    std::shared_ptr<Responder> responder = held_.take().responder;
    responder->on_disconnect([this] { disconnects_.put(true); });
    return responder;
  }

  /// Also makes sure that the network thread has had a turn.
  void expect_healthy() { EXPECT_EQ(send(kGet).read_body(), "GET /echo "); }

  ServerOptions options_{.host = "127.0.0.1", .port = 0, .keep_alive = 100s, .access_log = false};
  Mailbox<Held> held_;
  Mailbox<bool> disconnects_;
  std::optional<Server> server_;

 private:
  void handle(Request request, const std::shared_ptr<Responder>& responder) {
    if (request.path == "/hold") return held_.put({std::move(request), responder});
    if (request.path == "/throw/late") responder->begin_stream(200, {});
    if (request.path.starts_with("/throw")) throw std::runtime_error("thrown on purpose");
    responder->send({200, {}, request.method + " " + request.path + " " + request.body});
  }
};

TEST_F(HttpServer, RequestAndReplyKeepAllTheirParts) {
  RawClient client =
      send("put /hold?a=1 HTTP/1.1\r\nX-A:  one \r\nx-a: two\r\nContent-Length: 2\r\n\r\nhi");
  const auto [request, responder] = held_.take();
  EXPECT_EQ(request.method, "PUT");
  EXPECT_EQ(request.body, "hi");
  EXPECT_EQ(request.header("x-A"), "one");
  EXPECT_EQ(request.header("X-B"), std::nullopt);
  EXPECT_THAT(request.peer, StartsWith("127.0.0.1:"));
  responder->send({404, {{"X-Reply", "yes"}}, "gone"});
  EXPECT_THAT(client.read_until("gone"),
              AllOf(StartsWith("HTTP/1.1 404 Not Found\r\n"),
                    EndsWith("\r\nX-Reply: yes\r\nContent-Length: 4\r\n\r\ngone")));
}

TEST_F(HttpServer, AWholeUrlAsTargetGivesItsPath) {
  EXPECT_EQ(send("GET http://localhost:1/a/b?c=/d HTTP/1.1\r\n\r\n").read_body(), "GET /a/b ");
}

TEST_F(HttpServer, PipelinedRequestsAreAnsweredInOrder) {
  std::string requests(kHold);
  for (int i = 0; i < 500; ++i) requests += fmt::format("{}{:3}\r\n", post_head(3), i);
  RawClient client = send(requests);
  held_.take().responder->send({.body = "first"});
  EXPECT_EQ(client.read_body(), "first");
  for (int i = 0; i < 500; ++i) ASSERT_EQ(client.read_body(), fmt::format("POST /echo {:3}", i));
}

TEST_F(HttpServer, ALargeRequestMayWaitBehindAnother) {
  const std::string body(8 << 20, 'x');
  RawClient client = send(kHold);
  const std::jthread sender([&] { client.send(post_head(body.size()) + body); });
  const std::shared_ptr<Responder> responder = held_.take().responder;
  std::this_thread::sleep_for(100ms);
  responder->send({.body = "first"});
  EXPECT_EQ(client.read_body(), "first");
  EXPECT_TRUE(client.read_body() == "POST /echo " + body);
}

TEST_F(HttpServer, AChunkedRequestMayBeSplitAnywhere) {
  constexpr std::string_view kRequest =
      "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
      "3;note=1\r\nabc\r\nA\r\n0123456789\r\n0\r\nTrailer-Field: x\r\n\r\n";
  for (size_t split = 0; split < kRequest.size(); ++split) {
    RawClient fresh = send(kRequest.substr(0, split));
    expect_healthy();
    fresh.send(kRequest.substr(split));
    ASSERT_EQ(fresh.read_body(), "POST /echo abc0123456789") << split;
  }
}

TEST_F(HttpServer, AClientThatAsksIsToldToContinue) {
  RawClient client = send(post_head(2, "Expect: 100-Continue\r\n"));
  EXPECT_EQ(client.read_head(), "HTTP/1.1 100 Continue\r\n\r\n");
  client.send("hi");
  EXPECT_EQ(client.read_body(), "POST /echo hi");
}

TEST_F(HttpServer, HeadAndNoContentRepliesHaveNoBody) {
  RawClient client =
      send(fmt::format("HEAD /echo HTTP/1.1\r\n\r\nHEAD /hold HTTP/1.1\r\n\r\n{}{}", kHold, kGet));
  const std::shared_ptr<Responder> stream = held_.take().responder;
  stream->begin_stream(200, {});
  stream->write("unseen");
  stream->end();
  held_.take().responder->send({204, {}, "unseen"});
  EXPECT_THAT(client.read_head(), HasSubstr("Content-Length: 11\r\n"));
  EXPECT_THAT(client.read_head(), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(client.read_head(), AllOf(StartsWith("HTTP/1.1 204"), Not(HasSubstr("Length"))));
  EXPECT_THAT(client.read_head(), StartsWith("HTTP/1.1 200"));
}

TEST_F(HttpServer, ConnectionsCloseWhenTheClientOrItsVersionSaysSo) {
  for (const char* request :
       {"GET / HTTP/1.0\r\n\r\n", "GET / HTTP/1.1\r\nConnection: close\r\n\r\n"}) {
    EXPECT_THAT(send(request).read_until_closed(),
                AllOf(HasSubstr("Connection: close\r\n"), EndsWith("GET / ")));
  }
}

TEST_F(HttpServer, AnOldClientMayKeepAliveButGetsAStreamWithoutChunks) {
  RawClient client = send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  EXPECT_THAT(client.read_until("GET / "), HasSubstr("Connection: keep-alive\r\n"));
  client.send("GET /hold HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  const std::shared_ptr<Responder> responder = held_.take().responder;
  responder->begin_stream(200, {});
  responder->write("one");
  responder->write("two");
  responder->end();
  EXPECT_THAT(client.read_until_closed(), EndsWith("Connection: close\r\n\r\nonetwo"));
}

TEST_F(HttpServer, AClientThatClosesItsOwnSideStillGetsAReadyReply) {
  RawClient client = send(fmt::format("{}{}last", kGet, post_head(4)));
  client.finish_sending();
  EXPECT_THAT(client.read_until_closed(), EndsWith("POST /echo last"));
}

TEST_F(HttpServer, EachPieceOfAStreamArrivesBeforeTheNextIsWritten) {
  RawClient client = send(kHold);
  const std::shared_ptr<Responder> responder = watched_responder();
  responder->begin_stream(200, {});
  EXPECT_THAT(client.read_head(), HasSubstr("Transfer-Encoding: chunked\r\n"));
  responder->write("");
  responder->write("seventeen letters");
  EXPECT_EQ(client.read_until("letters\r\n"), "11\r\nseventeen letters\r\n");
  responder->end();
  responder->write("too late");
  EXPECT_EQ(client.read_head(), "0\r\n\r\n");
  client.send(kGet);
  EXPECT_THAT(client.read_head(), StartsWith("HTTP/1.1 200"));
  server_->stop();
  EXPECT_TRUE(disconnects_.empty());
}

TEST_F(HttpServer, ABurstOfWritesArrivesWholeAndInOrder) {
  RawClient client = send(kHold);
  const std::shared_ptr<Responder> responder = held_.take().responder;
  responder->begin_stream(200, {});
  std::string expected;
  for (int i = 10000; i < 60000; ++i) {
    responder->write(std::to_string(i));
    expected += "5\r\n" + std::to_string(i) + "\r\n";
  }
  responder->end();
  client.read_head();
  EXPECT_TRUE(client.read_head() == expected + "0\r\n\r\n");
}

TEST_F(HttpServer, HeadersCannotAddLinesOrChangeTheFraming) {
  RawClient client = send(kHold);
  const Headers headers = {
      {"X-Id", "a\r\nInjected: 1"}, {"Bad\r\nInjected", "1"}, {"content-length", "99"}};
  held_.take().responder->send({200, headers, "ok"});
  EXPECT_THAT(client.read_head(),
              EndsWith("GMT\r\nX-Id: a  Injected: 1\r\nContent-Length: 2\r\n\r\n"));
}

TEST_F(HttpServer, MalformedRequestsAreRefusedAndEndTheirConnection) {
  for (const char* request : {
           "hello there\r\n\r\n",
           "\x16\x03\x01\x02",  // The start of a TLS handshake.
           "GET / HTTP/2.0\r\n\r\n",
           "GET / HTTP/1.1\r\nNo colon\r\n\r\n",
           "POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
           "POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
           "POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
           "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n",
           "POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n",
           "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n",
       }) {
    EXPECT_THAT(send(request + std::string(kGet)).read_until_closed(),
                AllOf(StartsWith("HTTP/1.1 400"), HasSubstr("refused: "), Not(HasSubstr("200 OK"))))
        << request;
  }
}

TEST_F(HttpServer, EndlessLinesAreRefused) {
  const std::string endless(1 << 20, 'a');
  const std::string chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  EXPECT_THAT(send("GET /" + endless).read_head(), StartsWith("HTTP/1.1 431"));
  EXPECT_THAT(send("GET / HTTP/1.1\r\nX: " + endless).read_head(), StartsWith("HTTP/1.1 431"));
  EXPECT_THAT(send(chunked + "0\r\nX: " + endless).read_head(), StartsWith("HTTP/1.1 431"));
  EXPECT_THAT(send(chunked + "1;" + endless).read_head(), StartsWith("HTTP/1.1 400"));
}

TEST_F(HttpServer, ABodyOverTheLimitIsRefusedReadably) {
  options_.max_body_bytes = 1000;
  const auto too_large = AllOf(StartsWith("HTTP/1.1 413"), HasSubstr("1000 bytes"));
  EXPECT_THAT(send(post_head(1000) + std::string(1000, 'x')).read_head(),
              StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(send(post_head(1001, "Expect: 100-continue\r\n")).read_until_closed(), too_large);
  // Most clients send the whole body before they read.
  EXPECT_THAT(send(post_head(16 << 20) + std::string(16 << 20, 'x')).read_until_closed(),
              too_large);
  const std::string chunk = "200\r\n" + std::string(0x200, 'x') + "\r\n";
  EXPECT_THAT(send("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk + chunk)
                  .read_until_closed(),
              too_large);
}

TEST_F(HttpServer, APromisedBodyTakesNoMemoryUntilItComes) {
  options_.max_body_bytes = 0;
  expect_healthy();
  const size_t before = heap_bytes();
  RawClient client = send(post_head(1 << 30, "Expect: 100-continue\r\n") + "a start");
  EXPECT_THAT(client.read_head(), StartsWith("HTTP/1.1 100"));
  EXPECT_LT(heap_bytes(), before + (1 << 20));
}

TEST_F(HttpServer, AHandlerThatThrowsCostsOnlyItsRequest) {
  RawClient client = send(fmt::format("GET /throw HTTP/1.1\r\n\r\n{}", kGet));
  EXPECT_THAT(client.read_until("cause"), StartsWith("HTTP/1.1 500"));
  EXPECT_EQ(client.read_body(), "GET /echo ");
  EXPECT_THAT(send("GET /throw/late HTTP/1.1\r\n\r\n").read_until_closed(),
              EndsWith("chunked\r\n\r\n"));
}

TEST_F(HttpServer, DroppingTheResponderClosesTheConnection) {
  RawClient client = send(kHold);
  held_.take();
  EXPECT_EQ(client.read_until_closed(), "");
}

TEST_F(HttpServer, AClientThatLeavesIsNoticedWhetherQueuedOrStreaming) {
  for (const bool streaming : {false, true}) {
    std::optional<RawClient> client = send(fmt::format("{}{}", kHold, kGet));
    const std::shared_ptr<Responder> responder = watched_responder();
    if (streaming) responder->begin_stream(200, {});
    client.reset();
    disconnects_.take();
    responder->write("to nobody");
    responder->end();
    responder->send({});
    EXPECT_TRUE(disconnects_.empty());

    bool told_at_once = false;
    responder->on_disconnect([&] { told_at_once = true; });
    EXPECT_TRUE(told_at_once);
  }
}

TEST_F(HttpServer, TheDisconnectCallbackIsReleasedWhenTheReplyEnds) {
  const RawClient client = send(kHold);
  const std::shared_ptr<Responder> responder = held_.take().responder;
  const auto captured = std::make_shared<int>();
  responder->on_disconnect([captured, responder] {});
  responder->send({});
  EXPECT_EQ(captured.use_count(), 1);
}

TEST_F(HttpServer, AClientTooFarBehindAStreamIsDropped) {
  options_.max_unsent_bytes = 1 << 20;
  const RawClient client = send(kHold);
  const std::shared_ptr<Responder> responder = watched_responder();
  responder->begin_stream(200, {});
  for (int i = 0; i < 1000; ++i) responder->write(std::string(64 << 10, 'x'));
  EXPECT_TRUE(disconnects_.take());
}

TEST_F(HttpServer, StalledClientsTimeOutButASlowReplyDoesNot) {
  options_.stall_timeout = 500ms;
  options_.keep_alive = 1s;
  RawClient patient = send(kHold);
  const std::shared_ptr<Responder> slow = held_.take().responder;
  const RawClient not_reading = send(kHold);
  const std::shared_ptr<Responder> unread = watched_responder();
  unread->begin_stream(200, {});
  unread->write(std::string(32 << 20, 'x'));
  RawClient in_header = send("GET / HTT");
  RawClient in_body = send(post_head(10) + "half");
  RawClient silent = send("");
  RawClient idle = send(kGet);

  EXPECT_THAT(in_header.read_until_closed(), StartsWith("HTTP/1.1 408"));
  EXPECT_THAT(in_body.read_until_closed(), StartsWith("HTTP/1.1 408"));
  EXPECT_EQ(silent.read_until_closed(), "");
  EXPECT_THAT(idle.read_until_closed(), EndsWith("GET /echo "));
  EXPECT_TRUE(disconnects_.take());
  slow->send({.body = "at last"});
  EXPECT_EQ(patient.read_body(), "at last");
}

TEST_F(HttpServer, IdleStreamsAreCheapEvenAfterLargeBodies) {
  constexpr size_t kStreams = 400;
  constexpr size_t kBodyBytes = 100'000;
  const std::string request = fmt::format("POST /hold HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}",
                                          kBodyBytes, std::string(kBodyBytes, 'x'));
  expect_healthy();
  const size_t before = heap_bytes();
  std::vector<RawClient> clients;
  std::vector<std::shared_ptr<Responder>> responders;
  for (size_t i = 0; i < kStreams; ++i) {
    clients.push_back(send(request));
    responders.push_back(watched_responder());
    responders.back()->begin_stream(200, {});
    clients.back().read_head();
  }
  EXPECT_LT(heap_bytes(), before + kStreams * (8 << 10));
  clients.clear();
  for (size_t i = 0; i < kStreams; ++i) disconnects_.take();
}

TEST_F(HttpServer, TooManyHeadersAreRefused) {
  options_.max_header_count = 2;
  EXPECT_THAT(send(post_head(0, "A: 1\r\n")).read_head(), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(send(post_head(0, "A: 1\r\nB: 2\r\n")).read_until_closed(),
              AllOf(StartsWith("HTTP/1.1 431"), HasSubstr("--h11-max-header-count")));
}

TEST_F(HttpServer, PastTheLimitOnConnectionsOnlyProbesAreAnswered) {
  options_.max_connections = 1;
  RawClient busy = send(kHold);
  const std::shared_ptr<Responder> responder = held_.take().responder;
  EXPECT_THAT(send(post_head(0)).read_until_closed(),
              AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("FOVEAL_HTTP_MAX_CONNECTIONS")));
  EXPECT_THAT(send(kGet).read_until_closed(), EndsWith("GET /echo "));
  responder->send({.body = "unharmed"});
  EXPECT_EQ(busy.read_body(), "unharmed");
}

TEST_F(HttpServer, IdleAndStalledClientsMakeWayForOthers) {
  options_.max_connections = 1;
  options_.stall_timeout = 100s;
  RawClient stalled = send("GET / HTT");
  const RawClient other = send(kHold);
  const Held held = held_.take();
  EXPECT_THAT(stalled.read_until_closed(), StartsWith("HTTP/1.1 408"));
}

TEST_F(HttpServer, BodiesShareABudgetUntilTheApplicationLetsGo) {
  options_.max_pending_body_bytes = 1 << 20;
  options_.stall_timeout = 100s;
  const std::string body(1 << 20, 'x');
  const RawClient first = send("POST /hold HTTP/1.1\r\nContent-Length: 1048576\r\n\r\n" + body);
  Held held = held_.take();
  const auto is_full =
      AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("FOVEAL_HTTP_MAX_PENDING_BODY_SIZE"));
  EXPECT_THAT(send(post_head(100'000)).read_until_closed(), is_full);
  EXPECT_THAT(send("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nfffff\r\n" + body)
                  .read_until_closed(),
              is_full);
  EXPECT_EQ(send(post_head(5) + "small").read_body(), "POST /echo small");

  held.request.share.reset();
  EXPECT_THAT(send(post_head(2 << 20) + body).read_until_closed(), StartsWith("HTTP/1.1 408"));
  EXPECT_THAT(send(post_head(2 << 20) + body + body).read_head(), StartsWith("HTTP/1.1 200"));
}

TEST_F(HttpServer, ATrickleDoesNotKeepABodyAlive) {
  options_.stall_timeout = 300ms;
  RawClient client = send(post_head(1 << 20));
  std::jthread trickle([&](const std::stop_token& stop) {
    try {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(20ms)) client.send("x");
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the server has closed.
    }
  });
  EXPECT_THAT(client.read_until("STALL_TIMEOUT"), StartsWith("HTTP/1.1 408"));
}

TEST_F(HttpServer, RunningOutOfDescriptorsOnlyDelaysNewClients) {
  RawClient established = send(kGet);
  established.read_body();
  RawClient waiting;
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_EQ(usual.rlim_cur, usual.rlim_max);
  const rlimit none{1, usual.rlim_max};  // At 0 even poll would fail.
  testing::internal::CaptureStderr();
  setrlimit(RLIMIT_NOFILE, &none);
  EXPECT_TRUE(waiting.connect(server_->port()));
  waiting.send(kGet);
  std::this_thread::sleep_for(300ms);
  established.send(kGet);
  EXPECT_EQ(established.read_body(), "GET /echo ");
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_EQ(waiting.read_body(), "GET /echo ");
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, HasSubstr("Too many open files"));
  EXPECT_EQ(std::ranges::count(log, '\n'), 1);
}

TEST_F(HttpServer, StoppingDeliversWhatWasSentAndCancelsTheRest) {
  RawClient answered = send(kHold);
  held_.take().responder->send({.body = std::string(8 << 20, 'x')});
  RawClient waiting = send(kHold);
  const std::shared_ptr<Responder> responder = watched_responder();
  std::thread stopper([&] { server_.reset(); });
  EXPECT_THAT(waiting.read_until_closed(), StartsWith("HTTP/1.1 503"));
  EXPECT_EQ(answered.read_body().size(), 8U << 20);
  stopper.join();
  EXPECT_TRUE(disconnects_.take());
  responder->send({.body = "after the server has gone"});
}

TEST_F(HttpServer, DrainingFinishesOpenRepliesAndTakesNoOtherRequest) {
  RawClient idle = send(kGet);
  idle.read_body();
  RawClient uploading = send(post_head(10, "Expect: 100-continue\r\n"));
  uploading.read_head();
  RawClient pipelining = send(std::string(kHold).append(kGet));
  const std::shared_ptr<Responder> responder = held_.take().responder;
  responder->begin_stream(200, {});

  server_->drain();
  EXPECT_FALSE(RawClient().connect(server_->port()));
  EXPECT_EQ(idle.read_until_closed(), "");
  EXPECT_THAT(uploading.read_until_closed(), StartsWith("HTTP/1.1 503"));
  EXPECT_EQ(server_->open_requests(), 1);
  responder->write("late");
  responder->end();
  EXPECT_THAT(pipelining.read_until_closed(), EndsWith("late\r\n0\r\n\r\n"));
  EXPECT_EQ(server_->open_requests(), 0);
}

TEST_F(HttpServer, StoppingDoesNotWaitForAClientThatNeverReads) {
  options_.stall_timeout = 24h;
  RawClient client = send(kHold);
  held_.take().responder->send({.body = std::string(32 << 20, 'x')});
  server_->stop();
  EXPECT_LT(client.read_until_closed().size(), 32U << 20);
}

TEST_F(HttpServer, ThePortIsHeldFromConstructionAndFreeAgainAfterStop) {
  server_.emplace(options_);
  options_.port = server_->port();
  const auto clash = [&] { const Server second(options_); };
  EXPECT_THAT(clash, ThrowsMessage<LoadError>(AllOf(HasSubstr("in use"), HasSubstr("--port"))));
  EXPECT_FALSE(RawClient().connect(options_.port));
  serve();
  EXPECT_THAT(clash, ThrowsMessage<LoadError>(HasSubstr("in use")));
  // The server closes first here, which leaves its port in TIME_WAIT.
  send("GET / HTTP/1.0\r\n\r\n").read_until_closed();
  server_->stop();
  start();
  expect_healthy();
}

TEST_F(HttpServer, HostNamesResolveAndABadPortIsNamed) {
  options_.host = "localhost";
  expect_healthy();
  options_.port = 70000;
  EXPECT_THAT([&] { const Server bad(options_); }, ThrowsMessage<LoadError>(HasSubstr("--port")));
}

TEST_F(HttpServer, Ipv6IsServedAndEveryInterfaceIsDualStack) {
  options_.host = "[::1]";
  try {
    start();
  } catch (const LoadError&) {
    GTEST_SKIP() << "this machine has no IPv6";
  }
  RawClient client(AF_INET6);
  ASSERT_TRUE(client.connect(server_->port()));
  client.send(kHold);
  EXPECT_THAT(held_.take().request.peer, StartsWith("[::1]:"));

  // Bound but never listening, so that the test is not reachable from outside.
  const BoundPort everywhere = bind_port(std::string(kEveryInterface), 0);
  int only_ipv6 = 1;
  socklen_t size = sizeof only_ipv6;
  getsockopt(everywhere.sockets.at(0).get(), IPPROTO_IPV6, IPV6_V6ONLY, &only_ipv6, &size);
  EXPECT_EQ(only_ipv6, 0);
}

TEST_F(HttpServer, EachRequestLogsOneLineWithoutItsQuery) {
  options_.access_log = true;
  testing::internal::CaptureStderr();
  send("GET /a?key=secret HTTP/1.1\r\n\r\nnonsense\r\n\r\n").read_until_closed();
  std::optional<RawClient> leaving = send(kHold);
  const std::shared_ptr<Responder> responder = watched_responder();
  leaving.reset();
  disconnects_.take();
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(log, '\n'), 3);
  EXPECT_THAT(log, AllOf(HasSubstr("GET /a"), HasSubstr(" 200 "), HasSubstr(" 400 "),
                         HasSubstr("the client left"), Not(HasSubstr("secret"))));
}

}  // namespace
}  // namespace foveal::http
