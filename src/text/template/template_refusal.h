#pragma once

#include "base/error.h"

namespace foveal {

/// A chat template has called `raise_exception`, rather than failed or met a limit.
class TemplateRefusal : public RequestError {
 public:
  using RequestError::RequestError;
};

}  // namespace foveal
