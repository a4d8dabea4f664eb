#include "checkpoint/hub.h"

#include <simdjson.h>

#include <algorithm>
#include <set>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/split.h"
#include "base/system.h"
#include "checkpoint/hub_cache.h"
#include "checkpoint/hub_client.h"
#include "checkpoint/hub_download.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

/// Each is fetched if the model has it.
constexpr const char* kSmallFiles[] = {"config.json",
                                       "generation_config.json",
                                       "tokenizer.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "chat_template.jinja",
                                       "chat_template.json",
                                       "preprocessor_config.json",
                                       "video_preprocessor_config.json",
                                       "processor_config.json",
                                       "hf_quant_config.json",
                                       "quantize_config.json",
                                       "quant_config.json",
                                       "modules.json",
                                       "config_sentence_transformers.json",
                                       "1_Pooling/config.json",
                                       "1_LogitScore/config.json"};

bool is_additional_template(std::string_view path) {
  const std::vector<std::string_view> parts = split(path, "/");
  return parts.size() == 2 && parts[0] == "additional_chat_templates" &&
         hub::is_plain_name(parts[1]) && path.ends_with(".jinja");
}

bool is_hub_id(const std::string& model) {
  const std::vector<std::string_view> parts = split(model, "/");
  return parts.size() <= 2 && std::ranges::all_of(parts, hub::is_plain_name) &&
         model.find("--") == model.npos;
}

/// A revision becomes a path under refs/.
std::string checked_revision(const HubOptions& options) {
  std::string revision = options.revision.value_or("main");
  const auto is_unfit = [](std::string_view part) { return part.empty() || part[0] == '.'; };
  if (std::ranges::any_of(split(revision, "/"), is_unfit)) {
    throw LoadError("--revision {} is not a branch, tag or commit", quote(revision));
  }
  return revision;
}

