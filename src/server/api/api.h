#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "chat/options.h"
#include "engine/engine.h"
#include "server/http/http_server.h"

namespace foveal {

/// Each field is the flag of the same name.
struct ApiOptions {
  std::vector<std::string> served_model_names;  // At least one; replies carry the first.
  std::string model_root;                       // The model as the operator gave it.
  std::vector<std::string> api_keys;
  bool enable_prompt_tokens_details = true;
  bool enable_force_include_usage = false;
  bool enable_request_id_headers = false;
  bool return_tokens_as_token_ids = false;
  bool skip_model_name_validation = false;
  bool enable_per_request_metrics = false;
  int stream_interval = 1;
  bool dev_mode = false;  // VLLM_SERVER_DEV_MODE
  bool disable_fastapi_docs = false;
  bool enable_tokenizer_info_endpoint = false;
  std::optional<std::string> chat_template;
  bool enable_prompt_token_ids = false;
  bool trust_request_chat_template = false;
  std::map<std::string, std::string, std::less<>> reasoning_effort_map;
  bool enable_responses_api_store = false;                   // VLLM_ENABLE_RESPONSES_API_STORE
  uint64_t max_stored_response_bytes = uint64_t{512} << 20;  // FOVEAL_MAX_STORED_RESPONSE_BYTES
};

/// The routes. The handler owns its worker threads, and must be destroyed before the engine.
http::Handler make_api(Engine& engine, const ChatOptions& chat, const ApiOptions& options);

}  // namespace foveal
