#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace foveal::cli {

/// Prints findings on standard output as they are made, one on each line.
class DoctorReport {
 public:
  /// Its title is printed before the next finding.
  void begin(std::string section) { pending_section_ = std::move(section); }

  void pass(std::string_view text) { print("ok", text); }
  void warn(std::string_view text);
  void fail(std::string_view text);
  void skip(std::string_view text) { print("skipped", text); }

  /// What `check` throws is a failure. Returns whether it added none.
  bool attempt(const std::function<void()>& check);

  /// Prints the verdict, and returns the exit status.
  int finish() const;

 private:
  void print(std::string_view mark, std::string_view text);

  std::string pending_section_;
  int warnings_ = 0;
  int failures_ = 0;
};

}  // namespace foveal::cli
