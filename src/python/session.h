#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace foveal::python {

/// One model or one tokenizer, as the Python package drives it. Any thread may call it.
class Session {
 public:
  Session();
  ~Session();

  /// `arguments` is a JSON object, and `attachments` are the pixels that it describes. The answer
  /// is `{"value": ...}`, or `{"error": ...}` as `describe_error` writes it.
  std::string call(std::string_view method, std::string_view arguments,
                   std::span<const std::string_view> attachments);

 private:
  class Dispatcher;
  std::unique_ptr<Dispatcher> dispatcher_;
};

}  // namespace foveal::python
