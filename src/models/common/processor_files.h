#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "checkpoint/config.h"

namespace foveal {

/// The image processor's own settings. Throws LoadError if the folder has none.
Config find_image_settings(const std::filesystem::path& folder);

/// The transformers classes that a family implements. The first is the one that it assumes.
using ClassNames = std::initializer_list<std::string_view>;

/// The files that describe a checkpoint's processor, found and ranked as transformers does. What
/// foveal does not implement is a LoadError that names the file and the key.
class ProcessorFiles {
 public:
  /// `model` is the config.json of `folder`.
  ProcessorFiles(Config model, std::filesystem::path folder);

  /// The settings of the image processor, which must be one of `classes`.
  Config images(ClassNames classes) const;

  /// The settings of the video processor, or of the image processor if it has none.
  Config clips() const;

  /// Which of `classes` lays out the prompt.
  std::string processor_class(ClassNames classes) const;

  /// Refuses a count of placeholders for each frame, under `key`, that the tower does not yield.
  void require_frame_tokens(const char* key, int tokens) const;

  /// Refuses a tokenizer that has the processor write another token than `spelling` for `key`.
  void require_token(const char* key, std::string_view spelling) const;

  const Config& tokenizer() const { return tokenizer_; }

 private:
  Config with_tokenizer_settings(const Config& settings) const;

  Config model_;
  std::filesystem::path folder_;
  Config processor_;
  Config tokenizer_;
  Config images_;
};

/// Which of `classes` the `key` of `settings` names, less the suffix of a back end such as "Fast".
std::string read_class(const Config& settings, const char* key, ClassNames classes);

}  // namespace foveal
