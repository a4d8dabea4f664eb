#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "commands/bench/figures.h"
#include "commands/bench/options.h"
#include "commands/bench/traffic.h"

// The lines and keys are those of `vllm bench serve`, so that scripts written for it read them.

namespace foveal::load {

std::string format_figures(const Figures& figures, double seconds, const TrafficOptions& traffic);

/// The file of --save-result.
class ResultFile {
 public:
  /// Throws LoadError if it could not be written, so that no run is lost to a bad path.
  /// `options` must outlive this.
  ResultFile(const BenchOptions& options, std::string model, std::optional<std::string> tokenizer);

  const std::filesystem::path& path() const { return path_; }

  /// What the file held is kept: in it with --append-result, and otherwise in a numbered backup.
  void write(const Run& run, const Figures& figures) const;

 private:
  const BenchOptions* options_;
  std::string model_;
  std::optional<std::string> tokenizer_;
  std::string date_;
  std::filesystem::path path_;
};

}  // namespace foveal::load
