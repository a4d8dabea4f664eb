#include "server/api/missing_routes.h"

#include <algorithm>

#include "base/error.h"

namespace foveal {
namespace {

/// The routes of vLLM and of the protocols that foveal lacks. Each stands for those below it too.
constexpr std::string_view kUnsupportedPaths[] = {"/v1/responses/render",
                                                  "/v1/responses/compact",
                                                  "/v1/messages/render",
                                                  "/v1/messages/batches",
                                                  "/v1/chat/completions/render",
                                                  "/v1/chat/completions/derender",
                                                  "/v1/completions/render",
                                                  "/v1/completions/derender",
                                                  "/v2/embed",
                                                  "/pooling",
                                                  "/classify",
                                                  "/generative_scoring",
                                                  "/v1/decisions",
                                                  "/v1/systemone",
                                                  "/v1/audio",
                                                  "/v1/realtime",
                                                  "/inference",
                                                  "/cohere",
                                                  "/sleep",
                                                  "/wake_up",
                                                  "/is_sleeping",
                                                  "/release_kv_cache_memory",
                                                  "/pause",
                                                  "/resume",
                                                  "/is_paused",
                                                  "/abort_requests",
                                                  "/checkpoint",
                                                  "/collective_rpc",
                                                  "/get_world_size",
                                                  "/health_generate",
                                                  "/ready",
                                                  "/readyz",
                                                  "/kv_event_sources",
                                                  "/scale_elastic_ep",
                                                  "/is_scaling_elastic_ep",
                                                  "/v1/fault_tolerance",
                                                  "/init_weight_transfer_engine",
                                                  "/shutdown_weight_transfer_engine",
                                                  "/start_weight_update",
                                                  "/start_draft_weight_update",
                                                  "/finish_weight_update",
                                                  "/update_weights",
                                                  "/update_weight_version",
                                                  "/weight_checker",
                                                  "/weight_info",
                                                  "/v1/load_lora_adapter",
                                                  "/v1/unload_lora_adapter",
                                                  "/start_profile",
                                                  "/stop_profile"};

std::string_view advice_for(std::string_view path) {
  if (is_under(path, "/v1/v1")) {
    return "Anthropic's clients add /v1 themselves, so leave it out of their base URL";
  }
  for (const char* root : {"/chat", "/completions", "/responses", "/models", "/embeddings"}) {
    if (is_under(path, root)) return "OpenAI's routes need a base URL that ends in /v1";
  }
  return "see /docs for those that there are, such as /v1/chat/completions";
}

}  // namespace

bool is_unserved_route(std::string_view path) {
  return (path.starts_with("/v1/responses/") && path.ends_with("/input_items")) ||
         std::ranges::any_of(kUnsupportedPaths, [&](auto root) { return is_under(path, root); });
}

ApiError missing_route(std::string_view path) {
  if (is_unserved_route(path)) {
    return {.status = 501, .message = "foveal does not support the route " + quote(path)};
  }
  return {.status = 404,
          .message = fmt::format("there is no route {}; {}", quote(path), advice_for(path))};
}

}  // namespace foveal
