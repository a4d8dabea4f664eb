#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "commands/bench/options.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal::load {

/// What one request asks.
struct Sample {
  struct Part {
    enum class Kind { kText, kImage, kVideo };

    Kind kind = Kind::kText;
    std::string value;  // The text, or a URL.
  };

  std::vector<Part> parts;
  int prompt_tokens = 0;  // Of the text alone. A server's own count replaces it.
  int output_tokens = 0;
};

/// Random words of exact lengths, perhaps with images of noise; the same for the same options.
/// Throws cli::UsageError if they would be empty, or too large for memory.
std::vector<Sample> generate_samples(const DatasetOptions& options, const Tokenizer& tokenizer);

/// The first turns of a ShareGPT file's conversations, leaving out the very short and long.
/// These two throw LoadError, naming the place of a fault in the file.
std::vector<Sample> read_sharegpt(const DatasetOptions& options, const Tokenizer& tokenizer);

/// The lines of a JSONL file. `tokenizer` may be null; the chat template is in its folder.
std::vector<Sample> read_custom(const DatasetOptions& options, const Tokenizer* tokenizer,
                                const std::filesystem::path& tokenizer_folder);

}  // namespace foveal::load
