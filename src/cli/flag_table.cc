// The flags of everything that loads a model. Parsing, help, refusals, Python's keywords and
// docs/flags.md all come from here. The columns are those of Flag.

#include "cli/flag_table.h"

#include <array>

#include "cli/pooling_flags.h"
#include "cli/setters.h"
#include "cli/speculative_config.h"

namespace foveal::cli {
namespace {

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
     "The hub token, instead of HF_TOKEN or the stored login.", set_hub_token},
    {"--hf-config-path", kValue, kHonour, "",
     "A folder or a hub id to take config.json from instead.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.hf_config_path = value.optional_text();
     }},
    {"--hf-overrides", kJson, kHonour, "", "Merged into the model's config.json.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.hf_overrides = json_text(value); }},
    {"--load-format", kValue, kHonour, "auto",
     "auto, or dummy for random weights. vLLM's loaders of safetensors files, such as "
     "fastsafetensors and runai_streamer, are the same as auto.",
     set_load_format},
    {"--dtype", kValue, kHonour, "auto",
     "auto (the checkpoint's), bfloat16, float16 (half) or float32 (float).", set_dtype},
    {"--quantization -q", kValue, kHonour, "",
     "fp8, fp8_per_tensor, fp8_per_channel or fp8_per_block quantizes a 16-bit checkpoint as it "
     "loads. A quantized checkpoint needs no flag, but takes the name of its own method.",
     set_quantization},
    {"--fp8-activations", kSwitch, kHonour, "true",
     "Round the inputs of FP8 GEMMs to FP8 (W8A8) where the checkpoint or --quantization asks for "
     "that and the GPU gains by it. Off, they keep 16 bits: more exact, and slower under load.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.fp8_activations = value.is_on(); }},
    {"--max-model-len", kSize, kHonour, "",
     "The most tokens of prompt plus output, such as 32K; auto or -1 for the most that fit. By "
     "default the model's.",
     set_max_model_len},
    {"--language-model-only", kSwitch, kHonour, "false", "Leave the vision tower unloaded.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.language_model_only = value.is_on();
     }},
    {"--runner", kValue, kHonour, "auto",
     "generate, or pooling for embeddings and reranking. auto goes by the checkpoint's files and "
     "name.",
     set_runner},
    {"--convert", kValue, kHonour, "auto",
     "embed or classify (a reranker), for a pooling model whose checkpoint does not say which it "
     "is.",
     set_convert},
    {"--task", kValue, kHonour, "auto",
     "The older form of --runner and --convert: generate, embed or score.", set_task},
    {"--pooler-config", kJson, kHonour, "",
     "A pooling model's task, and the defaults of use_activation and dimensions. pooling_type must "
     "be LAST.",
     set_pooler_config},
    {"--trust-remote-code", kSwitch, kAccept},
    {"--use-tqdm-on-load", kSwitch, kAccept},
    {"--safetensors-load-strategy", kValue, kAccept},
    {"--max-parallel-loading-workers", kValue, kAccept},
    {"--model-loader-extra-config", kJson, kAccept},
    {"--code-revision", kValue, kAccept},
    {"--tokenizer-mode", kValue, kRefuse, "auto or hf"},
    {"--config-format", kValue, kRefuse, "auto or hf"},
    {"--model-impl", kValue, kRefuse, "auto or vllm"},
    {"--rope-scaling", kJson, kRefuse, "", "set rope_parameters with --hf-overrides"},
    {"--skip-tokenizer-init", kSwitch, kRefuse},
    {"--disable-sliding-window", kSwitch, kRefuse},
    {"--enable-sleep-mode", kSwitch, kRefuse},
    {"--enable-lora", kSwitch, kRefuse},
    {"--lora-modules", kList, kRefuse},
    {"--max-loras", kValue, kRefuse, "1"},
    {"--max-lora-rank", kValue, kRefuse, "16"},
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
    {"--seed", kInteger, kHonour, "0", "Seeds the requests that bring no seed.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.seed = value.integer(0, FlagValue::kMaxInt64);
     }},
    {"--max-logprobs", kInteger, kHonour, "20",
     "The most logprobs that a request may ask for per token; -1 for no limit.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.max_logprobs = value.integer(-1); }},
    {"--logprobs-mode", kValue, kHonour, "raw_logprobs",
     "What logprobs hold: raw_logprobs or raw_logits, from before penalties and temperature, or "
     "processed_logprobs or processed_logits, from after.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.logprobs_mode = static_cast<LogprobsMode>(
           value.choice({"raw_logprobs", "raw_logits", "processed_logprobs", "processed_logits"}));
     }},
    {"--renderer-num-workers", kValue, kAccept},
    {"--trust-request-chat-template", kSwitch, kHonour, "false",
     "Let a request bring its own chat_template.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.trust_request_chat_template = value.is_on();
     }},
    {"--enable-prompt-embeds", kSwitch, kRefuse},
    {"--watermark-config", kJson, kRefuse},
    {"--logits-processors", kList, kRefuse, "mineru_vl_utils:MinerULogitsProcessor"},
};

