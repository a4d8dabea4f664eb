#include "tests/fuzz/harness.h"

#include <netdb.h>
#include <simdjson.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <functional>

#include "base/log.h"
#include "base/random.h"

namespace foveal::fuzz {
namespace {

namespace fs = std::filesystem;

struct ScratchFolder {
  std::string path = fs::temp_directory_path() / "foveal-fuzz-XXXXXX";

  ScratchFolder() { FOVEAL_CHECK(::mkdtemp(path.data()) != nullptr); }
  ~ScratchFolder() { fs::remove_all(path); }
};

fs::path scratch_folder() {
  static const ScratchFolder folder;
  return folder.path;
}

}  // namespace

fs::path fixture_folder() {
  const char* folder = std::getenv("FOVEAL_FUZZ_FIXTURES");
  if (folder == nullptr) {
    throw Error("set FOVEAL_FUZZ_FIXTURES to the `fixtures` folder that `make fuzz` writes");
  }
  return folder;
}

ScratchFile::ScratchFile(std::string_view name)
    : path_(scratch_folder() / name), stream_(path_, std::ios::binary) {}

void ScratchFile::write(std::string_view bytes) {
  stream_.seekp(0) << bytes << std::flush;
  FOVEAL_CHECK(stream_.good());
  fs::resize_file(path_, bytes.size());
}

bool is_utf8(std::string_view text) { return simdjson::validate_utf8(text); }

uint64_t choice(std::string_view input, uint64_t question, uint64_t bound) {
  return random_bits(std::hash<std::string_view>()(input), question) % bound;
}

}  // namespace foveal::fuzz

// These take the place of the C library's, so that no input can reach a network, whatever fault it
// finds.
extern "C" int socket(int /*domain*/, int /*type*/, int /*protocol*/) noexcept {
  errno = EACCES;  // Not a finding: libcurl asks for one as it starts, to learn if IPv6 works.
  return -1;
}
extern "C" int getaddrinfo(const char* /*host*/, const char* /*service*/, const addrinfo* /*hints*/,
                           addrinfo** /*result*/) {
  std::abort();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  foveal::log::set_level(foveal::log::Level::kOff);
  foveal::fuzz::test_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
