#include "server/api/missing_routes.h"

#include <algorithm>

#include "base/error.h"

namespace foveal {
namespace {

/// vLLM's routes that foveal lacks. Each stands for the paths below it too.
constexpr std::string_view kUnsupportedPaths[] = {"/tokenizer_info",
                                                  "/v1/responses",
                                                  "/v1/messages",
                                                  "/v1/chat/completions",
                                                  "/v1/completions",
                                                  "/v1/embeddings",
                                                  "/v2/embed",
                                                  "/pooling",
                                                  "/classify",
                                                  "/score",
                                                  "/v1/score",
                                                  "/rerank",
                                                  "/v1/rerank",
                                                  "/v2/rerank",
                                                  "/generative_scoring",
                                                  "/v1/audio",
                                                  "/inference",
                                                  "/cohere",
                                                  "/sleep",
                                                  "/wake_up",
                                                  "/is_sleeping",
                                                  "/pause",
                                                  "/resume",
                                                  "/is_paused",
                                                  "/collective_rpc",
                                                  "/init_weight_transfer_engine",
                                                  "/update_weights",
                                                  "/v1/load_lora_adapter",
                                                  "/v1/unload_lora_adapter",
                                                  "/start_profile",
                                                  "/stop_profile"};

}  // namespace

ApiError missing_route(std::string_view path) {
  if (std::ranges::any_of(kUnsupportedPaths, [&](auto root) { return is_under(path, root); })) {
    return {.status = 501, .message = "foveal does not support the route " + quote(path)};
  }
  const std::string_view advice =
      is_under(path, "/v1/v1")
          ? "Anthropic's clients add /v1 themselves, so leave it out of their base URL"
          : "OpenAI's routes, such as /v1/chat/completions, need a base URL that ends in /v1";
  return {.status = 404, .message = fmt::format("there is no route {}; {}", quote(path), advice)};
}

}  // namespace foveal
