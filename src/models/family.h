#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/config.h"
#include "layers/loader.h"
#include "layers/model.h"
#include "prompt/media_processor.h"

namespace foveal {

/// A token that stands for media, and the id that a key of config.json gives it.
struct MediaToken {
  const char* key;
  const char* spelling;
  TokenId id;
};

inline constexpr std::string_view kAssistantTensors = "assistant";

/// A checkpoint's configs, read and checked by the code of its model family.
class Family {
 public:
  virtual ~Family() = default;

  virtual int vocabulary_size() const = 0;
  virtual int context_length() const = 0;

  /// `with_encoder` is false if the vision tower, where there is one, stays unloaded.
  virtual TensorNames tensor_names(bool with_encoder) const = 0;

  /// Null for a model that takes only text. No plan will exceed `max_rows`.
  virtual std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& /*options*/,
                                                               int /*max_rows*/) const {
    return nullptr;
  }

  /// The media tokens whose ids the config gives. The tokenizer must agree with them.
  virtual std::vector<MediaToken> media_tokens() const { return {}; }

  /// The layers of the MTP head that the config declares, which may be none although the checkpoint
  /// has one. Unset if `load` cannot give a drafter.
  virtual std::optional<int> mtp_layers() const { return std::nullopt; }

  /// Whether the family has assistants: small checkpoints of their own, which draft for it.
  virtual bool takes_assistant() const { return false; }

  /// Makes the assistant of this config the MTP head, with its tensors under kAssistantTensors.
  /// Throws LoadError if it does not suit the model.
  virtual void set_assistant(const Config& /*config*/) {}

  virtual Model load(const Loader& root) const = 0;
};

/// Chooses the family by `config`, the config.json of `folder`. Throws LoadError for an unknown
/// architecture, and for a setting that is not built.
std::unique_ptr<Family> open_family(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
