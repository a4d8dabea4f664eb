// media_source_probe [NAME VALUE]... reads a URL from standard input and prints the bytes behind
// it.

#include <cstdio>
#include <fstream>
#include <sstream>
#include <string>

#include "base/error.h"
#include "media/source/media_source.h"

int main(int argc, char** argv) {
  foveal::MediaAccess access;
  std::filesystem::path cancel_file;  // The read is cancelled once it exists.
  for (int i = 1; i + 1 < argc; i += 2) {
    const std::string name = argv[i];
    const std::string value = argv[i + 1];
    if (name == "folder") access.local_folder = value;
    if (name == "domain") access.domains.push_back(value);
    if (name == "redirects") access.follow_redirects = value == "True";
    if (name == "timeout_ms") access.timeout = std::chrono::milliseconds(std::stoi(value));
    if (name == "tries") access.tries = std::stoi(value);
    if (name == "max_bytes") access.max_bytes = std::stoi(value);
    if (name == "cancel_file") cancel_file = value;
  }
  std::ostringstream url;
  url << std::ifstream("/dev/stdin").rdbuf();
  try {
    const std::string bytes =
        foveal::read_media(url.str(), access, [&] { return std::filesystem::exists(cancel_file); });
    std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  } catch (const foveal::RequestError& error) {
    const bool unusable = error.kind() == foveal::RequestError::Kind::kUnusableUrl;
    std::fprintf(stderr, "%s: %s", unusable ? "unusable" : "bad value", error.what());
    return 1;
  }
}
