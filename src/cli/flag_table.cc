// Every flag of `foveal serve` and every variable that it reads. Parsing, help and refusals all
// come from here. The columns are those of Flag.

#include <algorithm>
#include <array>

#include "cli/flags.h"
#include "cli/setters.h"

namespace foveal::cli {
namespace {

using enum Flag::Kind;
using enum Flag::Treatment;

std::chrono::milliseconds timeout_of(const FlagValue& value) {
  return std::chrono::milliseconds(static_cast<int64_t>(value.number(0.001, 86400) * 1000));
}

constexpr Flag kModel[] = {
    {"--model", kValue, kHonour, "", "A folder or a hub id; the same as MODEL.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.model = value.text(); }},
    {"--config", kValue, kHonour, "",
     "A YAML file whose keys are flag names. The command line overrides it."},
    {"--revision", kValue, kHonour, "main", "The branch, tag or commit to download.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.hub.revision = value.optional_text();
     }},
    {"--tokenizer", kValue, kHonour, "", "A folder or a hub id to take the tokenizer from instead.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.tokenizer = value.optional_text(); }},
    {"--tokenizer-revision", kValue, kHonour, "", "The revision of the tokenizer.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.tokenizer_revision = value.optional_text();
     }},
    {"--download-dir", kValue, kHonour, "", "Download here instead of into the hub cache.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.hub.download_dir = value.optional_text();
     }},
    {"--hf-token", kOptionalValue, kHonour, "",
     "The hub token, instead of HF_TOKEN or the stored login.",
     [](ServeOptions& to, const FlagValue& value) {
       if (value.optional_text() && !parse_switch(value.text())) to.engine.hub.token = value.text();
     }},
    {"--hf-overrides", kJson, kHonour, "", "Merged into the model's config.json.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.hf_overrides = json_text(value); }},
    {"--load-format", kValue, kHonour, "auto", "auto, safetensors, or dummy for random weights.",
     set_load_format},
    {"--dtype", kValue, kHonour, "auto",
     "auto (the checkpoint's), bfloat16, float16 (half) or float32 (float).", set_dtype},
    {"--quantization -q", kValue, kHonour, "",
     "fp8, which the checkpoint must already be. It is read from the checkpoint in any case.",
     set_quantization},
    {"--max-model-len", kValue, kHonour, "",
     "The most tokens of prompt plus output, such as 32K; auto or -1 for the most that fit. By "
     "default the model's.",
     set_max_model_len},
    {"--language-model-only", kSwitch, kHonour, "false", "Leave the vision tower unloaded.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.language_model_only = value.is_on();
     }},
    {"--trust-remote-code", kSwitch, kAccept},
    {"--use-tqdm-on-load", kSwitch, kAccept},
    {"--safetensors-load-strategy", kValue, kAccept},
    {"--code-revision", kValue, kAccept},
    {"--hf-config-path", kValue, kRefuse},
    {"--tokenizer-mode", kValue, kRefuse, "auto or hf"},
    {"--config-format", kValue, kRefuse, "auto or hf"},
    {"--model-impl", kValue, kRefuse, "auto or vllm"},
    {"--task", kValue, kRefuse, "generate or auto"},
    {"--runner", kValue, kRefuse, "generate or auto"},
    {"--convert", kValue, kRefuse, "none or auto"},
    {"--rope-scaling", kJson, kRefuse, "", "set rope_parameters with --hf-overrides"},
    {"--skip-tokenizer-init", kSwitch, kRefuse},
    {"--disable-sliding-window", kSwitch, kRefuse},
    {"--enable-lora", kSwitch, kRefuse},
    {"--lora-modules", kList, kRefuse},
    {"--max-loras", kValue, kRefuse, "1"},
    {"--max-lora-rank", kValue, kRefuse, "16"},
};

constexpr Flag kServer[] = {
    {"--host", kValue, kHonour, "", "The address to listen on. By default, every interface.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.host = value.optional_text().value_or("");
     }},
    {"--port", kValue, kHonour, "8000", "The port to listen on; 0 for any free one.",
     [](ServeOptions& to, const FlagValue& value) { to.http.port = value.integer(0, 65535); }},
    {"--served-model-name", kList, kHonour, "",
     "The names that requests may use; replies carry the first. By default MODEL.",
     [](ServeOptions& to, const FlagValue& value) { to.api.served_model_names = value.texts(); }},
    {"--api-key", kList, kHonour, "", "Requests must carry one of these as a bearer token.",
     [](ServeOptions& to, const FlagValue& value) { to.api.api_keys = value.texts(); }},
    {"--enable-prompt-tokens-details", kSwitch, kHonour, "true",
     "Report cached prompt tokens in usage.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_prompt_tokens_details = value.is_on();
     }},
    {"--enable-force-include-usage", kSwitch, kHonour, "false", "Report usage in every stream.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_force_include_usage = value.is_on();
     }},
    {"--enable-request-id-headers", kSwitch, kHonour, "false", "Put X-Request-Id on replies.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_request_id_headers = value.is_on();
     }},
    {"--api-server-count -asc", kValue, kAccept},
    {"--renderer-num-workers", kValue, kAccept},
    {"--disable-fastapi-docs", kSwitch, kAccept},
    {"--ssl-keyfile", kValue, kRefuse},
    {"--ssl-certfile", kValue, kRefuse},
    {"--ssl-ca-certs", kValue, kRefuse},
    {"--ssl-cert-reqs", kValue, kRefuse, "0"},
    {"--uds", kValue, kRefuse},
    {"--root-path", kValue, kRefuse},
    {"--allowed-origins", kValue, kRefuse, R"(["*"])"},
    {"--allowed-methods", kValue, kRefuse, R"(["*"])"},
    {"--allowed-headers", kValue, kRefuse, R"(["*"])"},
    {"--stream-interval", kValue, kRefuse, "1"},
    {"--sse-keep-alive-interval", kValue, kRefuse, "0"},
    {"--shutdown-timeout", kValue, kRefuse, "0"},
    {"--fingerprint-mode", kValue, kRefuse},
    {"--middleware", kValue, kRefuse},
    {"--allow-credentials", kSwitch, kRefuse},
    {"--enable-per-request-metrics", kSwitch, kRefuse},
    {"--enable-server-load-tracking", kSwitch, kRefuse},
    {"--enable-tokenizer-info-endpoint", kSwitch, kRefuse},
    {"--enable-sleep-mode", kSwitch, kRefuse},
};