constexpr Flag kTools[] = {
    {"--enable-auto-tool-choice", kSwitch, kHonour, "false",
     "Let the model decide when to call a tool. It needs --tool-call-parser.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.output.enable_auto_tool_choice = value.is_on();
     }},
    {"--tool-call-parser", kValue, kHonour, "",
     "How the model writes tool calls, such as hermes, qwen3_coder or llama3_json.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.output.tool_call_parser = value.optional_text().value_or("");
     }},
    {"--tool-strict-level", kValue, kHonour, "auto",
     "What a grammar enforces in calls that the model chooses to make: auto (only for tools marked "
     "strict), function (the markup and name) or parameter (the arguments too).",
     [](ServeOptions& to, const FlagValue& value) {
       if (!value.optional_text()) return;
       to.chat.output.tool_strict_level =
           static_cast<OutputOptions::StrictLevel>(value.choice({"auto", "function", "parameter"}));
     }},
    {"--exclude-tools-when-tool-choice-none", kSwitch, kHonour, "false",
     "Keep tools out of the prompt when tool_choice is none.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.output.exclude_tools_when_tool_choice_none = value.is_on();
     }},
    {"--reasoning-parser", kValue, kHonour, "",
     "How the model marks its reasoning, such as qwen3, deepseek_r1 or glm45.",
     set_reasoning_parser},
    {"--reasoning-config", kJson, kHonour, "",
     "The text that opens reasoning (reasoning_start_str), and that closes it once a thinking "
     "budget is spent (reasoning_end_str).",
     set_reasoning_config},
    {"--structured-outputs-config", kJson, kHonour, "",
     "The switches disable_any_whitespace, disable_additional_properties and enable_in_reasoning. "
     "Any backend is accepted.",
     set_structured_outputs_config},
    {"--enable-reasoning", kSwitch, kAccept},
    {"--guided-decoding-backend", kValue, kAccept},
    {"--tool-parser-plugin", kValue, kRefuse},
    {"--tool-server", kValue, kRefuse},
    {"--reasoning-parser-plugin", kValue, kRefuse},
};

