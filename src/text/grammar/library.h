#pragma once

#include <functional>

namespace foveal {

/// Runs a task that compiles a request's text. xgrammar's parsers and ours recurse, so it gets a
/// stack that no text within our limits can fill. xgrammar's errors become RequestErrors, and so do
/// its warnings that a part of the text is ignored. The task counts against the caller's budget.
void run_xgrammar(const std::function<void()>& task);

}  // namespace foveal
