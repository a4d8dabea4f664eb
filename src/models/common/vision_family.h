#pragma once

#include <filesystem>
#include <utility>

#include "models/common/decoder_config.h"
#include "models/common/processor_files.h"

namespace foveal {

/// What every family with a DecoderConfig and a vision tower has.
class VisionFamily : public Family {
 public:
  int vocabulary_size() const override { return decoder_.vocabulary.size; }
  int context_length() const override { return decoder_.context_length; }

 protected:
  /// `config` is the config.json of `folder`.
  VisionFamily(Config config, std::filesystem::path folder, DecoderConfig decoder)
      : config_(std::move(config)), folder_(std::move(folder)), decoder_(std::move(decoder)) {}

  ProcessorFiles processor_files() const { return {config_, folder_}; }

  Config config_;
  std::filesystem::path folder_;
  DecoderConfig decoder_;
};

/// The decoder's settings: `text_config`, or in older files the top level.
inline Config text_config_of(const Config& config) {
  return config.has("text_config") ? config.child("text_config") : config;
}

}  // namespace foveal
