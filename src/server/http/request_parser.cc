#include "server/http/request_parser.h"

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/error.hpp>
#include <limits>
#include <string>
#include <utility>

#include "base/system.h"

namespace foveal::http {
namespace {

namespace beast = boost::beast;

constexpr uint64_t kSpareBodyBytes = 64;  // Lets the JSON parser pad the body in place.

/// Returns the path of a request target, which from a proxy may be a whole URL.
std::string_view path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  const size_t scheme_end = target.find("://");
  if (target.starts_with('/') || scheme_end == std::string_view::npos) return target;
  const size_t path = target.find('/', scheme_end + 3);
  return path == std::string_view::npos ? "/" : target.substr(path);
}

}  // namespace

std::optional<std::string_view> Request::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (equal_ignoring_case(key, name)) return value;
  }
  return std::nullopt;
}

class RequestParser::Parser final : public beast::http::basic_parser<true> {
 public:
  Parser(const ServerOptions& options, std::shared_ptr<BodyBudget> budget)
      : options_(&options), budget_(std::move(budget)) {
    const uint64_t most = options.max_body_bytes;
    header_limit(options.max_header_bytes);
    body_limit(most == 0 ? std::numeric_limits<uint64_t>::max() : most);
    eager(true);
  }

  size_t feed(std::string_view bytes) {
    beast::error_code error;
    const size_t used = put(boost::asio::buffer(bytes.data(), bytes.size()), error);
    if (error && error != beast::http::error::need_more) throw explain(error);
    return used;
  }

  Request request;
  Framing framing;

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;
  using Field = beast::http::field;

  ProtocolError explain(const Code& error) const {
    if (error == beast::http::error::body_limit) {
      return {413, fmt::format("the request body is over this server's limit of {} ({} bytes); "
                               "send less, send media by URL, or raise "
                               "VLLM_HTTP_MAX_REQUEST_BODY_SIZE",
                               format_bytes(options_->max_body_bytes), options_->max_body_bytes)};
    }
    if (error == beast::http::error::header_limit) {
      return {431, fmt::format("the request's headers are over the limit of {}; send less, or "
                               "raise --h11-max-incomplete-event-size",
                               format_bytes(options_->max_header_bytes))};
    }
    return {400, fmt::format("the request is not valid HTTP/1.1: {}", error.message())};
  }

  void on_request_impl(beast::http::verb, Text method, Text target, int version, Code&) override {
    for (const char c : method) {
      request.method += c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
    }
    request.path = path_of(target);
    if (const size_t mark = target.find('?'); mark != Text::npos)
      request.query = target.substr(mark + 1);
    framing.head_only = request.method == "HEAD";
    framing.http_1_0 = version < 11;
  }

  void on_field_impl(Field field, Text name, Text value, Code&) override {
    // Beast would take such a body for the next request, or pass it on still encoded.
    if (field == Field::transfer_encoding && !equal_ignoring_case(value, "chunked")) {
      throw ProtocolError(400, fmt::format("Transfer-Encoding {} is not supported; use chunked "
                                           "or Content-Length",
                                           quote(value)));
    }
    if (request.headers.size() == options_->max_header_count) {
      throw ProtocolError(431, fmt::format("the request has more than {} headers; send fewer, or "
                                           "raise --h11-max-header-count",
                                           options_->max_header_count));
    }
    request.headers.emplace_back(name, value);
  }

  void on_header_impl(Code&) override {
    framing.keep_alive = keep_alive();
    if (!budget_ || is_done()) return;
    request.share = share_ = std::make_shared<BodyShare>(budget_);
    share_->require_fit(content_length().value_or(0));
  }

  size_t on_body_impl(Text bytes, Code&) override {
    // Allocate by the bytes received, so that a false Content-Length costs nothing. Large growth
    // steps keep the copying small.
    std::string& body = request.body;
    const uint64_t needed = body.size() + bytes.size();
    if (share_) share_->grow_to(needed);
    if (needed + kSpareBodyBytes > body.capacity()) {
      body.reserve(std::min(8 * needed, content_length().value_or(2 * needed)) + kSpareBodyBytes);
    }
    body.append(bytes.data(), bytes.size());
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t, Text bytes, Code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int, Text, int, Code&) override {}
  void on_trailer_field_impl(Field, Text, Text, Code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Code&) override {}
  void on_chunk_header_impl(uint64_t, Text, Code&) override {}
  void on_finish_impl(Code&) override {}

  const ServerOptions* options_;
  std::shared_ptr<BodyBudget> budget_;
  std::shared_ptr<BodyShare> share_;
};

RequestParser::RequestParser(const ServerOptions& options, std::shared_ptr<BodyBudget> budget)
    : parser_(std::make_unique<Parser>(options, std::move(budget))) {}

RequestParser::~RequestParser() = default;

size_t RequestParser::feed(std::string_view bytes) { return parser_->feed(bytes); }

bool RequestParser::has_header() const { return parser_->is_header_done(); }

bool RequestParser::is_done() const { return parser_->is_done(); }

bool RequestParser::expects_continue() const {
  return has_header() && !is_done() && !parser_->framing.http_1_0 &&
         equal_ignoring_case(parser_->request.header("Expect").value_or(""), "100-continue");
}

Request& RequestParser::request() { return parser_->request; }

Framing RequestParser::framing() const { return parser_->framing; }

}  // namespace foveal::http
