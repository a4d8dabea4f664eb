// The environment variables that bound a request or a connection. The columns are those of Flag.

#include "cli/flag_table.h"
#include "cli/setters.h"

namespace foveal::cli {
namespace {

template <size_t RequestLimits::* kLimit, int64_t kMost = FlagValue::kMaxInt64>
void set_limit(ServeOptions& options, const FlagValue& value) {
  options.limits.*kLimit = value.size(1, kMost);
}

// Values are copied and freed by recursion, and xgrammar's stack grows with its limit.
constexpr int64_t kDeepestJsonLimit = 512;
constexpr int64_t kLargestGrammarLimit = 16 << 20;

constexpr Flag kLimitVariables[] = {
    {"FOVEAL_HTTP_MAX_CONNECTIONS", kInteger, kHonour, "16384",
     "The most open connections; further requests get 503.",
     [](ServeOptions& to, const FlagValue& value) { to.http.max_connections = value.integer(1); }},
    {"FOVEAL_HTTP_MAX_PENDING_BODY_SIZE", kSize, kHonour, "2G",
     "The most bytes of all requests that are arriving or being prepared; further ones get 503.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.max_pending_body_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"FOVEAL_HTTP_MAX_UNREAD_SIZE", kSize, kHonour, "16M",
     "The most bytes that a client may fall behind a stream.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.max_unsent_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"FOVEAL_HTTP_STALL_TIMEOUT", kNumber, kHonour, "60",
     "Seconds that a client may stall in sending a request or reading a reply.",
     [](ServeOptions& to, const FlagValue& value) { to.http.stall_timeout = duration_of(value); }},
    {"FOVEAL_MAX_JSON_DEPTH", kSize, kHonour, "128", "The most levels in a request or a schema.",
     set_limit<&RequestLimits::json_depth, kDeepestJsonLimit>},
    {"FOVEAL_MAX_JSON_VALUES", kSize, kHonour, "8M",
     "The most values in a request; a string, list or object counts as 8, and a key as 24.",
     set_limit<&RequestLimits::json_values>},
    {"FOVEAL_MAX_MESSAGES", kSize, kHonour, "32768",
     "The most messages in a request; also the most parts, and tool calls, in all of them.",
     set_limit<&RequestLimits::messages>},
    {"FOVEAL_MAX_TOOLS", kSize, kHonour, "4096", "The most tools in a request.",
     set_limit<&RequestLimits::tools>},
    {"FOVEAL_MAX_STOP_LENGTH", kSize, kHonour, "16K", "The most bytes in a stop string.",
     set_limit<&RequestLimits::stop_length>},
    {"VLLM_MAX_STOP_TOKEN_IDS", kSize, kHonour, "4096", "The most stop_token_ids in a request.",
     set_limit<&RequestLimits::stop_token_ids>},
    {"FOVEAL_MAX_LISTED_TOKENS", kSize, kHonour, "16M",
     "The most ids in logit_bias, allowed_token_ids and stop_token_ids, times the choices.",
     set_limit<&RequestLimits::listed_tokens>},
    {"VLLM_MAX_TOKENIZE_TOKENS", kInteger, kHonour, "", "The same as --max-tokenize-tokens.",
     set_max_tokenize_tokens},
    {"FOVEAL_MAX_REPLY_SIZE", kSize, kHonour, "1G",
     "The most bytes in a reply, at 8 for a token and 80 for a logprob.",
     set_limit<&RequestLimits::reply_size>},
    {"FOVEAL_MAX_TEMPLATE_STEPS", kSize, kHonour, "20m",
     "The most steps in rendering a chat template.", set_limit<&RequestLimits::template_steps>},
    {"FOVEAL_MAX_TEMPLATE_MEMORY", kSize, kHonour, "512M",
     "The most bytes for rendering a chat template; the text may take a quarter.",
     set_limit<&RequestLimits::template_memory>},
    {"FOVEAL_MAX_GRAMMAR_SIZE", kSize, kHonour, "1M",
     "The most bytes in a schema. The other limits on a grammar's size change in step.",
     set_limit<&RequestLimits::grammar_size, kLargestGrammarLimit>},
    {"FOVEAL_GRAMMAR_COMPILE_TIMEOUT", kNumber, kHonour, "60",
     "Seconds of CPU time for compiling one grammar.",
     [](ServeOptions& to, const FlagValue& value) { to.limits.grammar_time = duration_of(value); }},
};

}  // namespace

void set_max_tokenize_tokens(ServeOptions& options, const FlagValue& value) {
  const int64_t most = value.integer(-FlagValue::kMaxInt);
  options.limits.tokenize_tokens = most > 0 ? most : FlagValue::kMaxInt;
}

std::span<const Flag> limit_variables() { return kLimitVariables; }

}  // namespace foveal::cli
