#include "server/api/service.h"

#include <charconv>
#include <utility>

#include "net/url.h"
#include "server/api/reply_members.h"

namespace foveal {
namespace {

constexpr const char* kRankHeader = "X-data-parallel-rank";

std::optional<int> pinned_rank(const http::Request& request) {
  const std::optional<std::string_view> text = request.header(kRankHeader);
  if (!text || text->empty()) return std::nullopt;
  int rank = 0;
  const auto [stop, error] = std::from_chars(text->begin(), text->end(), rank);
  if (error == std::errc() && stop == text->end()) return rank;
  throw bad_value(kRankHeader, "must be the number of a replica, such as 0, not {}", quote(*text));
}

/// An ORCA load report, by which a proxy such as Envoy balances its back ends.
std::string load_report(const SchedulerStats& stats, bool as_json) {
  if (as_json) {
    return fmt::format(
        R"(JSON {{"named_metrics": {{"kv_cache_usage_perc": {:.6f}, "num_requests_waiting": {}.0}}}})",
        stats.held_share, stats.waiting);
  }
  return fmt::format(
      "TEXT named_metrics.kv_cache_usage_perc={:.6f}, named_metrics.num_requests_waiting={}.0",
      stats.held_share, stats.waiting);
}

}  // namespace

ApiService::ApiService(Engine& engine, const ChatOptions& chat, ApiOptions options)
    : engine_(&engine), options_(std::move(options)), chat_options_(chat), chat_(engine, chat) {
  FOVEAL_CHECK(!options_.served_model_names.empty());
}

void ApiService::identify(Call& call, InferenceRequest& request) {
  ReplyOptions& reply = request.reply;
  if (reply.request_id.empty() || call.request.header(kRequestIdHeader)) {
    reply.request_id = checked_request_id(call.id, kRequestIdHeader);
  }
  request.params.request_id = reply.request_id;
  request.params.is_streamed = reply.stream;
  request.params.data_parallel_rank = pinned_rank(call.request);
  request.prompts.caller = call.caller;

  // A proxy adds this header, so a format that is not known must not fail the client's request.
  const std::string format =
      ascii_lowercase(call.request.header("endpoint-load-metrics-format").value_or(""));
  if (format != "text" && format != "json") return;
  call.exchange.add_headers([this, as_json = format == "json"] {
    return http::Headers{{"endpoint-load-metrics", load_report(chat_.load().scheduler, as_json)}};
  });
}

std::shared_ptr<ReplyListener> ApiService::listener_for(const Call& call, const ReplyOptions& reply,
                                                        std::unique_ptr<ReplyWriter> writer) {
  return reply.stream ? call.exchange.streamed_reply(std::move(writer))
                      : call.exchange.whole_reply(std::move(writer), chat_);
}

std::shared_ptr<ReplyListener> ApiService::counted(std::shared_ptr<ReplyListener> listener) {
  ++open_requests_;
  ReplyListener* const pointer = listener.get();
  return {pointer, [this, listener = std::move(listener)](ReplyListener*) { --open_requests_; }};
}

void ApiService::generate(
    Call& call, InferenceRequest request,
    const std::function<std::unique_ptr<ReplyWriter>(ReplyOptions)>& make_writer) {
  identify(call, request);
  auto listener = listener_for(call, request.reply, make_writer(request.reply));
  chat_.generate(std::move(request), call.cancellation, counted(std::move(listener)));
}

void ApiService::send_tokens(const Call& call, InferenceRequest request,
                             std::function<void(JsonWriter&, const Prompt&)> describe) {
  request.prompts.caller = call.caller;
  const Exchange& exchange = call.exchange;
  chat_.tokenize(
      std::move(request), call.cancellation,
      [exchange, describe = std::move(describe)](const std::vector<PreparedPrompt>& prompts) {
        std::string out;
        JsonWriter json(out);
        describe(json.begin_object(), *prompts.front().prompt);
        write_media_report(json, prompts.front().media_report);
        json.end_object();
        exchange.send_json(200, std::move(out));
      },
      [exchange](const std::exception_ptr& error) { exchange.send_error(ApiError::from(error)); });
}

}  // namespace foveal
