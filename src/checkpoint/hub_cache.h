#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace foveal::hub {

/// The cache folder that huggingface_hub would use.
std::filesystem::path standard_cache();

/// HF_TOKEN, or else the token that `hf auth login` stored.
std::optional<std::string> standard_token();

/// One model's part of a cache, laid out as huggingface_hub does it:
///
///     models--org--name/blobs/<etag>               the contents
///     models--org--name/snapshots/<commit>/<name>  a relative link to a blob
///     models--org--name/refs/<revision>            the commit that a branch or tag was last at
///     .locks/models--org--name/<etag>.lock
///
/// Whatever appears under its final name is whole. Failures are filesystem_errors or LoadErrors.
class Cache {
 public:
  Cache(const std::filesystem::path& root, const std::string& model);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(const std::string& commit) const;
  std::filesystem::path blob(const std::string& etag) const;
  std::filesystem::path lock(const std::string& etag) const;

  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  /// Makes a blob appear in a snapshot.
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace foveal::hub