constexpr Flag kReplies[] = {
    {"--served-model-name", kList, kHonour, "",
     "The names that requests may use; replies carry the first. By default MODEL.",
     [](ServeOptions& to, const FlagValue& value) { to.api.served_model_names = value.texts(); }},
    {"--enable-prompt-tokens-details", kSwitch, kHonour, "true",
     "Report cached prompt tokens in usage.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_prompt_tokens_details = value.is_on();
     }},
    {"--enable-force-include-usage", kSwitch, kHonour, "false", "Report usage in every stream.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_force_include_usage = value.is_on();
     }},
    {"--return-tokens-as-token-ids", kSwitch, kHonour, "false",
     "Write the tokens in logprobs as token_id:N.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.return_tokens_as_token_ids = value.is_on();
     }},
    {"--enable-per-request-metrics", kSwitch, kHonour, "false",
     "Report timings in the metrics field of replies.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_per_request_metrics = value.is_on();
     }},
    {"--stream-interval", kInteger, kHonour, "1", "Tokens to gather into one event of a stream.",
     [](ServeOptions& to, const FlagValue& value) { to.api.stream_interval = value.integer(1); }},
    {"--fingerprint-mode", kValue, kRefuse, "full or none"},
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
     "Let requests carry mm_processor_kwargs and media_io_kwargs, and such settings on parts.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.trust_request_mm_kwargs = value.is_on();
     }},
    {"--allowed-local-media-path", kValue, kHonour, "",
     "The folder that file: URLs may read from. By default none.", set_local_media_path},
    {"--allowed-media-domains", kList, kHonour, "",
     "The hosts that media may be fetched from, at any address; * stands for every public host. "
     "By default a server fetches only from public hosts.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.media_access.domains = value.texts();
     }},
    {"--mm-processor-cache-gb", kNumber, kHonour, "4",
     "GiB of memory for prepared images and videos; 0 for none.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.mm_processor_cache_bytes = static_cast<uint64_t>(value.number(0, 1e6) * 0x1p30);
     }},
    {"--mm-processor-cache-type", kValue, kAccept},
    {"--mm-shm-cache-max-object-size-mb", kValue, kAccept},
    {"--mm-hasher-algorithm", kValue, kAccept},
    {"--mm-processor-device", kValue, kAccept},
    {"--encoder-cache-size", kValue, kAccept},
    {"--mm-encoder-tp-mode", kValue, kHonour, "weights",
     "data or weights. Under either, each rank holds the whole vision tower and encodes a share of "
     "a step's images.",
     [](ServeOptions&, const FlagValue& value) { value.choice({"data", "weights"}); }},
    {"--mm-encoder-attn-backend", kValue, kAccept},
    {"--skip-mm-profiling", kSwitch, kAccept},
    {"--disable-chunked-mm-input", kSwitch, kAccept},
    {"--disable-mm-preprocessor-cache", kSwitch, kAccept},
    {"--interleave-mm-strings", kSwitch, kRefuse},
    {"--mm-encoder-only", kSwitch, kRefuse},
    {"--enable-mm-embeds", kSwitch, kRefuse},
    {"--video-pruning-rate", kValue, kRefuse, "0"},
};

