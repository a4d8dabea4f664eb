"""The engine's flags as Python types. `make keywords` writes this from the flag table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import Any, TypedDict


class Keywords(TypedDict, total=False):
    #: A YAML file whose keys are flag names. The command line overrides it.
    config: str | PathLike[str] | None
    #: The branch, tag or commit to download. Default: main.
    revision: str | PathLike[str] | None
    #: A folder or a hub id to take the tokenizer from instead.
    tokenizer: str | PathLike[str] | None
    #: The revision of the tokenizer.
    tokenizer_revision: str | PathLike[str] | None
    #: Download here instead of into the hub cache.
    download_dir: str | PathLike[str] | None
    #: The hub token, instead of HF_TOKEN or the stored login.
    hf_token: str | bool | None
    #: A folder or a hub id to take config.json from instead.
    hf_config_path: str | PathLike[str] | None
    #: Merged into the model's config.json.
    hf_overrides: Mapping[str, Any] | str | None
    #: auto, safetensors, or dummy for random weights. Default: auto.
    load_format: str | PathLike[str] | None
    #: auto (the checkpoint's), bfloat16, float16 (half) or float32 (float). Default: auto.
    dtype: str | PathLike[str] | None
    #: fp8, which the checkpoint must already be. It is read from the checkpoint in any case.
    quantization: str | PathLike[str] | None
    #: The most tokens of prompt plus output, such as 32K; auto or -1 for the most that fit. By
    #: default the model's.
    max_model_len: int | str | None
    #: Leave the vision tower unloaded. Default: false.
    language_model_only: bool | None
    trust_remote_code: bool | None  # No effect.
    use_tqdm_on_load: bool | None  # No effect.
    safetensors_load_strategy: Any  # No effect.
    max_parallel_loading_workers: Any  # No effect.
    model_loader_extra_config: Any  # No effect.
    code_revision: Any  # No effect.
    tokenizer_mode: Any  # Only its default.
    config_format: Any  # Only its default.
    model_impl: Any  # Only its default.
    task: Any  # Only its default.
    runner: Any  # Only its default.
    convert: Any  # Only its default.
    rope_scaling: Any  # Only its default.
    skip_tokenizer_init: bool | None  # Only its default.
    disable_sliding_window: bool | None  # Only its default.
    enable_sleep_mode: bool | None  # Only its default.
    enable_lora: bool | None  # Only its default.
    lora_modules: Any  # Only its default.
    max_loras: Any  # Only its default.
    max_lora_rank: Any  # Only its default.
    #: A Jinja template, as a file or as text, instead of the checkpoint's.
    chat_template: str | PathLike[str] | None
    #: How the template takes content: auto, string, or openai for a list of parts. Default: auto.
    chat_template_content_format: str | PathLike[str] | None
    #: Variables for the template; a request's own override them.
    default_chat_template_kwargs: Mapping[str, Any] | str | None
    #: The role of replies. Default: assistant.
    response_role: str | PathLike[str] | None
    #: Where sampling defaults come from: auto (the checkpoint), vllm (neutral values) or a folder.
    #: Default: auto.
    generation_config: str | PathLike[str] | None
    #: Merged into the sampling defaults.
    override_generation_config: Mapping[str, Any] | str | None
    #: Seeds the requests that bring no seed. Default: 0.
    seed: int | None
    #: The most logprobs that a request may ask for per token; -1 for no limit. Default: 20.
    max_logprobs: int | None
    #: What logprobs hold: raw_logprobs or raw_logits, from before penalties and temperature, or
    #: processed_logprobs or processed_logits, from after. Default: raw_logprobs.
    logprobs_mode: str | PathLike[str] | None
    renderer_num_workers: Any  # No effect.
    trust_request_chat_template: bool | None  # Only its default.
    enable_prompt_embeds: bool | None  # Only its default.
    watermark_config: Any  # Only its default.
    logits_processors: Any  # Only its default.
    #: Let the model decide when to call a tool. It needs tool_call_parser. Default: false.
    enable_auto_tool_choice: bool | None
    #: How the model writes tool calls, such as hermes, qwen3_coder or llama3_json.
    tool_call_parser: str | PathLike[str] | None
    #: What a grammar enforces in calls that the model chooses to make: auto (only for tools marked
    #: strict), function (the markup and name) or parameter (the arguments too). Default: auto.
    tool_strict_level: str | PathLike[str] | None
    #: Keep tools out of the prompt when tool_choice is none. Default: false.
    exclude_tools_when_tool_choice_none: bool | None
    #: How the model marks its reasoning, such as qwen3, deepseek_r1 or glm45.
    reasoning_parser: str | PathLike[str] | None
    #: The text that opens reasoning (reasoning_start_str), and that closes it once a thinking
    #: budget is spent (reasoning_end_str).
    reasoning_config: Mapping[str, Any] | str | None
    #: The switches disable_any_whitespace, disable_additional_properties and enable_in_reasoning.
    #: Any backend is accepted.
    structured_outputs_config: Mapping[str, Any] | str | None
    enable_reasoning: bool | None  # No effect.
    guided_decoding_backend: Any  # No effect.
    tool_parser_plugin: Any  # Only its default.
    tool_server: Any  # Only its default.
    reasoning_parser_plugin: Any  # Only its default.
    #: The names that requests may use; replies carry the first. By default MODEL.
    served_model_name: str | Sequence[str] | None
    #: Report cached prompt tokens in usage. Default: true.
    enable_prompt_tokens_details: bool | None
    #: Report usage in every stream. Default: false.
    enable_force_include_usage: bool | None
    #: Write the tokens in logprobs as token_id:N. Default: false.
    return_tokens_as_token_ids: bool | None
    #: Report timings in the metrics field of replies. Default: false.
    enable_per_request_metrics: bool | None
    #: Tokens to gather into one event of a stream. Default: 1.
    stream_interval: int | None
    fingerprint_mode: Any  # Only its default.
    #: The most images and videos in one prompt: image=4,video=1 or {"image": 4}. Default:
    #: image=999,video=999.
    limit_mm_per_prompt: Mapping[str, Any] | str | None
    #: How media is sized and sampled, such as {"max_pixels": 1048576, "fps": 1}.
    mm_processor_kwargs: Mapping[str, Any] | str | None
    #: How media is decoded, such as {"video": {"num_frames": 64}}.
    media_io_kwargs: Mapping[str, Any] | str | None
    #: Let requests carry mm_processor_kwargs and media_io_kwargs, and such settings on parts.
    #: Default: true.
    trust_request_mm_kwargs: bool | None
    #: The folder that file: URLs may read from. By default none.
    allowed_local_media_path: str | PathLike[str] | None
    #: The hosts that media may be fetched from, at any address; * stands for every public host. By
    #: default a server fetches only from public hosts.
    allowed_media_domains: str | Sequence[str] | None
    #: GiB of memory for prepared images and videos; 0 for none. Default: 4.
    mm_processor_cache_gb: float | None
    mm_processor_cache_type: Any  # No effect.
    mm_shm_cache_max_object_size_mb: Any  # No effect.
    mm_hasher_algorithm: Any  # No effect.
    mm_processor_device: Any  # No effect.
    encoder_cache_size: Any  # No effect.
    #: data or weights. Under either, each rank holds the whole vision tower and encodes a share of
    #: a step's images. Default: weights.
    mm_encoder_tp_mode: str | PathLike[str] | None
    mm_encoder_attn_backend: Any  # No effect.
    skip_mm_profiling: bool | None  # No effect.
    disable_chunked_mm_input: bool | None  # No effect.
    disable_mm_preprocessor_cache: bool | None  # No effect.
    interleave_mm_strings: bool | None  # Only its default.
    mm_encoder_only: bool | None  # Only its default.
    enable_mm_embeds: bool | None  # Only its default.
    video_pruning_rate: Any  # Only its default.
    #: The GPUs that the model is split across. On the CPU, its ranks share the threads. Default:
    #: 1.
    tensor_parallel_size: int | None
    #: This process's share of the GPU's memory. Default: 0.92.
    gpu_memory_utilization: float | None
    #: An exact size for the cache instead, such as 8G.
    kv_cache_memory_bytes: int | str | None
    #: auto (the model's), or fp8 (fp8_e4m3) to hold keys and values in one byte each. Default:
    #: auto.
    kv_cache_dtype: str | PathLike[str] | None
    #: The most sequences in one step. By default it suits the device.
    max_num_seqs: int | None
    #: The most tokens in one step. By default it suits the device.
    max_num_batched_tokens: int | str | None
    #: Reuse the work done for prompts that begin alike. Default: true.
    enable_prefix_caching: bool | None
    #: Spread a long prompt over several steps. Default: true.
    enable_chunked_prefill: bool | None
    #: Plan the next step while this one runs. Default: true.
    async_scheduling: bool | None
    #: fcfs, or priority to run first the requests with the lowest priority field. Default: fcfs.
    scheduling_policy: str | PathLike[str] | None
    #: The most requests being prepared, waiting or running; further ones get 503. By default 65536
    #: in a server, and otherwise no limit.
    max_num_queued_reqs: int | None
    #: The most prompt tokens of requests that have no output yet; further requests get 503. By
    #: default 256M in a server, and otherwise no limit.
    max_num_queued_tokens: int | str | None
    #: The most tokens of one prompt in a step that it shares; 0 for no limit. Default: 0.
    long_prefill_token_threshold: int | str | None
    disable_hybrid_kv_cache_manager: bool | None  # No effect.
    block_size: Any  # No effect.
    prefix_caching_hash_algo: Any  # No effect.
    swap_space: Any  # No effect.
    num_gpu_blocks_override: Any  # Only its default.
    cpu_offload_gb: Any  # Only its default.
    kv_offloading_size: Any  # Only its default.
    scheduler_cls: Any  # Only its default.
    kv_transfer_config: Any  # Only its default.
    kv_events_config: Any  # Only its default.
    #: auto, cpu or cuda. Default: auto.
    device: str | PathLike[str] | None
    #: Threads for the CPU back end; 0 for every usable core. Default: 0.
    cpu_threads: int | None
    #: Copies of the engine behind the one port, each with GPUs or CPU threads of its own. Default:
    #: 1.
    data_parallel_size: int | None
    #: Use the kernels for any GPU or processor instead of those tuned for this one. Default:
    #: false.
    general_kernels: bool | None
    enforce_eager: bool | None  # No effect.
    enable_expert_parallel: bool | None  # No effect.
    disable_custom_all_reduce: bool | None  # No effect.
    disable_cascade_attn: bool | None  # No effect.
    enable_flashinfer_autotune: bool | None  # No effect.
    enable_eplb: bool | None  # No effect.
    enable_dbo: bool | None  # No effect.
    all2all_backend: Any  # No effect.
    linear_backend: Any  # No effect.
    attention_backend: Any  # No effect.
    moe_backend: Any  # No effect.
    gdn_prefill_backend: Any  # No effect.
    optimization_level: Any  # No effect.
    performance_mode: Any  # No effect.
    max_cudagraph_capture_size: Any  # No effect.
    max_seq_len_to_capture: Any  # No effect.
    distributed_executor_backend: Any  # No effect.
    spec_method: Any  # No effect.
    spec_model: Any  # No effect.
    spec_tokens: Any  # No effect.
    cudagraph_capture_sizes: Any  # No effect.
    compilation_config: Any  # No effect.
    attention_config: Any  # No effect.
    kernel_config: Any  # No effect.
    speculative_config: Any  # No effect.
    pipeline_parallel_size: Any  # Only its default.
    data_parallel_size_local: Any  # Only its default.
    data_parallel_rank: Any  # Only its default.
    data_parallel_start_rank: Any  # Only its default.
    data_parallel_address: Any  # Only its default.
    data_parallel_rpc_port: Any  # Only its default.
    data_parallel_backend: Any  # Only its default.
    data_parallel_hybrid_lb: bool | None  # Only its default.
    data_parallel_external_lb: bool | None  # Only its default.
    data_parallel_multi_port_external_lb: bool | None  # Only its default.
    data_parallel_coordinator_startup_timeout_seconds: Any  # No effect.
    decode_context_parallel_size: Any  # Only its default.
    prefill_context_parallel_size: Any  # Only its default.
    nnodes: Any  # Only its default.
    device_ids: Any  # Only its default.
    worker_extension_cls: Any  # Only its default.
    headless: bool | None  # Only its default.
    #: debug, info, warning, error or critical. Default: info.
    log_level: str | PathLike[str] | None
    #: Do not log the periodic line of throughput and cache use. Default: false.
    disable_log_stats: bool | None
    #: Log one periodic line for all replicas, instead of one for each. Default: false.
    aggregate_engine_logging: bool | None
    #: Log each request as it is admitted. Default: false.
    enable_log_requests: bool | None
    #: Log each output too. It needs enable_log_requests. Default: false.
    enable_log_outputs: bool | None
    #: The most characters of a prompt or output in the log. By default all.
    max_log_len: int | None
    enable_log_deltas: bool | None  # No effect.
    show_hidden_metrics_for_version: Any  # No effect.
    disable_log_requests: bool | None  # No effect.
    otlp_traces_endpoint: Any  # Only its default.


@dataclass
class EngineFields:
    model: str | PathLike[str] | None = None
    _: KW_ONLY
    config: str | PathLike[str] | None = None
    revision: str | PathLike[str] | None = None
    tokenizer: str | PathLike[str] | None = None
    tokenizer_revision: str | PathLike[str] | None = None
    download_dir: str | PathLike[str] | None = None
    hf_token: str | bool | None = None
    hf_config_path: str | PathLike[str] | None = None
    hf_overrides: Mapping[str, Any] | str | None = None
    load_format: str | PathLike[str] | None = None
    dtype: str | PathLike[str] | None = None
    quantization: str | PathLike[str] | None = None
    max_model_len: int | str | None = None
    language_model_only: bool | None = None
    trust_remote_code: bool | None = None
    use_tqdm_on_load: bool | None = None
    safetensors_load_strategy: Any = None
    max_parallel_loading_workers: Any = None
    model_loader_extra_config: Any = None
    code_revision: Any = None
    tokenizer_mode: Any = None
    config_format: Any = None
    model_impl: Any = None
    task: Any = None
    runner: Any = None
    convert: Any = None
    rope_scaling: Any = None
    skip_tokenizer_init: bool | None = None
    disable_sliding_window: bool | None = None
    enable_sleep_mode: bool | None = None
    enable_lora: bool | None = None
    lora_modules: Any = None
    max_loras: Any = None
    max_lora_rank: Any = None
    chat_template: str | PathLike[str] | None = None
    chat_template_content_format: str | PathLike[str] | None = None
    default_chat_template_kwargs: Mapping[str, Any] | str | None = None
    response_role: str | PathLike[str] | None = None
    generation_config: str | PathLike[str] | None = None
    override_generation_config: Mapping[str, Any] | str | None = None
    seed: int | None = None
    max_logprobs: int | None = None
    logprobs_mode: str | PathLike[str] | None = None
    renderer_num_workers: Any = None
    trust_request_chat_template: bool | None = None
    enable_prompt_embeds: bool | None = None
    watermark_config: Any = None
    logits_processors: Any = None
    enable_auto_tool_choice: bool | None = None
    tool_call_parser: str | PathLike[str] | None = None
    tool_strict_level: str | PathLike[str] | None = None
    exclude_tools_when_tool_choice_none: bool | None = None
    reasoning_parser: str | PathLike[str] | None = None
    reasoning_config: Mapping[str, Any] | str | None = None
    structured_outputs_config: Mapping[str, Any] | str | None = None
    enable_reasoning: bool | None = None
    guided_decoding_backend: Any = None
    tool_parser_plugin: Any = None
    tool_server: Any = None
    reasoning_parser_plugin: Any = None
    served_model_name: str | Sequence[str] | None = None
    enable_prompt_tokens_details: bool | None = None
    enable_force_include_usage: bool | None = None
    return_tokens_as_token_ids: bool | None = None
    enable_per_request_metrics: bool | None = None
    stream_interval: int | None = None
    fingerprint_mode: Any = None
    limit_mm_per_prompt: Mapping[str, Any] | str | None = None
    mm_processor_kwargs: Mapping[str, Any] | str | None = None
    media_io_kwargs: Mapping[str, Any] | str | None = None
    trust_request_mm_kwargs: bool | None = None
    allowed_local_media_path: str | PathLike[str] | None = None
    allowed_media_domains: str | Sequence[str] | None = None
    mm_processor_cache_gb: float | None = None
    mm_processor_cache_type: Any = None
    mm_shm_cache_max_object_size_mb: Any = None
    mm_hasher_algorithm: Any = None
    mm_processor_device: Any = None
    encoder_cache_size: Any = None
    mm_encoder_tp_mode: str | PathLike[str] | None = None
    mm_encoder_attn_backend: Any = None
    skip_mm_profiling: bool | None = None
    disable_chunked_mm_input: bool | None = None
    disable_mm_preprocessor_cache: bool | None = None
    interleave_mm_strings: bool | None = None
    mm_encoder_only: bool | None = None
    enable_mm_embeds: bool | None = None
    video_pruning_rate: Any = None
    tensor_parallel_size: int | None = None
    gpu_memory_utilization: float | None = None
    kv_cache_memory_bytes: int | str | None = None
    kv_cache_dtype: str | PathLike[str] | None = None
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | str | None = None
    enable_prefix_caching: bool | None = None
    enable_chunked_prefill: bool | None = None
    async_scheduling: bool | None = None
    scheduling_policy: str | PathLike[str] | None = None
    max_num_queued_reqs: int | None = None
    max_num_queued_tokens: int | str | None = None
    long_prefill_token_threshold: int | str | None = None
    disable_hybrid_kv_cache_manager: bool | None = None
    block_size: Any = None
    prefix_caching_hash_algo: Any = None
    swap_space: Any = None
    num_gpu_blocks_override: Any = None
    cpu_offload_gb: Any = None
    kv_offloading_size: Any = None
    scheduler_cls: Any = None
    kv_transfer_config: Any = None
    kv_events_config: Any = None
    device: str | PathLike[str] | None = None
    cpu_threads: int | None = None
    data_parallel_size: int | None = None
    general_kernels: bool | None = None
    enforce_eager: bool | None = None
    enable_expert_parallel: bool | None = None
    disable_custom_all_reduce: bool | None = None
    disable_cascade_attn: bool | None = None
    enable_flashinfer_autotune: bool | None = None
    enable_eplb: bool | None = None
    enable_dbo: bool | None = None
    all2all_backend: Any = None
    linear_backend: Any = None
    attention_backend: Any = None
    moe_backend: Any = None
    gdn_prefill_backend: Any = None
    optimization_level: Any = None
    performance_mode: Any = None
    max_cudagraph_capture_size: Any = None
    max_seq_len_to_capture: Any = None
    distributed_executor_backend: Any = None
    spec_method: Any = None
    spec_model: Any = None
    spec_tokens: Any = None
    cudagraph_capture_sizes: Any = None
    compilation_config: Any = None
    attention_config: Any = None
    kernel_config: Any = None
    speculative_config: Any = None
    pipeline_parallel_size: Any = None
    data_parallel_size_local: Any = None
    data_parallel_rank: Any = None
    data_parallel_start_rank: Any = None
    data_parallel_address: Any = None
    data_parallel_rpc_port: Any = None
    data_parallel_backend: Any = None
    data_parallel_hybrid_lb: bool | None = None
    data_parallel_external_lb: bool | None = None
    data_parallel_multi_port_external_lb: bool | None = None
    data_parallel_coordinator_startup_timeout_seconds: Any = None
    decode_context_parallel_size: Any = None
    prefill_context_parallel_size: Any = None
    nnodes: Any = None
    device_ids: Any = None
    worker_extension_cls: Any = None
    headless: bool | None = None
    log_level: str | PathLike[str] | None = None
    disable_log_stats: bool | None = None
    aggregate_engine_logging: bool | None = None
    enable_log_requests: bool | None = None
    enable_log_outputs: bool | None = None
    max_log_len: int | None = None
    enable_log_deltas: bool | None = None
    show_hidden_metrics_for_version: Any = None
    disable_log_requests: bool | None = None
    otlp_traces_endpoint: Any = None