constexpr Flag kChat[] = {
    {"--chat-template", kValue, kHonour, "",
     "A Jinja template, as a file or as text, instead of the checkpoint's.", set_chat_template},
    {"--chat-template-content-format", kValue, kHonour, "auto",
     "How the template takes content: auto, string, or openai for a list of parts.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.chat_template_content_format =
           std::array{ContentFormat::kAuto, ContentFormat::kString,
                      ContentFormat::kOpenAi}[value.choice({"auto", "string", "openai"})];
     }},
    {"--default-chat-template-kwargs", kJson, kHonour, "",
     "Variables for the template; a request's own override them.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.default_chat_template_kwargs = json_text(value);
     }},
    {"--response-role", kValue, kHonour, "assistant", "The role of replies.",
     [](ServeOptions& to, const FlagValue& value) { to.chat.response_role = value.text(); }},
    {"--generation-config", kValue, kHonour, "auto",
     "Where sampling defaults come from: auto (the checkpoint), vllm (neutral values) or a folder.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.generation_config = value.text(); }},
    {"--override-generation-config", kJson, kHonour, "", "Merged into the sampling defaults.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.override_generation_config = json_text(value);
     }},
    {"--seed", kValue, kHonour, "0", "Seeds the requests that bring no seed.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.seed = value.integer(0, FlagValue::kMaxInt64);
     }},
    {"--max-logprobs", kValue, kHonour, "20",
     "The most logprobs that a request may ask for per token; -1 for no limit.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.max_logprobs = value.integer(-1); }},
    {"--return-tokens-as-token-ids", kSwitch, kHonour, "false",
     "Write the tokens in logprobs as token_id:N.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.return_tokens_as_token_ids = value.is_on();
     }},
    {"--enable-reasoning", kSwitch, kAccept},
    {"--guided-decoding-backend", kValue, kAccept},
    {"--logprobs-mode", kValue, kRefuse, "raw_logprobs"},
    {"--tool-call-parser", kValue, kRefuse},
    {"--tool-strict-level", kValue, kRefuse},
    {"--tool-parser-plugin", kValue, kRefuse},
    {"--tool-server", kValue, kRefuse},
    {"--reasoning-parser", kValue, kRefuse},
    {"--reasoning-parser-plugin", kValue, kRefuse},
    {"--enable-auto-tool-choice", kSwitch, kRefuse},
    {"--exclude-tools-when-tool-choice-none", kSwitch, kRefuse},
    {"--trust-request-chat-template", kSwitch, kRefuse},
    {"--enable-prompt-embeds", kSwitch, kRefuse},
    {"--reasoning-config", kJson, kRefuse},
    {"--structured-outputs-config", kJson, kRefuse},
    {"--watermark-config", kJson, kRefuse},
    {"--logits-processors", kList, kRefuse},
};

