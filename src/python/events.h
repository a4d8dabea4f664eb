#pragma once

#include <cstdint>
#include <exception>

#include "base/json.h"
#include "python/mailbox.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal::python {

/// An error as `{"message", "is_callers"}`. Python raises ValueError if it is the caller's fault.
Json describe_error(const std::exception_ptr& error);

/// An event in the form that python/foveal/_transcript.py reads.
Json describe_event(int64_t id, const PendingEvent& pending, const Tokenizer& tokenizer);

}  // namespace foveal::python
