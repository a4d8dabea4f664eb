#pragma once

#include "base/error.h"

namespace foveal::jinja {

/// A template that cannot be parsed or rendered. The message may hold text of any length from the
/// template or its variables, neither cut nor escaped.
class TemplateError : public Error {
 public:
  using Error::Error;
};

/// The template called `raise_exception`; the message is the template's own.
class Raised : public Error {
 public:
  using Error::Error;
};

}  // namespace foveal::jinja
