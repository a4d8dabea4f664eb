#include "base/abrupt_exit.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace foveal {

void skip_teardown_at_exit() {
  // Handlers run from the latest to the first, so this one precedes those of every library.
  on_exit(
      [](int status, void* /*unused*/) {
        std::fflush(nullptr);
        _exit(status);
      },
      nullptr);
}

}  // namespace foveal
