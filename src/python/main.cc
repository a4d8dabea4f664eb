// The C functions of libfoveal.so. They are private to python/foveal/_library.py, and change
// freely.

#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "python/session.h"

using foveal::python::Session;

#pragma GCC visibility push(default)
extern "C" {

/// Null only if memory ran out.
Session* foveal_new() noexcept { return new (std::nothrow) Session; }

void foveal_delete(Session* session) noexcept { delete session; }

/// `Session::call`. The first of the `count` buffers holds the arguments, and the rest are the
/// attachments. The answer goes to `foveal_free`; it is null only if memory ran out.
char* foveal_call(Session* session, const char* method, const char* const* buffers,
                  const size_t* sizes, size_t count) noexcept {
  try {
    std::vector<std::string_view> attachments;
    for (size_t i = 1; i < count; ++i) attachments.emplace_back(buffers[i], sizes[i]);
    return strdup(session->call(method, {buffers[0], sizes[0]}, attachments).c_str());
  } catch (...) {
    return nullptr;
  }
}

void foveal_free(char* answer) noexcept { std::free(answer); }

}  // extern "C"
#pragma GCC visibility pop
