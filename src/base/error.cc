#include "base/error.h"

namespace foveal {

void fail_check(const char* condition, const char* file, int line) {
  throw InternalError("{}:{}: expected {}; this is a fault in foveal, please report it", file, line,
                      condition);
}

std::string quote(std::string_view text, size_t max_bytes) {
  return fmt::format("{:?}{}", text.substr(0, max_bytes), text.size() > max_bytes ? "..." : "");
}

}  // namespace foveal
