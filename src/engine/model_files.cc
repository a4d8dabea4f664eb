#include "engine/model_files.h"

#include <utility>

#include "base/error.h"
#include "models/config_overrides.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

Config read_model_config(const EngineOptions& options, fs::path folder) {
  if (options.hf_config_path) {
    HubOptions hub = options.hub;
    hub.weights = hub.needs_tokenizer = false;
    folder = locate_checkpoint(*options.hf_config_path, hub);
  }
  if (!fs::exists(folder / "config.json")) {
    throw LoadError("{} has no config.json; give the folder or hub id of a Hugging Face checkpoint",
                    folder.string());
  }
  return apply_overrides(Config::read(folder / "config.json"),
                         Config::parse(options.hf_overrides, "--hf-overrides"));
}

std::unique_ptr<Family> open_body(const Config& config, const fs::path& folder, bool pools) {
  return open_family(pools ? without_pooling_architecture(config) : config, folder);
}

fs::path locate_model(const EngineOptions& options) {
  HubOptions hub = options.hub;
  hub.weights = !options.dummy_weights;
  hub.needs_tokenizer = !options.tokenizer && !options.tokenizer_revision;
  hub.check_before_weights = [&](const fs::path& folder) {
    const Config config = read_model_config(options, folder);
    open_body(config, folder, find_pooling(options, config, folder).has_value());
  };
  return locate_checkpoint(options.model, hub);
}

fs::path locate_tokenizer(const EngineOptions& options, const fs::path& model_folder) {
  if (!options.tokenizer && !options.tokenizer_revision) return model_folder;
  HubOptions hub = options.hub;
  hub.revision = options.tokenizer_revision;
  hub.weights = false;
  return locate_checkpoint(options.tokenizer.value_or(options.model), hub);
}

std::optional<fs::path> add_assistant(const EngineOptions& options, Family& family) {
  const std::optional<std::string>& name = options.speculative.model;
  if (!name) return std::nullopt;
  if (!family.takes_assistant()) {
    throw LoadError(
        "the speculative model is {}, but only Gemma 4 drafts with a second model; leave it out "
        "for the default",
        quote(*name));
  }
  HubOptions hub = options.hub;
  hub.revision.reset();
  hub.weights = !options.dummy_weights;
  hub.needs_tokenizer = false;
  hub.check_before_weights = [&](const fs::path& folder) {
    family.set_assistant(Config::read(folder / "config.json"));
  };
  fs::path folder = locate_checkpoint(*name, hub);
  hub.check_before_weights(folder);
  return folder;
}

}  // namespace

ModelFiles open_model_files(const EngineOptions& options) {
  fs::path folder = locate_model(options);
  Config config = read_model_config(options, folder);
  fs::path text_folder = locate_tokenizer(options, folder);
  std::optional<PoolingSetup> pooling = find_pooling(options, config, folder);
  std::unique_ptr<Family> family = open_body(config, folder, pooling.has_value());
  std::optional<fs::path> assistant_folder = add_assistant(options, *family);
  Quantization quantization = read_quantization(config, folder);
  if (options.quantization) apply_quantization_flag(quantization, *options.quantization);
  if (!options.fp8_activations) quantization.fp8_activations = false;
  return {std::move(folder),          std::move(config),       std::move(text_folder),
          std::move(family),          std::move(quantization), std::move(pooling),
          std::move(assistant_folder)};
}

std::vector<StoredTensor> list_tensors(const ModelFiles& files, bool drafts) {
  std::vector<StoredTensor> tensors = list_tensors(files.folder);
  if (!files.assistant_folder || !drafts) return tensors;
  for (StoredTensor& tensor : list_tensors(*files.assistant_folder)) {
    tensor.name = fmt::format("{}.{}", kAssistantTensors, tensor.name);
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

}  // namespace foveal
