#include "cli/settings.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "cli/help.h"
#include "cli/keywords.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;
using Words = std::vector<std::string>;

constexpr Flag kOwnFlags[] = {{"--input-file -i", kValue, kHonour, "", "What to read."},
                              {"--count", kInteger, kHonour, "3", "How many."},
                              {"--quick", kSwitch, kHonour}};
constexpr FlagGroup kOwnGroups[] = {{"Own", kOwnFlags}};

auto refuses(const std::string& message) { return ThrowsMessage<UsageError>(HasSubstr(message)); }

TEST(Commands, ReadTheirOwnFlagsWithTheTablesDefaults) {
  const Command command{.name = "try", .usage = "Usage\n", .groups = {kOwnGroups[0]}};
  const Settings settings(command, Words{"--qui"});
  EXPECT_EQ(settings["--count"].integer(1), 3);
  EXPECT_EQ(settings.find("--count"), nullptr);
  EXPECT_TRUE(settings["--quick"].is_on());
  EXPECT_THAT([&] { settings["-i"]; }, refuses("`foveal try` needs --input-file"));
  EXPECT_THAT([&] { Settings(command, Words{"--cuont=1"}); }, refuses("did you mean --count?"));
  EXPECT_THAT([&] { Settings(command, Words{"--dtype=auto"}); }, refuses("`foveal try --help`"));
  EXPECT_THAT([&] { Settings(command, Words{"bare"}); }, refuses("a word too many"));
  EXPECT_THAT(*help_if_asked(command, Words{"-i", "a", "-h"}),
              AllOf(HasSubstr("--count N  (default: 3)"), Not(HasSubstr("Environment"))));
}

TEST(Commands, MayTakeTheEnginesFlagsButNotTheServers) {
  const Command command = engine_command("try", "", kOwnGroups);
  const Settings settings(command, Words{"a/b", "-i", "in", "--max-num-seqs", "2"});
  EXPECT_EQ(settings["--input-file"].text(), "in");
  EXPECT_EQ(to_serve_options(settings).engine.max_num_seqs, 2);
  EXPECT_THAT([&] { Settings(command, Words{"--ssl-certfile=a"}); }, refuses("unknown flag"));
}

TEST(Keywords, TakeJsonOfEveryKind) {
  const ServeOptions options = parse_keywords(
      R"({"model": "-a b", "max_model_len": "8K", "max_num_seqs": 2, "enable_prefix_caching": false,
          "limit_mm_per_prompt": {"image": 1}, "allowed_media_domains": ["a", "b"], "dtype": null,
          "served_model_name": "c", "gpu_memory_utilization": 0.5, "tensor_parallel_size": 1,
          "compilation_config": {"mode": 3}, "mamba_cache_mode": "all"})",
      Words{"VLLM_MAX_N_SEQUENCES=7"});
  EXPECT_EQ(options.engine.model, "-a b");
  EXPECT_EQ(options.engine.max_model_len, 8192);
  EXPECT_EQ(options.engine.max_num_seqs, 2);
  EXPECT_FALSE(options.engine.enable_prefix_caching);
  EXPECT_EQ(options.engine.gpu_memory_utilization, 0.5);
  EXPECT_EQ(options.chat.max_images, 1);
  EXPECT_EQ(options.chat.max_n, 7);
  EXPECT_THAT(options.chat.media_access.domains, ElementsAre("a", "b"));
  EXPECT_THAT(options.api.served_model_names, ElementsAre("c"));
  EXPECT_THAT(options.without_effect, ElementsAre("compilation_config", "mamba_cache_mode"));
}

TEST(Keywords, AreSpelledAsKeywordsInErrors) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("max_modle_len": 1)", "did you mean max_model_len?"},
      {R"("max_num_s": 1)", "max_num_seqs?"},
      {R"("": 1)", "unknown keyword"},
      {R"("port": 1)", "port is a setting of the server"},
      {R"("max_num_seqs": 0)", "max_num_seqs must be"},
      {R"("dtype": ["half"])", "dtype takes one value"},
      {R"("pipeline_parallel_size": 2)", "pipeline_parallel_size \"2\" is not built"},
      {R"("enable_auto_tool_choice": true)", "enable_auto_tool_choice needs tool_call_parser"}};
  for (const auto& bad : cases) {
    const std::string keywords = fmt::format(R"({{"model": "a", {}}})", bad.first);
    EXPECT_THAT([&] { parse_keywords(keywords, {}); }, refuses(bad.second));
  }
  EXPECT_EQ(spell_as_keywords("use --seed, --no-async-scheduling or --other --"),
            "use seed, async_scheduling=False or --other --");
}

TEST(Keywords, EveryListedOneTakesItsDefault) {
  const Json list = Json::parse(list_keywords());
  ASSERT_GT(list.size(), 100U);
  for (const Json& keyword : list) {
    const std::string fallback = keyword["default"];
    Json given = {{keyword["name"],
                   fallback.empty() ? Json() : Json(fallback.substr(0, fallback.find(" or ")))}};
    given["model"] = "a";
    EXPECT_NO_THROW(parse_keywords(given.dump(), {})) << given;
  }
}

}  // namespace
}  // namespace foveal::cli