constexpr Flag kScheduling[] = {
    {"--tensor-parallel-size -tp", kInteger, kHonour, "1",
     "The GPUs that the model is split across. On the CPU, its ranks share the threads.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.tensor_parallel_size = value.integer(1, 64);
     }},
    {"--gpu-memory-utilization --device-memory-utilization", kNumber, kHonour, "0.92",
     "This process's share of the GPU's memory.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.gpu_memory_utilization = value.number(0.001, 1);
     }},
    {"--kv-cache-memory-bytes", kSize, kHonour, "",
     "An exact size for the cache instead, such as 8G.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.kv_cache_memory_bytes = value.size(1, FlagValue::kMaxInt64);
     }},
    {"--kv-cache-dtype", kValue, kHonour, "auto",
     "auto (the model's), or fp8 (fp8_e4m3) to hold keys and values in one byte each.",
     set_cache_dtype},
    {"--max-num-seqs", kInteger, kHonour, "",
     "The most sequences in one step. By default it suits the device.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.max_num_seqs = value.integer(1); }},
    {"--max-num-batched-tokens", kSize, kHonour, "",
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
    {"--scheduling-policy", kValue, kHonour, "fcfs",
     "fcfs, or priority to run first the requests with the lowest priority field.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.priority_scheduling = value.choice({"fcfs", "priority"}) == 1;
     }},
    {"--max-num-queued-reqs", kInteger, kHonour, "",
     "The most requests being prepared, waiting or running; further ones get 503. By default 65536 "
     "in a server, "
     "and otherwise no limit.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.max_num_queued_reqs = value.integer(0);
     }},
    {"--max-num-queued-tokens", kSize, kHonour, "",
     "The most prompt tokens of requests that have no output yet; further requests get 503. By "
     "default 256M in a server, and otherwise no limit.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.max_num_queued_tokens = value.size(0, FlagValue::kMaxInt64);
     }},
    {"--speculative-config -sc", kJson, kHonour, "",
     R"(How tokens are drafted. {"method": "none"} turns drafts off; see docs/speculation.md.)",
     set_speculative_config},
    {"--spec-method", kValue, kHonour, "", "Sets method in --speculative-config.",
     set_speculative_method},
    {"--spec-model", kValue, kHonour, "", "Sets model in --speculative-config.",
     set_speculative_model},
    {"--spec-tokens", kInteger, kHonour, "15",
     "Sets num_speculative_tokens there: the most drafts of a sequence in a step.",
     set_speculative_tokens},
    {"--long-prefill-token-threshold", kSize, kHonour, "0",
     "The most tokens of one prompt in a step that it shares. With 0, a GPU takes about 25 ms of "
     "them while streams decode.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.long_prefill_token_threshold = value.size(0);
     }},
    {"--mamba-cache-dtype", kValue, kHonour, "auto",
     "auto or float32, which recurrent state always is. A 16-bit type has no effect.",
     set_state_dtype},
    {"--mamba-ssm-cache-dtype", kValue, kHonour, "auto", "The same.", set_state_dtype},
    {"--disable-hybrid-kv-cache-manager", kSwitch, kAccept},
    {"--block-size", kValue, kAccept},
    {"--prefix-caching-hash-algo", kValue, kAccept},
    {"--swap-space", kValue, kAccept},
    {"--num-gpu-blocks-override", kValue, kRefuse},
    {"--cpu-offload-gb", kValue, kRefuse, "0"},
    {"--kv-offloading-size", kValue, kRefuse},
    {"--scheduler-cls", kValue, kRefuse},
    {"--kv-transfer-config", kJson, kRefuse},
    {"--kv-events-config", kJson, kRefuse},
};

constexpr std::string_view kOneMachine =
    "use --data-parallel-size alone, or put separate servers behind a router";

