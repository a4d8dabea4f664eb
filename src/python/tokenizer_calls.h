#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "chat/request/field.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal::python {

/// What python/foveal/tokenizers.py asks of a tokenizer and a chat template. It needs no engine and
/// keeps no thread, so it can be opened in any process. Any thread may call it.
class TokenizerCalls {
 public:
  /// Reads "folder", and "chat_template" if the model was given one. Throws LoadError.
  explicit TokenizerCalls(const Field& arguments);

  /// `method` is "describe", "encode", "decode" or "render".
  Json call(std::string_view method, const Field& arguments);

 private:
  Json describe() const;
  Json render(const Field& arguments);

  std::filesystem::path folder_;
  std::optional<std::string> own_source_;
  Tokenizer tokenizer_;
  std::mutex mutex_;
  std::optional<std::string> latest_source_;
  std::shared_ptr<const ChatTemplate> latest_template_;
};

}  // namespace foveal::python
