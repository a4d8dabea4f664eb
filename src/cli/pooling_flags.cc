#include "cli/pooling_flags.h"

#include "checkpoint/config.h"
#include "cli/setters.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

void choose_pooling_task(PoolingOptions& options, bool embeds, std::string_view flag) {
  using enum PoolingOptions::Task;
  if (options.task == (embeds ? kScore : kEmbed)) {
    throw UsageError("{} contradicts the pooling task that another flag gives; leave one out",
                     flag);
  }
  options.task = embeds ? kEmbed : kScore;
}

void read_pooler_config(const Config& config, PoolingOptions& options) {
  for (const std::string& name : config.keys()) {
    const char* key = name.c_str();
    if (!config.has(key) || name == "enable_flash_late_interaction") continue;
    if (name == "pooling_type" || name == "seq_pooling_type") {
      config.require(key, R"("LAST")", "foveal pools only by the last token");
    } else if (name == "use_activation" || name == "normalize") {
      options.use_activation = config.flag(key, true);
    } else if (name == "dimensions") {
      options.dimensions = config.size(key);
    } else if (name == "task") {
      const std::string task = config.text(key);
      if (task != "embed" && task != "classify")
        config.refuse(key, "foveal has embed and classify");
      choose_pooling_task(options, task == "embed", "--pooler-config");
    } else {
      config.require(key, "false",
                     "foveal reads task, pooling_type, use_activation and dimensions");
    }
  }
}

}  // namespace

void set_runner(ServeOptions& options, const FlagValue& value) {
  const size_t index = value.choice({"auto", "generate", "pooling"});
  if (index > 0) options.engine.pooling.runner = static_cast<PoolingOptions::Runner>(index);
}

void set_convert(ServeOptions& options, const FlagValue& value) {
  const size_t index = value.choice({"auto", "none", "embed", "classify"});
  if (index > 1) choose_pooling_task(options.engine.pooling, index == 2, "--convert");
}

void set_task(ServeOptions& options, const FlagValue& value) {
  const size_t index =
      value.choice({"auto", "generate", "embed", "embedding", "score", "classify"});
  if (index == 1) options.engine.pooling.runner = PoolingOptions::Runner::kGenerate;
  if (index > 1) choose_pooling_task(options.engine.pooling, index < 4, "--task");
}

void set_pooler_config(ServeOptions& options, const FlagValue& value) {
  try {
    read_pooler_config(Config::parse(json_text(value), "--pooler-config"), options.engine.pooling);
  } catch (const LoadError& error) {
    throw UsageError("{}", error.what());
  }
}

}  // namespace foveal::cli
