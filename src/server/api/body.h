#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "chat/request/field.h"

namespace foveal {

/// A field of vLLM's that foveal lacks.
struct Unsupported {
  std::string_view field;
  std::string_view neutral;  // The value that asks for nothing, as JSON; null always does.
  std::string_view feature;
};

/// A request's JSON object. It notes which fields were read, so that the rest can be logged.
class Body {
 public:
  /// `companion` lives as long as the JSON does. Throws RequestError.
  explicit Body(std::string text, std::shared_ptr<const void> companion = nullptr);
  /// `object` is a JSON object.
  explicit Body(std::shared_ptr<const Json> object) : json_(std::move(object)) {}

  /// `key` must outlive the body.
  Field operator[](std::string_view key);

  /// The parsed JSON, which must outlive every field and every view into one.
  const std::shared_ptr<const Json>& json() const { return json_; }

  /// Throws RequestError if one of `fields` has another value than its neutral one.
  void refuse_unsupported(std::span<const Unsupported> fields);

  void log_unread() const;

 private:
  std::shared_ptr<const Json> json_;
  std::vector<std::string_view> read_;
};

}  // namespace foveal