std::optional<std::string> checked_token(const HubOptions& options) {
  const bool uses_stored =
      !options.token &&
      options.use_stored_token.value_or(!environment_switch("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
  const std::string given = (uses_stored ? hub::standard_token() : options.token).value_or("");
  const std::string_view token = trimmed(given);
  if (std::ranges::any_of(token, [](char c) { return c <= ' ' || c > '~'; })) {
    throw LoadError("the hub token has a space or an unprintable character in it; copy it again");
  }
  return token.empty() ? std::nullopt : std::optional<std::string>(token);
}

std::vector<std::string> shards_in(const fs::path& index) {
  simdjson::dom::parser parser;
  simdjson::dom::object weight_map;
  if (parser.parse(read_text(index))["weight_map"].get(weight_map) || weight_map.size() == 0) {
    throw LoadError("{} is not a JSON object with a weight_map", index.string());
  }
  std::set<std::string> shards;
  for (const auto [tensor, value] : weight_map) {
    std::string_view shard;
    if (value.get(shard) || !hub::is_plain_name(shard) || !shard.ends_with(".safetensors")) {
      throw LoadError("{} puts {} in {}, which is not a safetensors file beside it", index.string(),
                      quote(tensor), quote(shard));
    }
    shards.emplace(shard);
  }
  return {shards.begin(), shards.end()};
}

/// The first file that a snapshot is known to need and lacks.
std::optional<std::string> first_missing(const fs::path& snapshot, const HubOptions& options) {
  const auto has = [&](const std::string& name) { return fs::exists(snapshot / name); };
  if (!options.weights && options.needs_tokenizer && has("tokenizer.json")) return std::nullopt;
  if (!has("config.json")) return "config.json";
  if (options.needs_tokenizer && !has("tokenizer.json")) return "tokenizer.json";
  if (!options.weights || has(kWeights)) return std::nullopt;
  if (!has(kIndex)) return kWeights;
  const std::vector<std::string> shards = shards_in(snapshot / kIndex);
  const auto missing = std::ranges::find_if_not(shards, has);
  return missing == shards.end() ? std::nullopt : std::optional(*missing);
}

/// One model, on the hub and in the cache.
class Repository {
 public:
  Repository(const std::string& model, const HubOptions& options)
      : model_(model),
        revision_(checked_revision(options)),
        options_(options),
        client_(model, checked_token(options)),
        cache_(options.download_dir.value_or(hub::standard_cache()), model) {}

  fs::path locate() const {
    const std::optional<std::string> commit = cache_.commit_of(revision_);
    const std::optional<std::string> missing =
        commit ? first_missing(cache_.snapshot(*commit), options_) : "revision " + quote(revision_);
    for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
      if (!environment_switch(name)) continue;
      if (!missing) return cache_.snapshot(*commit);
      throw LoadError("{} has no {} in the cache at {}; unset {} to download it", model_, *missing,
                      cache_.folder().string(), name);
    }
    if (missing) {
      const auto list = [&] { return client_.list(revision_, 30s); };
      return update(net::with_tries(hub::kTries, {}, list));
    }
    try {
      return update(client_.list(revision_, 3s));
    } catch (const std::runtime_error& error) {
      log::warning("using the cached {}, as it cannot be brought up to date: {}", model_,
                   error.what());
      return cache_.snapshot(*commit);
    }
  }

 private:
  /// The ref moves last, so that an interrupted update leaves the older snapshot in use.
  fs::path update(const hub::Listing& listing) const {
    fs::path snapshot = cache_.snapshot(listing.commit);
    hub::download(client_, cache_, listing.commit, small_files(listing));
    if (options_.weights) {
      if (options_.check_before_weights && first_missing(snapshot, options_)) {
        options_.check_before_weights(snapshot);
      }
      hub::download(client_, cache_, listing.commit, weight_files(listing, snapshot));
    }
    cache_.set_commit(revision_, listing.commit);
    return snapshot;
  }

  std::vector<std::string> small_files(const hub::Listing& listing) const {
    const auto has = [&](const char* name) { return listing.files.contains(name); };
    if (options_.weights && !has(kWeights) && !has(kIndex)) {
      throw LoadError("{} has neither {} nor {}; choose a copy of it that is in safetensors format",
                      model_, kWeights, kIndex);
    }
    if (!has("config.json") && (options_.weights || !has("tokenizer.json"))) {
      throw LoadError("{} has no config.json; choose a copy of it that transformers can load",
                      model_);
    }
    std::vector<std::string> names;
    std::ranges::copy_if(kSmallFiles, std::back_inserter(names), has);
    std::ranges::copy_if(listing.files, std::back_inserter(names), is_additional_template);
    if (options_.weights && !has(kWeights)) names.emplace_back(kIndex);
    return names;
  }

  std::vector<std::string> weight_files(const hub::Listing& listing,
                                        const fs::path& snapshot) const {
    if (listing.files.contains(kWeights)) return {kWeights};
    std::vector<std::string> shards = shards_in(snapshot / kIndex);
    for (const std::string& shard : shards) {
      if (listing.files.contains(shard)) continue;
      throw LoadError("{} lacks {}, which its index names; try another --revision", model_, shard);
    }
    return shards;
  }

  std::string model_;
  std::string revision_;
  const HubOptions& options_;
  hub::Client client_;
  hub::Cache cache_;
};

}  // namespace

fs::path locate_checkpoint(const std::string& model, const HubOptions& options) {
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) return model;
  if (fs::exists(status)) {
    throw LoadError("{} is a file; name the folder that holds config.json and the weights",
                    quote(model));
  }
  if (!is_hub_id(model)) {
    throw LoadError("{} is neither a folder ({}) nor a hub id such as Qwen/Qwen3-0.6B",
                    quote(model), error.message());
  }
  try {
    return Repository(model, options).locate();
  } catch (const net::Failure& failure) {
    throw LoadError("cannot download {}: {}", model, failure.what());
  } catch (const fs::filesystem_error& failure) {
    throw LoadError(
        "cannot keep {} in {}: {}; mend that and run again to resume, or choose another place with "
        "--download-dir or HF_HOME",
        model, failure.path1().string(), failure.code().message());
  }
}

}  // namespace foveal
