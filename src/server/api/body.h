#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "chat/request/field.h"

namespace foveal {

/// A request's JSON object. It notes which fields were read, so that the rest can be logged.
class Body {
 public:
  /// `companion` lives as long as the JSON does. Throws RequestError.
  explicit Body(std::string text, std::shared_ptr<const void> companion = nullptr);
  /// `object` is a JSON object.
  explicit Body(std::shared_ptr<const Json> object) : json_(std::move(object)) {}

  /// `key` must outlive the body.
  Field operator[](std::string_view key);

  /// What every field, and every view into one, refers to.
  const std::shared_ptr<const Json>& json() const { return json_; }

  /// Throws RequestError for a field of vLLM's that foveal lacks, unless it has its default value.
  void refuse_unsupported();

  void log_unread() const;

 private:
  std::shared_ptr<const Json> json_;
  std::vector<std::string_view> read_;
};

}  // namespace foveal
