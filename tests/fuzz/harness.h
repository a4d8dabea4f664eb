#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "base/error.h"

namespace foveal::fuzz {

/// Each *_fuzzer.cc defines this. A property fails by FOVEAL_CHECK, like any other exception that
/// escapes. It must open no socket, and no file that `input` names.
void test_input(std::string_view input);

/// What tests/fuzz/seeds.py wrote for the target to load.
std::filesystem::path fixture_folder();

/// A file of the process's own, in a temporary folder that all of them share.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view name);

  const std::filesystem::path& path() const { return path_; }
  void write(std::string_view bytes);

 private:
  std::filesystem::path path_;
  std::ofstream stream_;
};

bool is_utf8(std::string_view text);

/// A number below `bound` that depends on all of `input`, to choose options without spending bytes.
uint64_t choice(std::string_view input, uint64_t question, uint64_t bound);

/// Runs `work`, and tells whether it ended without a `Refusal`. The message of one goes into JSON
/// and logs, so it must be text.
template <class Refusal, class Work>
bool is_accepted(const Work& work) {
  try {
    work();
    return true;
  } catch (const Refusal& refusal) {
    const std::string_view message = refusal.what();
    if (message.empty() || !is_utf8(message)) {
      throw InternalError("the message {} is not text", quote(message, message.size()));
    }
    return false;
  }
}

}  // namespace foveal::fuzz
