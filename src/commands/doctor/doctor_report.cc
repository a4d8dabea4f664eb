#include "commands/doctor/doctor_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>

#include "commands/client/terminal.h"

namespace foveal::cli {
namespace {

std::string counted(int count, std::string_view noun) {
  return count == 0 ? fmt::format("no {}s", noun)
                    : fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

void DoctorReport::warn(std::string_view text) {
  ++warnings_;
  print("warning", text);
}

void DoctorReport::fail(std::string_view text) {
  ++failures_;
  print("FAILED", text);
}

bool DoctorReport::attempt(const std::function<void()>& check) {
  const int before = failures_;
  try {
    check();
  } catch (const std::exception& error) {
    fail(error.what());
  }
  return failures_ == before;
}

int DoctorReport::finish() const {
  fmt::print("\nFound {} and {}.\n", counted(failures_, "problem"), counted(warnings_, "warning"));
  return failures_ == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

void DoctorReport::print(std::string_view mark, std::string_view text) {
  if (!pending_section_.empty()) fmt::print("{}\n", std::exchange(pending_section_, ""));
  std::string line = harmless(text);
  std::ranges::replace(line, '\n', ' ');
  fmt::print("  {:<9}{}\n", mark, line);
  std::fflush(stdout);
}

}  // namespace foveal::cli
