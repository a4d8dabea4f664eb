#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>

#include "base/log_stream.h"

namespace foveal::log {
namespace {

constexpr size_t kLogBacklogBytes = 4 << 20;
constexpr std::chrono::seconds kFlushAtExit{1};

// Neither this nor the logger is ever destroyed: threads may still log while the process exits.
Stream& standard_error() {
  static Stream* const instance = [] {
    std::atexit([] { standard_error().flush(kFlushAtExit); });
    return new Stream(STDERR_FILENO, kLogBacklogBytes);
  }();
  return *instance;
}

class StreamSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    standard_error().write({line.data(), line.size()});
  }

  void flush_() override {}
};

spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    auto* made = new spdlog::logger("foveal", std::make_shared<StreamSink>());
    made->set_pattern("%m-%d %H:%M:%S.%e %l: %v");
    made->set_error_handler([](const std::string&) {});  // spdlog's default could block on stderr.
    return made;
  }();
  return *instance;
}

/// `run` holds no ASCII. fmt escapes what is not valid UTF-8 or not printable, such as the C1
/// controls, Unicode's line breaks and the bidirectional overrides.
void append_printable(std::string_view run, std::string& line) {
  const std::string quoted = fmt::format("{:?}", run);
  line.append(quoted, 1, quoted.size() - 2);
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
  const auto is_ascii = [](char c) { return static_cast<unsigned char>(c) < 0x80; };
  while (!message.empty()) {
    const char c = message.front();
    const size_t run = std::ranges::find_if(message, is_ascii) - message.begin();
    if (run > 0) {
      append_printable(message.substr(0, run), line);
    } else if (c < ' ' || c == '\x7f') {
      line += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      line += c;
    }
    message.remove_prefix(std::max<size_t>(run, 1));
  }
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace foveal::log
