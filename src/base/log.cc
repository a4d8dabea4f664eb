#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <string>

namespace foveal::log {
namespace {

spdlog::logger& logger() {
  // Never destroyed: threads may still log while the process exits.
  static spdlog::logger* const instance = [] {
    auto* made = new spdlog::logger("foveal", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%m-%d %H:%M:%S.%e %l: %v");
    return made;
  }();
  return *instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err,
                                                   spdlog::level::off};
  return kLevels[static_cast<int>(level)];
}

}  // namespace

void set_level(Level level) { logger().set_level(to_spdlog(level)); }

bool enabled(Level level) { return logger().should_log(to_spdlog(level)); }

void write(Level level, std::string_view message) {
  if (!enabled(level)) return;
  std::string line;
  for (const char c : message) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      line += fmt::format("\\x{:02x}", byte);
    } else {
      line += c;
    }
  }
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace foveal::log
