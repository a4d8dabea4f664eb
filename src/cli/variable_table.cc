// The environment variables that foveal reads. The columns are those of Flag.

#include <algorithm>
#include <iterator>
#include <vector>

#include "cli/flag_table.h"
#include "cli/setters.h"

namespace foveal::cli {
namespace {

constexpr Flag kVariables[] = {
    {"VLLM_API_KEY", kValue, kHonour, "", "The API key, unless --api-key is given.",
     [](ServeOptions& to, const FlagValue& value) { to.api.api_keys = value.texts(); }},
    {"FOVEAL_HOST", kValue, kHonour, "", "The address to listen on, unless --host is given.",
     [](ServeOptions& to, const FlagValue& value) { to.http.host = value.text(); }},
    {"VLLM_LOGGING_LEVEL", kValue, kHonour, "info", "The same as --log-level.", set_log_level},
    {"VLLM_LOG_STATS_INTERVAL", kNumber, kHonour, "10", "Seconds between the periodic log lines.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.logging.stats_interval = duration_of(value);
     }},
    {"NO_COLOR", kValue, kHonour, "", "Keeps colour out of a terminal. The log never has any."},
    {"CUDA_VISIBLE_DEVICES", kValue, kHonour, "", "The GPUs that may be used."},
    {"VLLM_NCCL_SO_PATH", kValue, kHonour, "",
     "The file of NCCL, if it is not on the loader's path."},
    {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", kNumber, kHonour, "",
     "Seconds after which a device that has not finished a step counts as lost. By default 300 on "
     "a GPU, and no limit on the CPU.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.step_timeout = duration_of(value); }},
    {"VLLM_ENGINE_READY_TIMEOUT_S", kNumber, kHonour, "600",
     "Seconds after which a load that gets no further fails. Each tensor starts them anew.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.load_timeout = duration_of(value); }},
    {"HF_TOKEN", kValue, kHonour, "",
     "The hub token, for gated and private models. By default the stored login."},
    {"HF_HUB_DISABLE_IMPLICIT_TOKEN", kSwitch, kHonour, "false",
     "Send the hub no token unless --hf-token is given."},
    {"HF_HOME HF_HUB_CACHE", kValue, kHonour, "", "Where the hub cache is."},
    {"HF_ENDPOINT", kValue, kHonour, "https://huggingface.co", "The hub to download from."},
    {"HF_HUB_OFFLINE", kSwitch, kHonour, "false", "Use only what is in the hub cache."},
    {"https_proxy http_proxy no_proxy", kValue, kHonour, "",
     "The proxy for the hub and for media URLs."},
    {"SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE", kValue, kHonour, "",
     "The authorities to trust when fetching, instead of the system's."},
    {"VLLM_ALLOW_LONG_MAX_MODEL_LEN", kSwitch, kHonour, "false",
     "Let --max-model-len exceed the model's.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.allow_long_max_model_len = value.is_on();
     }},
    {"VLLM_SKIP_MODEL_NAME_VALIDATION", kSwitch, kHonour, "false",
     "Answer requests that name any model.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.skip_model_name_validation = value.is_on();
     }},
    {"VLLM_SERVER_DEV_MODE", kSwitch, kHonour, "false", "Add the routes meant for development.",
     [](ServeOptions& to, const FlagValue& value) { to.api.dev_mode = value.is_on(); }},
    {"VLLM_ENFORCE_STRICT_TOOL_CALLING", kSwitch, kHonour, "true",
     "Hold tool calls to a grammar where the request or --tool-strict-level asks for it.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.output.enforce_strict_tool_calling = value.is_on();
     }},
    {"VLLM_HTTP_MAX_REQUEST_BODY_SIZE", kSize, kHonour, "512M",
     "The most bytes in a request; 0 for no limit.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.max_body_bytes = value.size(0, FlagValue::kMaxInt64);
     }},
    {"VLLM_HTTP_TIMEOUT_KEEP_ALIVE", kInteger, kHonour, "5",
     "Seconds that an idle connection stays open.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.keep_alive = std::chrono::seconds(value.integer(0));
     }},
    {"VLLM_IMAGE_FETCH_TIMEOUT", kNumber, kHonour, "5", "Seconds for one try at fetching an image.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.timeout = duration_of(value);
     }},
    {"VLLM_VIDEO_FETCH_TIMEOUT", kNumber, kHonour, "30",
     "Seconds for one try at fetching a video or a file part.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.video_fetch_timeout = duration_of(value);
     }},
    {"FOVEAL_VIDEO_DECODE_TIMEOUT", kNumber, kHonour, "300", "Seconds for decoding one video.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.video_decode_timeout = duration_of(value);
     }},
    {"FOVEAL_PDF_TIMEOUT", kNumber, kHonour, "20",
     "Seconds for opening a PDF, and for drawing each page.",
     [](ServeOptions& to, const FlagValue& value) { to.chat.pdf_timeout = duration_of(value); }},
    {"FOVEAL_MAX_PDF_MEMORY", kSize, kHonour, "1G",
     "The most bytes for a process that draws a PDF, beside the page's pixels.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_pdf_memory_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"VLLM_MEDIA_FETCH_MAX_RETRIES", kInteger, kHonour, "3", "The most tries at one URL.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.tries = std::max<int64_t>(1, value.integer(0, 100));
     }},
    {"VLLM_MEDIA_URL_ALLOW_REDIRECTS", kSwitch, kHonour, "true",
     "Follow redirects when fetching media.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.follow_redirects = value.is_on();
     }},
    {"VLLM_MEDIA_LOADING_THREAD_COUNT", kInteger, kHonour, "8",
     "Threads that decode media, and the most items of one request in work at once.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_threads = value.integer(1, 4096);
     }},
    {"VLLM_MAX_IMAGE_PIXELS", kSize, kHonour, "178956970", "The most pixels in an image.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.image_decoding.max_pixels = value.size(1, FlagValue::kMaxInt64);
     }},
    {"VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB", kInteger, kHonour, "256", "The most MiB behind one URL.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.max_bytes = value.integer(1) << 20;
     }},
    {"VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB", kInteger, kHonour, "256",
     "The most MiB of media in one request.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_request_download_bytes = value.integer(1) << 20;
     }},
    {"VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES", kSize, kHonour, "715827880",
     "The most bytes of decoded media in one request.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_request_decode_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"FOVEAL_MAX_FETCHED_MEDIA_BYTES", kSize, kHonour, "1G",
     "The most bytes of fetched media that wait to be decoded, over all requests.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_fetched_media_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"FOVEAL_MAX_DECODED_MEDIA_BYTES", kSize, kHonour, "4G",
     "The most bytes for decoding media and holding its pixels, over all requests.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_decoded_media_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"FOVEAL_MAX_VIDEO_FRAMES", kSize, kHonour, "4194304",
     "The most frames in a video, before sampling.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_video_frames = static_cast<int>(value.size(1, 1 << 26));
     }},
    {"VLLM_MAX_STOP_STRINGS", kInteger, kHonour, "64", "The most stop strings in a request.",
     [](ServeOptions& to, const FlagValue& value) { to.chat.max_stop_strings = value.integer(0); }},
    {"VLLM_MAX_N_SEQUENCES", kInteger, kHonour, "16384", "The largest n of a request.",
     [](ServeOptions& to, const FlagValue& value) { to.chat.max_n = value.integer(1); }},
    {"VLLM_MAX_COMPLETION_PROMPTS", kInteger, kHonour, "1024", "The most prompts in a request.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_completion_prompts = value.integer(1);
     }},
    {"VLLM_BATCH_INVARIANT", kSwitch, kRefuse},
    {"VLLM_USE_MODELSCOPE", kSwitch, kRefuse},
    {"VLLM_ALLOW_RUNTIME_LORA_UPDATING", kSwitch, kRefuse},
    {"VLLM_ENABLE_RESPONSES_API_STORE", kSwitch, kHonour, "false",
     "Keep responses in memory, for previous_response_id and background.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_responses_api_store = value.is_on();
     }},
    {"FOVEAL_MAX_STORED_RESPONSE_BYTES", kSize, kHonour, "512M",
     "The most bytes of stored responses and their conversations.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.max_stored_response_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"VLLM_DP_SIZE", kValue, kRefuse, "1", "pass --data-parallel-size"},
    {"VLLM_PLUGINS", kValue, kRefuse},
    {"VLLM_MAX_NUM_BAD_WORDS", kInteger, kHonour, "128", "The most bad_words in a request.",
     [](ServeOptions& to, const FlagValue& value) { to.chat.max_bad_words = value.integer(0); }},
    {"VLLM_MAX_BAD_WORDS_TOTAL_TOKENS", kInteger, kHonour, "1024",
     "The most tokens in a request's bad_words.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_bad_word_tokens = value.integer(0);
     }},
    {"VLLM_CHAT_TEMPLATE_RENDER_TIMEOUT", kValue, kRefuse, "30"},
    {"VLLM_*", kValue, kAccept},
};

}  // namespace

std::span<const Flag> environment_variables() {
  static const std::vector<Flag> all = [] {
    std::vector<Flag> rows(std::begin(kVariables), std::end(kVariables));
    // The last row takes every name that is left.
    rows.insert(rows.end() - 1, limit_variables().begin(), limit_variables().end());
    return rows;
  }();
  return all;
}

}  // namespace foveal::cli
