#include "checkpoint/hub_cache.h"

#include <pwd.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <system_error>

#include "base/error.h"
#include "base/file.h"
#include "base/system.h"
#include "checkpoint/hub_client.h"
#include "net/url.h"

namespace foveal::hub {
namespace {

namespace fs = std::filesystem;

fs::path home_folder() {
  if (const auto home = environment("HOME")) return *home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : ".";
}

/// Env files and container specs pass a leading `~` on unexpanded.
std::optional<fs::path> path_variable(const char* name) {
  const auto value = environment(name);
  if (!value) return std::nullopt;
  const bool from_home = *value == "~" || value->starts_with("~/");
  return from_home ? home_folder().concat(value->substr(1)) : fs::path(*value);
}

fs::path hub_home() {
  if (const auto home = path_variable("HF_HOME")) return *home;
  return path_variable("XDG_CACHE_HOME").value_or(home_folder() / ".cache") / "huggingface";
}

/// The contents of a one-line file, if it can be read.
std::optional<std::string> read_line(const fs::path& path) {
  try {
    return std::string(trimmed(read_text(path)));
  } catch (const LoadError&) {
    return std::nullopt;
  }
}

/// Has `make` create a file beside `path`, then moves it there in one step.
void publish(const fs::path& path, const std::function<void(const fs::path&)>& make) {
  fs::create_directories(path.parent_path());
  const fs::path draft = fmt::format("{}.{:08x}.incomplete", path.string(), std::random_device()());
  try {
    make(draft);
    fs::rename(draft, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw;
  }
}

}  // namespace

fs::path standard_cache() {
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = path_variable(name)) return *folder;
  }
  return hub_home() / "hub";
}

std::optional<std::string> standard_token() {
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (auto token = environment(name)) return token;
  }
  return read_line(path_variable("HF_TOKEN_PATH").value_or(hub_home() / "token"));
}

Cache::Cache(const fs::path& root, const std::string& model) {
  std::string name = "models--" + model;
  if (const size_t slash = name.find('/'); slash != name.npos) name.replace(slash, 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

fs::path Cache::snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

fs::path Cache::blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

fs::path Cache::lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }

std::optional<std::string> Cache::commit_of(const std::string& revision) const {
  const auto commit = is_hex(revision, 40) ? revision : read_line(folder_ / "refs" / revision);
  return commit && is_hex(*commit, 40) ? commit : std::nullopt;
}

void Cache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  publish(folder_ / "refs" / revision, [&](const fs::path& draft) {
    std::ofstream file(draft);
    if (!(file << commit << std::flush)) {
      throw fs::filesystem_error("cannot write", draft, {errno, std::generic_category()});
    }
  });
}

void Cache::link(const std::string& commit, const std::string& name,
                 const std::string& etag) const {
  publish(snapshot(commit) / name, [&](const fs::path& draft) {
    std::error_code no_symlinks;
    fs::create_symlink(blob(etag).lexically_relative(draft.parent_path()), draft, no_symlinks);
    if (no_symlinks) fs::copy_file(blob(etag), draft);
  });
}

}  // namespace foveal::hub