constexpr Flag kDevices[] = {
    {"--device", kValue, kHonour, "auto", "auto, cpu or cuda.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.device = std::array{Device::kAuto, Device::kCpu,
                                     Device::kCuda}[value.choice({"auto", "cpu", "cuda"})];
     }},
    {"--cpu-threads", kInteger, kHonour, "0",
     "Threads for the CPU back end; 0 for every usable core.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.cpu_threads = value.integer(0, 4096);
     }},
    {"--data-parallel-size -dp", kInteger, kHonour, "1",
     "Copies of the engine behind the one port, each with GPUs or CPU threads of its own.",
     [](ServeOptions& to, const FlagValue& value) {
       to.engine.data_parallel_size = value.integer(1, 64);
     }},
    {"--general-kernels", kSwitch, kHonour, "false",
     "Use the kernels for any GPU or processor instead of those tuned for this one.",
     [](ServeOptions& to, const FlagValue& value) { to.engine.general_kernels = value.is_on(); }},
    {"--enforce-eager", kSwitch, kAccept},
    {"--enable-expert-parallel -ep", kSwitch, kAccept},
    {"--disable-custom-all-reduce", kSwitch, kAccept},
    {"--disable-cascade-attn", kSwitch, kAccept},
    {"--enable-flashinfer-autotune", kSwitch, kAccept},
    {"--enable-eplb", kSwitch, kAccept},
    {"--enable-dbo", kSwitch, kAccept},
    {"--all2all-backend", kValue, kAccept},
    {"--linear-backend", kValue, kAccept},
    {"--attention-backend", kValue, kAccept},
    {"--moe-backend", kValue, kAccept},
    {"--gdn-prefill-backend", kValue, kAccept},
    {"--optimization-level -O", kValue, kAccept},
    {"--performance-mode", kValue, kAccept},
    {"--max-cudagraph-capture-size", kValue, kAccept},
    {"--max-seq-len-to-capture", kValue, kAccept},
    {"--distributed-executor-backend", kValue, kAccept},
    {"--cudagraph-capture-sizes", kList, kAccept},
    {"--compilation-config -cc", kJson, kAccept},
    {"--attention-config -ac", kJson, kAccept},
    {"--kernel-config", kJson, kAccept},
    {"--pipeline-parallel-size -pp", kValue, kRefuse, "1"},
    {"--data-parallel-size-local -dpl", kValue, kRefuse, "", kOneMachine},
    {"--data-parallel-rank -dpn", kValue, kRefuse, "", kOneMachine},
    {"--data-parallel-start-rank -dpr", kValue, kRefuse, "0", kOneMachine},
    {"--data-parallel-address -dpa", kValue, kRefuse, "", kOneMachine},
    {"--data-parallel-rpc-port -dpp", kValue, kRefuse, "", kOneMachine},
    {"--data-parallel-backend -dpb", kValue, kRefuse, "mp", kOneMachine},
    {"--data-parallel-hybrid-lb -dph", kSwitch, kRefuse, "", kOneMachine},
    {"--data-parallel-external-lb -dpe", kSwitch, kRefuse, "", kOneMachine},
    {"--data-parallel-multi-port-external-lb -dpm", kSwitch, kRefuse, "", kOneMachine},
    {"--data-parallel-coordinator-startup-timeout-seconds", kValue, kAccept},
    {"--decode-context-parallel-size -dcp", kValue, kRefuse, "1"},
    {"--prefill-context-parallel-size -pcp", kValue, kRefuse, "1"},
    {"--nnodes -n", kValue, kRefuse, "1"},
    {"--device-ids", kValue, kRefuse, "", "choose the card with CUDA_VISIBLE_DEVICES"},
    {"--worker-extension-cls", kValue, kRefuse},
    {"--headless", kSwitch, kRefuse},
};

constexpr Flag kLogging[] = {
    {"--log-level", kValue, kHonour, "info", "debug, info, warning, error or critical.",
     set_log_level},
    {"--disable-log-stats", kSwitch, kHonour, "false",
     "Do not log the periodic line of throughput and cache use.",
     [](ServeOptions& to, const FlagValue& value) {
       if (value.is_on()) to.chat.logging.stats_interval = {};
     }},
    {"--aggregate-engine-logging", kSwitch, kHonour, "false",
     "Log one periodic line for all replicas, instead of one for each.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.logging.aggregate_engine_logging = value.is_on();
     }},
    {"--enable-log-requests", kSwitch, kHonour, "false", "Log each request as it is admitted.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.logging.enable_log_requests = value.is_on();
     }},
    {"--enable-log-outputs", kSwitch, kHonour, "false",
     "Log each output too. It needs --enable-log-requests.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.logging.enable_log_outputs = value.is_on();
     }},
    {"--max-log-len", kInteger, kHonour, "",
     "The most characters of a prompt or output in the log. By default all.",
     [](ServeOptions& to, const FlagValue& value) {
       to.chat.logging.max_log_len = value.integer(0);
     }},
    {"--enable-log-deltas", kSwitch, kAccept},
    {"--show-hidden-metrics-for-version", kValue, kAccept},
    {"--disable-log-requests", kSwitch, kAccept},
    {"--otlp-traces-endpoint", kValue, kRefuse},
};

constexpr FlagGroup kGroups[] = {
    {"Model", kModel},
    {"Chat and sampling", kChat},
    {"Tools, reasoning and structured output", kTools},
    {"Replies", kReplies},
    {"Media", kMedia},
    {"Memory and scheduling", kScheduling},
    {"Devices and kernels", kDevices},
    {"Logging", kLogging},
};

}  // namespace

std::span<const FlagGroup> engine_flags() { return kGroups; }

}  // namespace foveal::cli
