#include "checkpoint/hub_client.h"

#include <simdjson.h>

#include <utility>

#include "base/error.h"
#include "base/system.h"

namespace foveal::hub {
namespace {

using net::Failure;
using Kind = Failure::Kind;

constexpr uint64_t kMaxListingBytes = uint64_t{64} << 20;
constexpr size_t kMaxMessageBytes = 400;
constexpr std::chrono::seconds kLongestWait{600};  // The hub counts requests over five minutes.

std::optional<Listing> parse_listing(const std::string& text) {
  simdjson::dom::parser parser;
  parser.number_as_string(true);  // The model card may hold numbers of any size.
  const auto root = parser.parse(text);
  std::string_view commit;
  simdjson::dom::array files;
  if (root["sha"].get(commit) || !is_hex(commit, 40) || root["siblings"].get(files)) {
    return std::nullopt;
  }
  Listing listing{.commit = std::string(commit)};
  for (const simdjson::dom::element file : files) {
    if (std::string_view name; !file["rfilename"].get(name)) listing.files.emplace(name);
  }
  return listing;
}

std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

}  // namespace

bool is_plain_name(std::string_view text) {
  constexpr std::string_view kAllowed =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._";
  return !text.empty() && text[0] != '.' && text.find_first_not_of(kAllowed) == text.npos;
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

Client::Client(std::string model, std::optional<std::string> token)
    : endpoint_(environment("HF_ENDPOINT").value_or("https://huggingface.co")),
      model_(std::move(model)),
      token_(std::move(token)) {
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
}

Listing Client::list(const std::string& revision, std::chrono::seconds patience) const {
  net::Request request =
      request_for(fmt::format("api/models/{}/revision/{}", model_, percent_encode(revision)));
  request.timeout = patience;
  request.max_bytes = kMaxListingBytes;
  if (auto listing = parse_listing(send(request, revision).body)) return std::move(*listing);
  throw Failure(Kind::kLasting,
                fmt::format("{} is not a list of files; check HF_ENDPOINT and the proxy variables",
                            request.url.shown()));
}

RemoteFile Client::describe(const std::string& commit, const std::string& name) const {
  net::Request request = request_for(commit, name);
  request.head_only = true;
  // The hub describes a large file in its redirect to a CDN, whose own ETag is something else.
  request.should_follow = [](const net::Response& redirect, const Url&) {
    return !redirect.number("x-linked-size");
  };
  const net::Response response = send(request, commit);
  const std::string linked_etag = response.header("x-linked-etag");
  const auto linked_size = response.number("x-linked-size");
  RemoteFile file{.name = name,
                  .etag = bare_etag(linked_etag.empty() ? response.header("etag") : linked_etag),
                  .size = linked_size ? linked_size : response.number("content-length")};
  if (!linked_size && !response.header("content-encoding").empty()) file.size.reset();
  if (!is_plain_name(file.etag)) {
    throw Failure(Kind::kLasting, fmt::format("{} has the unusable ETag {}; check HF_ENDPOINT",
                                              request.url.shown(), quote(file.etag)));
  }
  return file;
}

void Client::read(const std::string& commit, const RemoteFile& file, uint64_t from,
                  const std::function<void(uint64_t, std::string_view)>& write,
                  const std::function<bool()>& cancelled) const {
  net::Request request = request_for(commit, file.name);
  request.first_byte = from;
  request.cancelled = cancelled;
  std::optional<uint64_t> offset;
  request.on_body = [&](const net::Response& response, std::string_view bytes) {
    if (!offset) {
      offset = response.status == 206 ? from : 0;
      if (response.status == 206 &&
          !response.header("content-range").starts_with(fmt::format("bytes {}-", from))) {
        throw Failure(Kind::kLasting, "the server sent another range than was asked for");
      }
    }
    write(*offset, bytes);
    *offset += bytes.size();
  };
  send(request, commit);
}

net::Request Client::request_for(const std::string& path) const {
  std::optional<Url> url = Url::parse(endpoint_ + "/" + path);
  if (!url) throw LoadError("HF_ENDPOINT is not an http(s) URL; write it as https://host");
  return {.url = std::move(*url), .bearer_token = token_};
}

net::Request Client::request_for(const std::string& commit, const std::string& name) const {
  return request_for(fmt::format("{}/resolve/{}/{}", model_, commit, name));
}

net::Response Client::send(const net::Request& request, const std::string& revision) const {
  net::Response response;
  try {
    response = net::fetch(request);
  } catch (const Failure& failure) {
    throw Failure(failure.kind(),
                  fmt::format("{}: {}; check the network, the proxy variables and HF_ENDPOINT",
                              request.url.shown(), failure.what()));
  }
  if (response.ok() || response.is_redirect()) return response;
  const bool passing = response.status >= 500 || response.status == 408 || response.status == 429;
  std::string message = explain(response, revision);
  if (const std::string own = response.header("x-error-message"); !own.empty()) {
    message += fmt::format(" (the hub says {})", quote(own, kMaxMessageBytes));
  }
  const std::optional<std::chrono::seconds> wait = response.retry_after();
  if (passing && wait && *wait > kLongestWait) {
    throw Failure(Kind::kLasting, fmt::format("{}; it asks to wait {} s", message, wait->count()));
  }
  throw Failure(passing ? Kind::kTransient : Kind::kLasting, message, wait);
}

std::string Client::explain(const net::Response& refusal, const std::string& revision) const {
  const std::string code = refusal.header("x-error-code");
  const std::string_view login = token_ ? "check that the token in use is valid and may read it"
                                        : "set HF_TOKEN or run `hf auth login`";
  if (code == "RevisionNotFound") return "the hub has no such revision of it; check --revision";
  if (code == "GatedRepo") {
    return fmt::format("it is gated; accept its terms at https://huggingface.co/{}, then {}",
                       model_, login);
  }
  if (refusal.status == 429) {
    return fmt::format("the hub limits the rate of requests (status 429){}",
                       token_ ? "" : ", and allows more with HF_TOKEN");
  }
  if (refusal.status == 404 && code != "RepoNotFound" && revision != "main") {
    return fmt::format(
        "the hub answered with status 404 for its revision {}; check --revision, and the spelling "
        "of the model",
        quote(revision));
  }
  if (refusal.status == 401 || refusal.status == 403 || refusal.status == 404) {
    return fmt::format(
        "no folder has that name, and the hub answered with status {}; check the spelling, and if "
        "the model is private or gated, {}",
        refusal.status, login);
  }
  return fmt::format("the hub answered with status {}; try again later", refusal.status);
}

}  // namespace foveal::hub
