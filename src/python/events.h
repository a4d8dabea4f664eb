#pragma once

#include <cstdint>
#include <exception>

#include "base/json.h"
#include "python/mailbox.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal::python {

/// `{"message", "is_callers"}`: what is the caller's fault becomes a ValueError.
Json describe_error(const std::exception_ptr& error);

/// As python/foveal/_transcript.py reads it.
Json describe_event(int64_t id, const PendingEvent& pending, const Tokenizer& tokenizer);

}  // namespace foveal::python
