// media_source_probe [NAME VALUE]... reads a URL from standard input and prints the bytes behind
// it.

#include <cstdio>
#include <fstream>
#include <future>
#include <sstream>
#include <string>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/worker_pool.h"
#include "media/source/downloads.h"
#include "media/source/local_file.h"
#include "media/source/media_source.h"

namespace foveal {
namespace {

struct Settings {
  MediaAccess access;
  std::filesystem::path cancel_file;         // A download is cancelled once it exists.
  std::chrono::milliseconds first_wait{-1};  // If set, room always comes late; the first, so late.
  std::filesystem::path swap_in;   // Between finding a file and reading it, this takes the place
  std::filesystem::path swap_out;  // of this.
};

std::string download(const std::string& url, Settings settings) {
  std::promise<std::string> result;
  Downloads downloads;
  WorkerPool granter("granter", 1);
  const auto reserve_bytes = [&](uint64_t /*bytes*/, std::function<void()> granted) {
    if (settings.first_wait.count() < 0) return true;
    granter.post([wait = std::exchange(settings.first_wait, {}), granted = std::move(granted)] {
      std::this_thread::sleep_for(wait);
      granted();
    });
    return false;
  };
  downloads.start({.url = url,
                   .access = settings.access,
                   .timeout_variable = "timeout_ms",
                   .cancelled = [&] { return std::filesystem::exists(settings.cancel_file); },
                   .reserve_bytes = reserve_bytes,
                   .done =
                       [&](std::string bytes, const std::exception_ptr& error) {
                         error ? result.set_exception(error) : result.set_value(std::move(bytes));
                       }});
  return result.get_future().get();
}

std::string read_url(const std::string& url, const Settings& settings) {
  const MediaScheme scheme = media_scheme(url);
  if (scheme == MediaScheme::kData) return read_data_url(url, settings.access);
  if (scheme == MediaScheme::kHttp) return download(url, settings);
  const LocalFile file(url, settings.access);
  if (!settings.swap_in.empty()) {
    std::filesystem::remove_all(settings.swap_out);
    std::filesystem::rename(settings.swap_in, settings.swap_out);
  }
  return file.read();
}

}  // namespace
}  // namespace foveal

int main(int argc, char** argv) {
  foveal::Settings settings;
  foveal::MediaAccess& access = settings.access;
  for (int i = 1; i + 1 < argc; i += 2) {
    const std::string name = argv[i];
    const std::string value = argv[i + 1];
    if (name == "folder") access.local_folder = value;
    if (name == "domain") access.domains.push_back(value);
    if (name == "also") access.domains.push_back(value);
    if (name == "private") access.allow_private_hosts = value == "True";
    if (name == "redirects") access.follow_redirects = value == "True";
    if (name == "timeout_ms") access.timeout = std::chrono::milliseconds(std::stoi(value));
    if (name == "tries") access.tries = std::stoi(value);
    if (name == "max_bytes") access.max_bytes = std::stoi(value);
    if (name == "cancel_file") settings.cancel_file = value;
    if (name == "first_wait_ms") settings.first_wait = std::chrono::milliseconds(std::stoi(value));
    if (name == "swap_in") settings.swap_in = value;
    if (name == "swap_out") settings.swap_out = value;
  }
  std::ostringstream url;
  url << std::ifstream("/dev/stdin").rdbuf();
  try {
    const std::string bytes = foveal::read_url(url.str(), settings);
    std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  } catch (const foveal::RequestError& error) {
    const bool unusable = error.kind() == foveal::RequestError::Kind::kUnusableUrl;
    std::fprintf(stderr, "%s: %s", unusable ? "unusable" : "bad value", error.what());
    return 1;
  }
}
