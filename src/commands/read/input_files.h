#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace foveal::cli {

/// A file that `foveal read` is to read.
struct InputFile {
  std::filesystem::path path;  // As given, or as found under a folder that was given.
  bool is_video = false;
  std::string problem;  // Why it cannot be read, if that is already known.
};

/// Returns the files that `paths` name, each once, in their order. A folder stands for the PDFs,
/// images and videos under it, in the order of their names; hidden files are left out, and other
/// files are logged. Throws Error if that leaves none.
std::vector<InputFile> list_input_files(std::span<const std::string> paths);

/// One spelling of a file's path, whatever the way to its folder.
std::string file_identity(const std::filesystem::path& path);

/// A short digest of a file's size, start and end, which tells that it was replaced. Throws Error.
std::string file_fingerprint(const std::filesystem::path& path);

}  // namespace foveal::cli