constexpr Flag kMedia[] = {
    {"--limit-mm-per-prompt", kJson, kHonour, "image=999,video=999",
     "The most images and videos in one prompt: image=4,video=1 or {\"image\": 4}.",
     set_media_limits},
    {"--mm-processor-kwargs", kJson, kHonour, "",
     "How media is sized and sampled, such as {\"max_pixels\": 1048576, \"fps\": 1}.",
     set_processor_kwargs},
    {"--media-io-kwargs", kJson, kHonour, "",
     "How media is decoded, such as {\"video\": {\"num_frames\": 64}}.", set_media_io_kwargs},
    {"--trust-request-mm-kwargs", kSwitch, kHonour, "true",
     "Let requests carry mm_processor_kwargs and media_io_kwargs.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.trust_request_mm_kwargs = value.is_on();
     }},
    {"--allowed-local-media-path", kValue, kHonour, "",
     "The folder that file: URLs may read from. By default none.", set_local_media_path},
    {"--allowed-media-domains", kList, kHonour, "",
     "The hosts that media may be fetched from. By default any.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.domains = value.texts();
     }},
    {"--mm-processor-cache-gb", kValue, kHonour, "4",
     "GiB of memory for prepared pictures and clips; 0 for none.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.mm_processor_cache_bytes = static_cast<uint64_t>(value.number(0, 1e6) * 0x1p30);
     }},
    {"--mm-processor-cache-type", kValue, kAccept},
    {"--mm-encoder-tp-mode", kValue, kAccept},
    {"--mm-encoder-attn-backend", kValue, kAccept},
    {"--skip-mm-profiling", kSwitch, kAccept},
    {"--disable-chunked-mm-input", kSwitch, kAccept},
    {"--disable-mm-preprocessor-cache", kSwitch, kAccept},
    {"--interleave-mm-strings", kSwitch, kRefuse},
    {"--enable-mm-embeds", kSwitch, kRefuse},
    {"--video-pruning-rate", kValue, kRefuse, "0"},
};

constexpr Flag kScheduling[] = {
    {"--gpu-memory-utilization", kValue, kHonour, "0.92",
     "This process's share of the card's memory.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.gpu_memory_utilization = value.number(0.001, 1);
     }},
    {"--kv-cache-memory-bytes", kValue, kHonour, "",
     "An exact size for the cache instead, such as 8G.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.kv_cache_memory_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"--max-num-seqs", kValue, kHonour, "",
     "The most sequences in one step. By default it suits the device.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.max_num_seqs = value.integer(1); }},
    {"--max-num-batched-tokens", kValue, kHonour, "",
     "The most tokens in one step. By default it suits the device.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.max_num_batched_tokens = value.size(1);
     }},
    {"--enable-prefix-caching", kSwitch, kHonour, "true",
     "Reuse the work done for prompts that begin alike.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.enable_prefix_caching = value.is_on();
     }},
    {"--enable-chunked-prefill", kSwitch, kHonour, "true",
     "Spread a long prompt over several steps.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.enable_chunked_prefill = value.is_on();
     }},
    {"--async-scheduling", kSwitch, kHonour, "true", "Plan the next step while this one runs.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.async_scheduling = value.is_on(); }},
    {"--disable-hybrid-kv-cache-manager", kSwitch, kAccept},
    {"--block-size", kValue, kAccept},
    {"--prefix-caching-hash-algo", kValue, kAccept},
    {"--swap-space", kValue, kAccept},
    {"--kv-cache-dtype", kValue, kRefuse, "auto"},
    {"--scheduling-policy", kValue, kRefuse, "fcfs"},
    {"--max-num-queued-reqs", kValue, kRefuse},
    {"--max-num-queued-tokens", kValue, kRefuse},
    {"--long-prefill-token-threshold", kValue, kRefuse, "0"},
    {"--num-gpu-blocks-override", kValue, kRefuse},
    {"--cpu-offload-gb", kValue, kRefuse, "0"},
    {"--kv-offloading-size", kValue, kRefuse},
    {"--scheduler-cls", kValue, kRefuse},
    {"--kv-transfer-config", kJson, kRefuse},
    {"--kv-events-config", kJson, kRefuse},
};

