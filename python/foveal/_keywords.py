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
    #: auto, or dummy for random weights. vLLM's loaders of safetensors files, such as
    #: fastsafetensors and runai_streamer, are the same as auto. Default: auto.
    load_format: str | PathLike[str] | None
    #: auto (the checkpoint's), bfloat16, float16 (half) or float32 (float). Default: auto.
    dtype: str | PathLike[str] | None
    #: fp8, fp8_per_tensor, fp8_per_channel or fp8_per_block quantizes a 16-bit checkpoint as it
    #: loads. A quantized checkpoint needs no flag, but takes the name of its own method.
    quantization: str | PathLike[str] | None
    #: Round the inputs of FP8 GEMMs to FP8 (W8A8) where the checkpoint or quantization asks for
    #: that and the GPU gains by it. Off, they keep 16 bits: more exact, and slower under load.
    #: Default: true.
    fp8_activations: bool | None
    #: The most tokens of prompt plus output, such as 32K; auto or -1 for the most that fit. By
    #: default the model's.
    max_model_len: int | str | None
    #: Leave the vision tower unloaded. Default: false.
    language_model_only: bool | None
    #: generate, or pooling for embeddings and reranking. auto goes by the checkpoint's files and
    #: name. Default: auto.
    runner: str | PathLike[str] | None
    #: embed or classify (a reranker), for a pooling model whose checkpoint does not say which it
    #: is. Default: auto.
    convert: str | PathLike[str] | None
    #: The older form of runner and convert: generate, embed or score. Default: auto.
    task: str | PathLike[str] | None
    #: A pooling model's task, and the defaults of use_activation and dimensions. pooling_type must
    #: be LAST.
    pooler_config: Mapping[str, Any] | str | None
    trust_remote_code: bool | None  # No effect.
    use_tqdm_on_load: bool | None  # No effect.
    safetensors_load_strategy: Any  # No effect.
    max_parallel_loading_workers: Any  # No effect.
    model_loader_extra_config: Any  # No effect.
    code_revision: Any  # No effect.
    tokenizer_mode: Any  # Only its default.
    config_format: Any  # Only its default.
    model_impl: Any  # Only its default.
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
    #: Let a request bring its own chat_template. Default: false.
    trust_request_chat_template: bool | None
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
    #: How tokens are drafted. {"method": "none"} turns drafts off; see docs/speculation.md.
    speculative_config: Mapping[str, Any] | str | None
    #: Sets method in speculative_config.
    spec_method: str | PathLike[str] | None
    #: Sets model in speculative_config.
    spec_model: str | PathLike[str] | None
    #: Sets num_speculative_tokens there: the most drafts of a sequence in a step. Default: 15.
    spec_tokens: int | None
    #: The most tokens of one prompt in a step that it shares. With 0, a GPU takes about 25 ms of
    #: them while streams decode. Default: 0.
    long_prefill_token_threshold: int | str | None
    #: auto or float32, which recurrent state always is. A 16-bit type has no effect. Default:
    #: auto.
    mamba_cache_dtype: str | PathLike[str] | None
    #: The same. Default: auto.
    mamba_ssm_cache_dtype: str | PathLike[str] | None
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
    cudagraph_capture_sizes: Any  # No effect.
    compilation_config: Any  # No effect.
    attention_config: Any  # No effect.
    kernel_config: Any  # No effect.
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
    safetensors_prefetch_num_threads: Any  # No effect.
    safetensors_prefetch_block_size: Any  # No effect.
    ignore_patterns: Any  # No effect.
    release_weight_page_cache: bool | None  # No effect.
    pt_load_map_location: Any  # No effect.
    shuffle_safetensors_files: bool | None  # No effect.
    allow_deprecated_quantization: bool | None  # No effect.
    use_fp64_gumbel: bool | None  # No effect.
    enable_cumem_allocator: bool | None  # No effect.
    mamba_backend: Any  # No effect.
    mamba_prefill_backend: Any  # No effect.
    mamba_ssu_algorithm: Any  # No effect.
    mamba_cache_mode: Any  # No effect.
    mamba_block_size: Any  # No effect.
    mamba_cache_philox_rounds: Any  # No effect.
    enable_mamba_cache_stochastic_rounding: bool | None  # No effect.
    enable_mamba_shared_prefix_checkpoint: bool | None  # No effect.
    use_replayssm: bool | None  # No effect.
    replayssm_buffer_len: Any  # No effect.
    kda_prefill_backend: Any  # No effect.
    kda_decode_backend: Any  # No effect.
    sparse_indexer_topk_backend: Any  # No effect.
    ir_op_priority: Any  # No effect.
    monokernel: bool | None  # No effect.
    additional_config: Any  # No effect.
    enable_extensible_kv_cache: bool | None  # No effect.
    prefix_cache_retention_interval: Any  # No effect.
    prefix_match_unit: Any  # No effect.
    kv_sharing_fast_prefill: bool | None  # No effect.
    swa_bounded_replay: bool | None  # No effect.
    max_num_scheduled_tokens: Any  # No effect.
    max_num_active_seqs: Any  # No effect.
    long_prefill_token_threshold_adaptive: bool | None  # No effect.
    scheduler_reserve_full_isl: bool | None  # No effect.
    watermark: Any  # No effect.
    prefill_schedule_interval: Any  # No effect.
    enable_prefill_hold: bool | None  # No effect.
    prefill_hold_ttft_weight: Any  # No effect.
    prefill_hold_max_wait: Any  # No effect.
    cache_aware_admission_window: Any  # No effect.
    cache_aware_admission_threshold: Any  # No effect.
    async_scheduling_depth: Any  # No effect.
    max_num_partial_prefills: Any  # No effect.
    max_long_partial_prefills: Any  # No effect.
    distributed_timeout_seconds: Any  # No effect.
    cpu_distributed_timeout_seconds: Any  # No effect.
    numa_bind: bool | None  # No effect.
    numa_bind_nodes: Any  # No effect.
    numa_bind_cpus: Any  # No effect.
    enable_hc_sp: bool | None  # No effect.
    enable_batch_sharded_sampling: bool | None  # No effect.
    enable_ep_weight_filter: bool | None  # No effect.
    all2all_timeout_seconds: Any  # No effect.
    enable_shm_tensor_arena: bool | None  # No effect.
    ubatch_size: Any  # No effect.
    dbo_decode_token_threshold: Any  # No effect.
    dbo_prefill_token_threshold: Any  # No effect.
    dbo_schedule: Any  # No effect.
    dp_sync_interval: Any  # No effect.
    disable_nccl_for_dp_synchronization: bool | None  # No effect.
    eplb_config: Any  # No effect.
    expert_placement_strategy: Any  # No effect.
    mm_shm_cache_buffer_name: Any  # No effect.
    mm_tensor_ipc: Any  # No effect.
    mm_ipc_gpu_memory_gb: Any  # No effect.
    mm_device_do_normalize: bool | None  # No effect.
    logging_config: Any  # No effect.
    kv_cache_metrics: bool | None  # No effect.
    kv_cache_metrics_sample: Any  # No effect.
    custom_histogram_buckets: Any  # No effect.
    cudagraph_metrics: bool | None  # No effect.
    enable_layerwise_nvtx_tracing: bool | None  # No effect.
    enable_mfu_metrics: bool | None  # No effect.
    enable_logging_iteration_details: bool | None  # No effect.
    jit_monitor_mode: Any  # No effect.
    jit_monitor_verbose: bool | None  # No effect.
    profiler_config: Any  # No effect.
    watchdog_config: Any  # No effect.
    fail_on_environ_validation: bool | None  # No effect.
    quantization_config: Any  # Only its default.
    kv_cache_dtype_skip_layers: Any  # Only its default.
    calculate_kv_scales: bool | None  # Only its default.
    mm_encoder_attn_dtype: Any  # Only its default.
    masked_token_ids: Any  # Only its default.
    enable_return_routed_experts: bool | None  # Only its default.
    return_sampling_mask: bool | None  # Only its default.
    aux_output_config: Any  # Only its default.
    per_request_spec_decode_metrics: Any  # Only its default.
    enable_trace_replay: bool | None  # Only its default.
    model_class_overrides: Any  # Only its default.
    io_processor_plugin: Any  # Only its default.
    worker_cls: Any  # Only its default.
    diffusion_config: Any  # Only its default.
    engram_config: Any  # Only its default.
    enable_tower_connector_lora: bool | None  # Only its default.
    default_mm_loras: Any  # Only its default.
    offload_group_size: Any  # Only its default.
    node_rank: Any  # Only its default.
    enable_elastic_ep: bool | None  # Only its default.
    enable_fault_tolerance: bool | None  # Only its default.
    checkpoint_prepare_on_startup: bool | None  # Only its default.
    ec_transfer_config: Any  # Only its default.
    ec_events_config: Any  # Only its default.
    ec_manager_config: Any  # Only its default.
    model_share_config: Any  # Only its default.
    weight_transfer_config: Any  # Only its default.
    sleep_mode_backend: Any  # No effect.
    sleep_mode_offload_cudagraph: bool | None  # No effect.
    sleep_preserve_parameter_names: Any  # No effect.
    enable_nccl_comm_suspend: bool | None  # No effect.
    master_addr: Any  # No effect.
    master_port: Any  # No effect.
    dcp_comm_backend: Any  # No effect.
    dcp_q_replicate: bool | None  # No effect.
    dcp_kv_cache_interleave_size: Any  # No effect.
    cp_kv_cache_interleave_size: Any  # No effect.
    pp_microbatch_min_tokens: Any  # No effect.
    elastic_ep_max_dp_size: Any  # No effect.
    fault_tolerance_config: Any  # No effect.
    ray_workers_use_nsight: bool | None  # No effect.
    kv_offloading_backend: Any  # No effect.
    max_num_inflight_kv_loads: Any  # No effect.
    max_async_kv_loads_per_step: Any  # No effect.
    offload_backend: Any  # No effect.
    cpu_offload_params: Any  # No effect.
    offload_num_in_group: Any  # No effect.
    offload_prefetch_step: Any  # No effect.
    offload_params: Any  # No effect.
    mm_encoder_fp8_scale_path: Any  # No effect.
    mm_encoder_fp8_scale_save_path: Any  # No effect.
    mm_encoder_fp8_scale_save_margin: Any  # No effect.
    mm_encoder_fp8_scale_save_every_wrap: bool | None  # No effect.
    video_pruning_method: Any  # No effect.
    max_expert_lora_rank: Any  # No effect.
    lora_split_k_reduction: Any  # No effect.
    lora_dtype: Any  # No effect.
    max_cpu_loras: Any  # No effect.
    fully_sharded_loras: bool | None  # No effect.
    lora_target_modules: Any  # No effect.
    enable_lora_embedding_modules: bool | None  # No effect.
    specialize_active_lora: bool | None  # No effect.
    enable_mixed_moe_lora_format: bool | None  # No effect.
    enable_moe_shared_loras: bool | None  # No effect.
    max_lora_cls_labels: Any  # No effect.
    collect_detailed_traces: Any  # No effect.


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
    fp8_activations: bool | None = None
    max_model_len: int | str | None = None
    language_model_only: bool | None = None
    runner: str | PathLike[str] | None = None
    convert: str | PathLike[str] | None = None
    task: str | PathLike[str] | None = None
    pooler_config: Mapping[str, Any] | str | None = None
    trust_remote_code: bool | None = None
    use_tqdm_on_load: bool | None = None
    safetensors_load_strategy: Any = None
    max_parallel_loading_workers: Any = None
    model_loader_extra_config: Any = None
    code_revision: Any = None
    tokenizer_mode: Any = None
    config_format: Any = None
    model_impl: Any = None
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
    speculative_config: Mapping[str, Any] | str | None = None
    spec_method: str | PathLike[str] | None = None
    spec_model: str | PathLike[str] | None = None
    spec_tokens: int | None = None
    long_prefill_token_threshold: int | str | None = None
    mamba_cache_dtype: str | PathLike[str] | None = None
    mamba_ssm_cache_dtype: str | PathLike[str] | None = None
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
    cudagraph_capture_sizes: Any = None
    compilation_config: Any = None
    attention_config: Any = None
    kernel_config: Any = None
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
    safetensors_prefetch_num_threads: Any = None
    safetensors_prefetch_block_size: Any = None
    ignore_patterns: Any = None
    release_weight_page_cache: bool | None = None
    pt_load_map_location: Any = None
    shuffle_safetensors_files: bool | None = None
    allow_deprecated_quantization: bool | None = None
    use_fp64_gumbel: bool | None = None
    enable_cumem_allocator: bool | None = None
    mamba_backend: Any = None
    mamba_prefill_backend: Any = None
    mamba_ssu_algorithm: Any = None
    mamba_cache_mode: Any = None
    mamba_block_size: Any = None
    mamba_cache_philox_rounds: Any = None
    enable_mamba_cache_stochastic_rounding: bool | None = None
    enable_mamba_shared_prefix_checkpoint: bool | None = None
    use_replayssm: bool | None = None
    replayssm_buffer_len: Any = None
    kda_prefill_backend: Any = None
    kda_decode_backend: Any = None
    sparse_indexer_topk_backend: Any = None
    ir_op_priority: Any = None
    monokernel: bool | None = None
    additional_config: Any = None
    enable_extensible_kv_cache: bool | None = None
    prefix_cache_retention_interval: Any = None
    prefix_match_unit: Any = None
    kv_sharing_fast_prefill: bool | None = None
    swa_bounded_replay: bool | None = None
    max_num_scheduled_tokens: Any = None
    max_num_active_seqs: Any = None
    long_prefill_token_threshold_adaptive: bool | None = None
    scheduler_reserve_full_isl: bool | None = None
    watermark: Any = None
    prefill_schedule_interval: Any = None
    enable_prefill_hold: bool | None = None
    prefill_hold_ttft_weight: Any = None
    prefill_hold_max_wait: Any = None
    cache_aware_admission_window: Any = None
    cache_aware_admission_threshold: Any = None
    async_scheduling_depth: Any = None
    max_num_partial_prefills: Any = None
    max_long_partial_prefills: Any = None
    distributed_timeout_seconds: Any = None
    cpu_distributed_timeout_seconds: Any = None
    numa_bind: bool | None = None
    numa_bind_nodes: Any = None
    numa_bind_cpus: Any = None
    enable_hc_sp: bool | None = None
    enable_batch_sharded_sampling: bool | None = None
    enable_ep_weight_filter: bool | None = None
    all2all_timeout_seconds: Any = None
    enable_shm_tensor_arena: bool | None = None
    ubatch_size: Any = None
    dbo_decode_token_threshold: Any = None
    dbo_prefill_token_threshold: Any = None
    dbo_schedule: Any = None
    dp_sync_interval: Any = None
    disable_nccl_for_dp_synchronization: bool | None = None
    eplb_config: Any = None
    expert_placement_strategy: Any = None
    mm_shm_cache_buffer_name: Any = None
    mm_tensor_ipc: Any = None
    mm_ipc_gpu_memory_gb: Any = None
    mm_device_do_normalize: bool | None = None
    logging_config: Any = None
    kv_cache_metrics: bool | None = None
    kv_cache_metrics_sample: Any = None
    custom_histogram_buckets: Any = None
    cudagraph_metrics: bool | None = None
    enable_layerwise_nvtx_tracing: bool | None = None
    enable_mfu_metrics: bool | None = None
    enable_logging_iteration_details: bool | None = None
    jit_monitor_mode: Any = None
    jit_monitor_verbose: bool | None = None
    profiler_config: Any = None
    watchdog_config: Any = None
    fail_on_environ_validation: bool | None = None
    quantization_config: Any = None
    kv_cache_dtype_skip_layers: Any = None
    calculate_kv_scales: bool | None = None
    mm_encoder_attn_dtype: Any = None
    masked_token_ids: Any = None
    enable_return_routed_experts: bool | None = None
    return_sampling_mask: bool | None = None
    aux_output_config: Any = None
    per_request_spec_decode_metrics: Any = None
    enable_trace_replay: bool | None = None
    model_class_overrides: Any = None
    io_processor_plugin: Any = None
    worker_cls: Any = None
    diffusion_config: Any = None
    engram_config: Any = None
    enable_tower_connector_lora: bool | None = None
    default_mm_loras: Any = None
    offload_group_size: Any = None
    node_rank: Any = None
    enable_elastic_ep: bool | None = None
    enable_fault_tolerance: bool | None = None
    checkpoint_prepare_on_startup: bool | None = None
    ec_transfer_config: Any = None
    ec_events_config: Any = None
    ec_manager_config: Any = None
    model_share_config: Any = None
    weight_transfer_config: Any = None
    sleep_mode_backend: Any = None
    sleep_mode_offload_cudagraph: bool | None = None
    sleep_preserve_parameter_names: Any = None
    enable_nccl_comm_suspend: bool | None = None
    master_addr: Any = None
    master_port: Any = None
    dcp_comm_backend: Any = None
    dcp_q_replicate: bool | None = None
    dcp_kv_cache_interleave_size: Any = None
    cp_kv_cache_interleave_size: Any = None
    pp_microbatch_min_tokens: Any = None
    elastic_ep_max_dp_size: Any = None
    fault_tolerance_config: Any = None
    ray_workers_use_nsight: bool | None = None
    kv_offloading_backend: Any = None
    max_num_inflight_kv_loads: Any = None
    max_async_kv_loads_per_step: Any = None
    offload_backend: Any = None
    cpu_offload_params: Any = None
    offload_num_in_group: Any = None
    offload_prefetch_step: Any = None
    offload_params: Any = None
    mm_encoder_fp8_scale_path: Any = None
    mm_encoder_fp8_scale_save_path: Any = None
    mm_encoder_fp8_scale_save_margin: Any = None
    mm_encoder_fp8_scale_save_every_wrap: bool | None = None
    video_pruning_method: Any = None
    max_expert_lora_rank: Any = None
    lora_split_k_reduction: Any = None
    lora_dtype: Any = None
    max_cpu_loras: Any = None
    fully_sharded_loras: bool | None = None
    lora_target_modules: Any = None
    enable_lora_embedding_modules: bool | None = None
    specialize_active_lora: bool | None = None
    enable_mixed_moe_lora_format: bool | None = None
    enable_moe_shared_loras: bool | None = None
    max_lora_cls_labels: Any = None
    collect_detailed_traces: Any = None
