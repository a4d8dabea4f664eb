#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>

#include "chat/render/renderer.h"
#include "cli/serve_options.h"
#include "server/api/openai/requests.h"

namespace foveal::python {

/// Reads the requests of python/foveal/_requests.py. Each is the body of a chat or a completion,
/// which the server's own reader takes, beside what HTTP cannot say. Any thread may call it.
class CallReader {
 public:
  /// Both must outlive it.
  CallReader(const ModelInfo& model, const cli::ServeOptions& options);

  /// The attachments are copied. Throws RequestError.
  InferenceRequest read(const std::shared_ptr<const Json>& json,
                        std::span<const std::string_view> attachments);

 private:
  /// The renderer for the `chat_template` and `chat_template_content_format` of `arguments`. Null
  /// if they ask for nothing.
  std::shared_ptr<const Renderer> renderer_for(const Field& arguments);

  ServerSettings server_;

  std::mutex mutex_;
  std::mt19937_64 seeds_;
  std::shared_ptr<const Renderer> renderer_;  // The last one made, since a batch shares one.
  std::string renderer_settings_;
};

}  // namespace foveal::python