constexpr Flag kDevices[] = {
    {"--device", kValue, kHonour, "auto", "auto, cpu or cuda.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.device = std::array{Device::kAuto, Device::kCpu,
                                     Device::kCuda}[value.choice({"auto", "cpu", "cuda"})];
     }},
    {"--cpu-threads", kValue, kHonour, "0",
     "Threads for the CPU back end; 0 for every usable core.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.cpu_threads = value.integer(0, 4096);
     }},
    {"--general-kernels", kSwitch, kHonour, "false",
     "Use the kernels for any GPU instead of those tuned for this one.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.general_kernels = value.is_on(); }},
    {"--enforce-eager", kSwitch, kAccept},
    {"--enable-expert-parallel -ep", kSwitch, kAccept},
    {"--disable-custom-all-reduce", kSwitch, kAccept},
    {"--disable-cascade-attn", kSwitch, kAccept},
    {"--attention-backend", kValue, kAccept},
    {"--moe-backend", kValue, kAccept},
    {"--gdn-prefill-backend", kValue, kAccept},
    {"--mamba-*", kValue, kAccept},
    {"--optimization-level -O", kValue, kAccept},
    {"--performance-mode", kValue, kAccept},
    {"--max-cudagraph-capture-size", kValue, kAccept},
    {"--max-seq-len-to-capture", kValue, kAccept},
    {"--distributed-executor-backend", kValue, kAccept},
    {"--spec-method", kValue, kAccept},
    {"--spec-model", kValue, kAccept},
    {"--spec-tokens", kValue, kAccept},
    {"--cudagraph-capture-sizes", kList, kAccept},
    {"--compilation-config -cc", kJson, kAccept},
    {"--attention-config -ac", kJson, kAccept},
    {"--kernel-config", kJson, kAccept},
    {"--speculative-config -sc", kJson, kAccept},
    {"--tensor-parallel-size -tp", kValue, kRefuse, "1"},
    {"--pipeline-parallel-size -pp", kValue, kRefuse, "1"},
    {"--data-parallel-size -dp", kValue, kRefuse, "1"},
    {"--decode-context-parallel-size -dcp", kValue, kRefuse, "1"},
    {"--prefill-context-parallel-size -pcp", kValue, kRefuse, "1"},
    {"--nnodes -n", kValue, kRefuse, "1"},
    {"--worker-extension-cls", kValue, kRefuse},
    {"--headless", kSwitch, kRefuse},
};

constexpr Flag kLogging[] = {
    {"--log-level", kValue, kHonour, "info", "debug, info, warning, error or critical.",
     set_log_level},
    {"--disable-uvicorn-access-log", kSwitch, kHonour, "false",
     "Do not log a line for each request.",
     [](ServeOptions& to, const FlagValue& value) {
       if (value.is_on()) to.http.access_log = false;
     }},
    {"--uvicorn-log-level", kValue, kHonour, "info",
     "Above info, the same as --disable-uvicorn-access-log.", set_uvicorn_log_level},
    {"--disable-log-stats", kSwitch, kAccept},
    {"--disable-log-requests", kSwitch, kAccept},
    {"--enable-log-requests", kSwitch, kRefuse},
    {"--enable-log-outputs", kSwitch, kRefuse},
    {"--max-log-len", kValue, kRefuse},
    {"--disable-access-log-for-endpoints", kValue, kRefuse},
    {"--otlp-traces-endpoint", kValue, kRefuse},
};

constexpr FlagGroup kGroups[] = {
    {"Model", kModel},
    {"Server", kServer},
    {"Chat and sampling", kChat},
    {"Media", kMedia},
    {"Memory and scheduling", kScheduling},
    {"Devices and kernels", kDevices},
    {"Logging", kLogging},
};

constexpr Flag kVariables[] = {
    {"VLLM_API_KEY", kValue, kHonour, "", "The API key, unless --api-key is given.",
     [](ServeOptions& to, const FlagValue& value) { to.api.api_keys = value.texts(); }},
    {"VLLM_LOGGING_LEVEL", kValue, kHonour, "info", "The same as --log-level.", set_log_level},
    {"CUDA_VISIBLE_DEVICES", kValue, kHonour, "", "The cards that may be used."},
    {"HF_TOKEN", kValue, kHonour, "", "The hub token."},
    {"HF_HOME HF_HUB_CACHE", kValue, kHonour, "", "Where the hub cache is."},
    {"HF_ENDPOINT", kValue, kHonour, "https://huggingface.co", "The hub to download from."},
    {"HF_HUB_OFFLINE", kSwitch, kHonour, "false", "Use only what is in the hub cache."},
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
    {"VLLM_HTTP_MAX_REQUEST_BODY_SIZE", kValue, kHonour, "512M",
     "The most bytes in a request; 0 for no limit.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.max_body_bytes = value.size(0, FlagValue::kMaxInt64);
     }},
    {"VLLM_HTTP_TIMEOUT_KEEP_ALIVE", kValue, kHonour, "5",
     "Seconds that an idle connection stays open.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.keep_alive = std::chrono::seconds(value.integer(0));
     }},
    {"VLLM_IMAGE_FETCH_TIMEOUT", kValue, kHonour, "5", "Seconds for one try at fetching a picture.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.timeout = timeout_of(value);
     }},
    {"VLLM_VIDEO_FETCH_TIMEOUT", kValue, kHonour, "30", "Seconds for one try at fetching a video.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.video_fetch_timeout = timeout_of(value);
     }},
    {"FOVEAL_VIDEO_DECODE_TIMEOUT", kValue, kHonour, "300", "Seconds for decoding one video.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.video_decode_timeout = timeout_of(value);
     }},
    {"VLLM_MEDIA_FETCH_MAX_RETRIES", kValue, kHonour, "3", "The most tries at one URL.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.tries = std::max<int64_t>(1, value.integer(0, 100));
     }},
    {"VLLM_MEDIA_URL_ALLOW_REDIRECTS", kSwitch, kHonour, "true",
     "Follow redirects when fetching media.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.follow_redirects = value.is_on();
     }},
    {"VLLM_MEDIA_LOADING_THREAD_COUNT", kValue, kHonour, "8",
     "Threads that fetch and decode media.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_threads = value.integer(1, 4096);
     }},
    {"VLLM_MAX_IMAGE_PIXELS", kValue, kHonour, "178956970", "The most pixels in a picture.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.image_decoding.max_pixels = value.size(1, FlagValue::kMaxInt64);
     }},
    {"VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB", kValue, kHonour, "256", "The most MiB behind one URL.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.max_bytes = value.integer(1) << 20;
     }},
    {"VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB", kValue, kHonour, "256",
     "The most MiB of media in one request.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_request_download_bytes = value.integer(1) << 20;
     }},
    {"VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES", kValue, kHonour, "715827880",
     "The most bytes of decoded media in one request.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_request_decode_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"VLLM_MAX_STOP_STRINGS", kValue, kHonour, "64", "The most stop strings in a request.",
     [](ServeOptions& to, const FlagValue& value) { to.chat.max_stop_strings = value.integer(0); }},
    {"VLLM_MAX_N_SEQUENCES", kValue, kHonour, "16384", "The largest n of a request.",
     [](ServeOptions& to, const FlagValue& value) { to.chat.max_n = value.integer(1); }},
    {"VLLM_MAX_COMPLETION_PROMPTS", kValue, kHonour, "1024", "The most prompts in a request.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.max_completion_prompts = value.integer(1);
     }},
    {"VLLM_BATCH_INVARIANT", kSwitch, kRefuse},
    {"VLLM_SERVER_DEV_MODE", kSwitch, kRefuse},
    {"VLLM_USE_MODELSCOPE", kSwitch, kRefuse},
    {"VLLM_ALLOW_RUNTIME_LORA_UPDATING", kSwitch, kRefuse},
    {"VLLM_ENABLE_RESPONSES_API_STORE", kSwitch, kRefuse},
    {"VLLM_ENFORCE_STRICT_TOOL_CALLING", kSwitch, kRefuse, "true"},
    {"VLLM_PLUGINS", kValue, kRefuse},
    {"VLLM_LOG_STATS_INTERVAL", kValue, kRefuse, "10"},
    {"VLLM_MAX_NUM_BAD_WORDS", kValue, kRefuse, "128"},
    {"VLLM_CHAT_TEMPLATE_RENDER_TIMEOUT", kValue, kRefuse, "30"},
    {"VLLM_*", kValue, kAccept},
};

}  // namespace

std::span<const FlagGroup> serve_flags() { return kGroups; }
std::span<const Flag> environment_variables() { return kVariables; }

}  // namespace foveal::cli
