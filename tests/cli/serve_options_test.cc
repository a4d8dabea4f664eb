#include "cli/serve_options.h"
#include "base/split.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "cli/spelling.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Words = std::vector<std::string>;

ServeOptions parse(Words words, const Words& variables = {}) {
  words.insert(words.begin(), "org/model");
  return parse_serve_options(words, variables);
}

std::string error_of(const Words& words, const Words& variables = {}) {
  try {
    parse(words, variables);
  } catch (const UsageError& error) {
    return error.what();
  }
  return "";
}

class WithFiles : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "foveal-cli-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = std::filesystem::canonical(name);
  }

  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string write(const char* name, const std::string& text) const {
    std::ofstream(folder_ / name) << text;
    return folder_ / name;
  }

  std::filesystem::path folder_;
};

TEST(Syntax, TheModelIsPositionalOrAFlagAndNamesItself) {
  EXPECT_EQ(parse_serve_options(Words{"--port", "1", "--enforce-eager", "a/b"}, {}).engine.model,
            "a/b");
  const ServeOptions options = parse_serve_options(Words{"--model", "c"}, {});
  EXPECT_EQ(options.api.model_root, "c");
  EXPECT_THAT(options.api.served_model_names, ElementsAre("c"));
  EXPECT_THAT(options.warnings, ElementsAre(HasSubstr("--model")));
  EXPECT_THROW(parse_serve_options({}, {}), UsageError);
}

TEST(Syntax, EqualsSignsUnderscoresAndPrefixesSpellTheSameFlag) {
  for (const Words& words : {Words{"--max-num-seqs", "7"}, Words{"--max-num-seqs=7"},
                             Words{"--max_num_seqs", "7"}, Words{"--max-num_se=7"}}) {
    EXPECT_EQ(parse(words).engine.max_num_seqs, 7) << words[0];
  }
  EXPECT_EQ(parse({"--tokenizer", "a_b=c"}).engine.tokenizer, "a_b=c");
  EXPECT_THAT(error_of({"--max-num", "7"}),
              AllOf(HasSubstr("--max-num-seqs"), HasSubstr("--max-num-batched-tokens")));
}

TEST(Syntax, TheLastOfARepeatedFlagWinsWithAWarning) {
  const ServeOptions options = parse({"--port", "1", "--port=2"});
  EXPECT_EQ(options.http.port, 2);
  EXPECT_THAT(options.warnings, ElementsAre(HasSubstr("--port")));
}

TEST(Defaults, OnlyAKeyOrAHostOpensTheServerToOtherMachines) {
  EXPECT_EQ(parse({}).http.host, "");
  EXPECT_EQ(parse({}, {"VLLM_API_KEY="}).http.host, "");
  EXPECT_EQ(parse({"--api-key", "k"}).http.host, http::kEveryInterface);
  EXPECT_EQ(parse({}, {"VLLM_API_KEY=k"}).http.host, http::kEveryInterface);
  EXPECT_EQ(parse({}, {"FOVEAL_HOST=::"}).http.host, http::kEveryInterface);
  EXPECT_EQ(parse({"--host", "::1", "--api-key", "k"}, {"FOVEAL_HOST=::"}).http.host, "::1");
}

TEST(Syntax, SwitchesHaveTwinsAndTakeTrueOrFalse) {
  EXPECT_FALSE(parse({"--no-enable-prefix-caching"}).engine.enable_prefix_caching);
  EXPECT_FALSE(parse({"--enable_chunked_prefill=False"}).engine.enable_chunked_prefill);
  EXPECT_FALSE(parse({"--async-scheduling", "false"}).engine.async_scheduling);
  EXPECT_TRUE(parse({"--no-async-scheduling", "--async-scheduling"}).engine.async_scheduling);
  EXPECT_TRUE(parse({"--no-general-kernels=false"}).engine.general_kernels);
}

TEST(Syntax, AListRunsToTheNextFlag) {
  const ServeOptions options = parse({"--api-key", "a", "b", "--served-model-name=x"});
  EXPECT_THAT(options.api.api_keys, ElementsAre("a", "b"));
  EXPECT_THAT(options.api.served_model_names, ElementsAre("x"));
}

TEST(Syntax, DottedKeysMergeAndReplaceWholeJson) {
  const ServeOptions options = parse({"--hf_overrides.text_config.factor", "4.0", "--hf-overrides",
                                      R"({"gone": 1})", "--hf-overrides.text_config.size=32K",
                                      "--hf-overrides.name", "yarn", "--hf-overrides.list+", "p,2",
                                      "--hf-overrides.list+", "q", "--hf-overrides.low", "-1"});
  EXPECT_EQ(
      options.engine.hf_overrides,
      R"({"text_config":{"factor":4.0,"size":32768},"name":"yarn","list":["p",2,"q"],"low":-1})");
}

TEST(Syntax, SizesTakeDecimalAndBinarySuffixes) {
  EXPECT_EQ(parse({"--max-model-len", "25.6k"}).engine.max_model_len, 25'600);
  EXPECT_EQ(parse({"--max-num-batched-tokens", "8K"}).engine.max_num_batched_tokens, 8192);
  EXPECT_EQ(parse({"--kv-cache-memory-bytes", "4.1g"}).engine.kv_cache_memory_bytes, 4'100'000'000);
  EXPECT_EQ(parse({"--kv-cache-memory-bytes", "2T"}).engine.kv_cache_memory_bytes,
            int64_t{2} << 40);
  for (const char* bad :
       {"1.5K", "k", ".k", "1.xk", "1kb", "0", "-2", "1.5", "3G", "9999999999T"}) {
    EXPECT_THAT(error_of({"--max-model-len", bad}), HasSubstr(quote(bad)));
  }
}

TEST(Syntax, NegativeNumbersAreValues) {
  EXPECT_EQ(parse({"--max-logprobs", "-1"}).engine.max_logprobs, -1);
  for (const char* longest : {"-1", "auto"}) {
    EXPECT_EQ(parse({"--max-model-len", longest}).engine.max_model_len,
              EngineOptions::kLongestThatFits);
  }
}

TEST(Errors, NameTheFlagTheValueAndWhatIsAllowed) {
  EXPECT_EQ(error_of({"--port", "70000"}),
            R"(--port must be a whole number from 0 to 65535, not "70000")");
  EXPECT_EQ(error_of({"--device", "tpu"}), R"(--device must be one of auto, cpu, cuda, not "tpu")");
  EXPECT_THAT(error_of({"--gpu-memory-utilization", "nan"}), HasSubstr("to 1, not \"nan\""));
  EXPECT_THAT(error_of({"--load-format", "gguf"}), HasSubstr("gguf"));
  EXPECT_THAT(error_of({"--hf-overrides", "{a: 1}"}), HasSubstr("a JSON object"));
  EXPECT_THAT(error_of({"--hf-overrides",
                        R"({"a":)" + std::string(50'000, '[') + std::string(50'000, ']') + "}"}),
              HasSubstr("a JSON object"));
  EXPECT_THAT(error_of({"--hf-overrides" + std::string(50'000, '.'), "1"}), HasSubstr("nests"));
  EXPECT_THAT(error_of({"--port", "--host", "a"}), HasSubstr("--port needs a value"));
  EXPECT_THAT(error_of({"--port.a", "1"}), HasSubstr("does not take JSON"));
  EXPECT_THAT(error_of({"--max-modle-len", "1"}), HasSubstr("did you mean --max-model-len?"));
  EXPECT_THAT(error_of({"--zzz"}), HasSubstr("--help"));
  EXPECT_THAT(error_of({"--api-key", ""}), HasSubstr("not empty"));
  EXPECT_THAT(error_of({}, {"VLLM_MAX_N_SEQUENCES=x"}), HasSubstr("VLLM_MAX_N_SEQUENCES must be"));
}

TEST(Errors, NeverShowAKey) {
  for (const Words& words : {Words{"--api-kye=secret"}, Words{"--api-key=a", "secret"},
                             Words{"--hf-token", "a", "secret"}, Words{"--api-key", "secret", ""},
                             Words{"--api-key", "a", "-secret"}}) {
    EXPECT_THAT(error_of(words), AllOf(Not(IsEmpty()), Not(HasSubstr("secret"))));
  }
}

TEST(Flags, ReachTheirFields) {
  const ServeOptions options =
      parse({"--host=::1",
             "--dtype=half",
             "--device=cpu",
             "--load-format=dummy",
             "--seed=5",
             "--cpu-threads=3",
             "--revision=r",
             "--tokenizer-revision=t",
             "--download-dir=/d",
             "--hf-token=k",
             "--gpu-memory-utilization=.5",
             "--mm-processor-cache-gb=0.5",
             "--chat-template-content-format=openai",
             "--log-level=DEBUG",
             "--uvicorn-log-level=warning",
             "--mm-processor-kwargs.max_pixels=1M",
             "--default-chat-template-kwargs.enable_thinking=false",
             "--media-io-kwargs.image.rgba_background_color=[1,2,3]",
             "--allowed-media-domains",
             "a",
             "b"},
            {"VLLM_MAX_IMAGE_PIXELS=99", "VLLM_IMAGE_FETCH_TIMEOUT=1.5",
             "VLLM_MEDIA_URL_ALLOW_REDIRECTS=0", "VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB=4096"});
  EXPECT_EQ(options.http.host, "::1");
  EXPECT_FALSE(options.http.access_log);
  EXPECT_EQ(options.log_level, log::Level::kDebug);
  const EngineOptions& engine = options.engine;
  EXPECT_EQ(engine.dtype, DType::kFloat16);
  EXPECT_EQ(engine.device, Device::kCpu);
  EXPECT_TRUE(engine.dummy_weights);
  EXPECT_EQ(engine.seed, 5U);
  EXPECT_EQ(engine.cpu_threads, 3);
  EXPECT_EQ(engine.hub.revision, "r");
  EXPECT_EQ(engine.tokenizer_revision, "t");
  EXPECT_EQ(engine.hub.download_dir, "/d");
  EXPECT_EQ(engine.hub.token, "k");
  EXPECT_EQ(engine.gpu_memory_utilization, 0.5);
  EXPECT_EQ(engine.mm_processor_kwargs.max_pixels, 1 << 20);
  const ChatOptions& chat = options.chat;
  EXPECT_EQ(chat.mm_processor_cache_bytes, 1U << 29);
  EXPECT_EQ(chat.chat_template_content_format, ContentFormat::kOpenAi);
  EXPECT_EQ(chat.default_chat_template_kwargs, R"({"enable_thinking":false})");
  EXPECT_THAT(chat.image_decoding.background, ElementsAre(1, 2, 3));
  EXPECT_EQ(chat.image_decoding.max_pixels, 99);
  EXPECT_THAT(chat.media_access.domains, ElementsAre("a", "b"));
  EXPECT_EQ(chat.media_access.timeout.count(), 1500);
  EXPECT_FALSE(chat.media_access.follow_redirects);
  EXPECT_EQ(chat.media_access.max_bytes, uint64_t{4} << 30);
}

TEST(Flags, ConfigsOfOutputsAreReadKeyByKey) {
  const OutputOptions output =
      parse({"--structured-outputs-config",
             R"({"backend": "guidance", "enable_in_reasoning": true, "reasoning_parser": "qwen3"})",
             "--reasoning-config.reasoning_end_str", "Enough.</think>",
             "--tool-strict-level=parameter"})
          .chat.output;
  EXPECT_TRUE(output.enable_in_reasoning);
  EXPECT_EQ(output.reasoning_parser, "qwen3");
  EXPECT_EQ(output.reasoning_end_str, "Enough.</think>");
  EXPECT_EQ(output.tool_strict_level, OutputOptions::StrictLevel::kParameter);
  EXPECT_THAT(error_of({"--structured-outputs-config.bakend=a"}), HasSubstr("\"bakend\""));
  EXPECT_THAT(error_of({"--structured-outputs-config.enable_in_reasoning=7"}),
              HasSubstr("true or false"));
  EXPECT_THAT(error_of({"--reasoning-parser=qwen3", "--reasoning-config.reasoning_parser=glm45"}),
              HasSubstr("keep one"));
}

TEST(Flags, AParserThatIsNotBuiltIsRefusedBeforeAnyLoad) {
  EXPECT_THAT(error_of({"--tool-call-parser=other"}),
              AllOf(HasSubstr("other"), HasSubstr("hermes")));
  EXPECT_THAT(error_of({"--reasoning-parser=other"}),
              AllOf(HasSubstr("other"), HasSubstr("qwen3")));
}

TEST(Flags, ThoseThatNeedAnotherSaySo) {
  EXPECT_THAT(error_of({"--enable-auto-tool-choice"}), HasSubstr("needs --tool-call-parser"));
  EXPECT_THAT(error_of({"--enable-log-outputs"}), HasSubstr("needs --enable-log-requests"));
}

TEST(Flags, OfOperationsReachTheirFields) {
  const ServeOptions options =
      parse({"--kv-cache-dtype=fp8_e4m3", "--logprobs-mode=processed_logprobs", "--root-path=llm/",
             "--max-num-queued-tokens=2k", "--max-num-queued-reqs=None", "--disable-log-stats"},
            {"VLLM_LOG_STATS_INTERVAL=5"});
  EXPECT_TRUE(options.engine.fp8_cache);
  EXPECT_EQ(options.engine.logprobs_mode, LogprobsMode::kProcessedLogprobs);
  EXPECT_EQ(options.engine.max_num_queued_tokens, 2000);
  EXPECT_EQ(options.engine.max_num_queued_reqs, 65536);
  EXPECT_EQ(options.http.root_path, "/llm");
  EXPECT_EQ(options.chat.logging.stats_interval.count(), 0);
  EXPECT_THAT(error_of({"--kv-cache-dtype=fp8_e5m2"}), HasSubstr("fp8_e5m2"));
  EXPECT_THAT(error_of({"--allowed-origins=*"}), HasSubstr("a JSON list"));
  EXPECT_THAT(error_of({"--disable-access-log-for-endpoints=health"}), HasSubstr("paths"));
}

TEST(Flags, AFlagBeatsItsVariableAndAnEmptyVariableIsUnset) {
  EXPECT_THAT(parse({}, {"VLLM_API_KEY=a=b"}).api.api_keys, ElementsAre("a=b"));
  EXPECT_THAT(parse({"--api-key", "c"}, {"VLLM_API_KEY=a"}).api.api_keys, ElementsAre("c"));
  EXPECT_THAT(parse({}, {"VLLM_API_KEY="}).api.api_keys, IsEmpty());
}

TEST(Flags, MediaLimitsTakeEveryForm) {
  for (const char* limits :
       {R"({"image": 4, "video": 0})", "video=0,image=4",
        R"({"image": {"count": 4, "width": 9}, "video": {"num_frames": 2}})"}) {
    EXPECT_EQ(parse({"--limit-mm-per-prompt", limits}).chat.max_images, 4) << limits;
  }
  EXPECT_EQ(parse({"--limit-mm-per-prompt.image", "0"}).chat.max_images, 0);
  for (const char* bad : {"4", "image=-1", "image=x", "images=1", R"({"image": {"cuont": 1}})"}) {
    EXPECT_THAT(error_of({"--limit-mm-per-prompt", bad}), HasSubstr("must be")) << bad;
  }
}

TEST(Flags, TuningOfVllmIsAcceptedAndListed) {
  const ServeOptions options =
      parse({"-O3", "--attention-backend", "ANY", "--disable-hybrid-kv-cache-manager=true",
             "--mamba-cache-mode=a", "--mamba-block-size", "8", "-cc.mode", "3"},
            {"VLLM_ATTENTION_BACKEND=FLASHINFER", "PATH=/bin"});
  EXPECT_THAT(options.without_effect,
              ElementsAre("VLLM_ATTENTION_BACKEND", "--optimization-level", "--attention-backend",
                          "--disable-hybrid-kv-cache-manager", "--mamba-cache-mode",
                          "--mamba-block-size", "--compilation-config"));
}

TEST(Flags, WhatIsNotBuiltIsRefusedUnlessGivenItsDefault) {
  EXPECT_EQ(error_of({"-pp", "1", "-q", "None", "--kv-cache-dtype=auto", "--no-enable-lora",
                      "--task=auto", "--allowed-origins", R"([ "*" ])", "--cpu-offload-gb=0.0",
                      "--reasoning-config={}"},
                     {"VLLM_USE_MODELSCOPE=False"}),
            "");
  EXPECT_THAT(error_of({"--pipeline-parallel", "4"}),
              HasSubstr("--pipeline-parallel-size \"4\" is not built"));
  EXPECT_THAT(error_of({"-q", "gguf"}), HasSubstr("fp8"));
  EXPECT_THAT(error_of({"-q", "gguf"}), HasSubstr("\"gguf\""));
  EXPECT_THAT(error_of({}, {"VLLM_USE_MODELSCOPE=1"}),
              HasSubstr("VLLM_USE_MODELSCOPE is not built"));
}

TEST(Flags, OneStartNamesEveryRefusal) {
  const std::string error =
      error_of({"--enable-lora", "--load-format", "pt", "--masked-token-ids", "1", "2",
                "--tool-call-parser", "nobodys", "--reasoning-parser", "neither",
                "--mamba-ssm-cache-dtype", "int8", "--ignore-patterns", "*.pt", "*.bin"},
               {"VLLM_USE_MODELSCOPE=1"});
  for (const char* name :
       {"7 settings", "--enable-lora", "--load-format", "--masked-token-ids", "nobodys", "neither",
        "--mamba-ssm-cache-dtype", "VLLM_USE_MODELSCOPE"}) {
    EXPECT_THAT(error, HasSubstr(name));
  }
}

TEST(Flags, LinesOfVllmsRecipesStart) {
  EXPECT_EQ(error_of({"--load-format", "fastsafetensors", "--additional-config", R"({"a": 1})",
                      "--mamba-ssm-cache-dtype", "float32", "--eplb-config.window_size", "9",
                      "--logits-processors", "mineru_vl_utils:MinerULogitsProcessor"}),
            "");
  EXPECT_EQ(parse({"--max-model-len", "32_768"}).engine.max_model_len, 32768);
  EXPECT_THAT(error_of({"--max-model-len", "32__768"}), HasSubstr("whole number"));
}

TEST(Table, TheHelpOpensWithFlagsThatAreHonoured) {
  const Command serve = serve_command();
  int flags = 0;
  for (const std::string_view word : split(serve.introduction, " ")) {
    if (!word.starts_with("--") || word.starts_with("--no-") || word.starts_with("--help"))
      continue;
    const Flag* flag = find_flag(serve, word.substr(0, word.find_first_of(",.")));
    EXPECT_TRUE(flag && flag->treatment == kHonour) << word;
    ++flags;
  }
  EXPECT_GE(flags, 12);
}

TEST(Table, EverySpellingFindsItsOwnFlagAndNoRefusedFlagSlipsThrough) {
  const Command serve = serve_command();
  for (const FlagGroup& group : serve.groups) {
    for (const Flag& flag : group.flags) {
      for (const std::string_view spelling : flag.all_spellings()) {
        EXPECT_EQ(resolve_flag(serve, spelling).flag, &flag) << spelling;
      }
      const std::string name(flag.name());
      if (flag.treatment == Flag::Treatment::kRefuse) {
        const std::string value = flag.kind == Flag::Kind::kSwitch ? "=true" : "=7";
        EXPECT_THAT(error_of({name + value}), AllOf(HasSubstr(name), HasSubstr("not built")));
      }
      if (!flag.fallback.empty() && flag.treatment == Flag::Treatment::kHonour) {
        EXPECT_EQ(error_of({name, std::string(flag.fallback)}), "");
      }
    }
  }
}

TEST_F(WithFiles, NoSlipShowsAKey) {
  const auto config = [&](const char* name, const char* text) {
    return std::vector<std::string>{"--config", write(name, text)};
  };
  const std::vector<std::vector<std::string>> slips = {{"--api-key:s3cret"},
                                                       {"--api-keys3cret"},
                                                       {"--api-key", "one", "--s3cret"},
                                                       {"--hf-token", "-s3cret"},
                                                       {"--api-key s3cret"},
                                                       {"--apikey=s3cret"},
                                                       config("flow.yaml", "{api-key:s3cret}"),
                                                       config("alias.yaml", "api-key: *s3cret"),
                                                       config("map.yaml", "api-key: {s3cret: 1}")};
  for (const std::vector<std::string>& words : slips) {
    const auto hides_it =
        AllOf(testing::Not(HasSubstr("no model")), testing::Not(HasSubstr("s3cret")));
    EXPECT_THAT([&] { parse_serve_options(words, {}); }, testing::ThrowsMessage<Error>(hides_it))
        << words.back();
  }
}

TEST_F(WithFiles, ChatTemplateIsAFileOrText) {
  const std::string path = write("chat.jinja", "\xef\xbb\xbf{{ a }}");
  EXPECT_EQ(parse({"--chat-template", path}).engine.chat_template, "{{ a }}");
  const std::string text = "{{ a }}" + std::string(5000, 'b');
  EXPECT_EQ(parse({"--chat-template", text}).engine.chat_template, text);
  EXPECT_THAT(error_of({"--chat-template", "absent.jinja"}), HasSubstr("a file that exists"));
  EXPECT_THAT(error_of({"--chat-template", folder_}), HasSubstr("not a regular file"));
}

TEST_F(WithFiles, LocalMediaPathMustBeAFolder) {
  EXPECT_EQ(parse({"--allowed-local-media-path", folder_ / "."}).chat.media_access.local_folder,
            folder_);
  EXPECT_THAT(error_of({"--allowed-local-media-path", write("a", "")}), HasSubstr("a folder"));
  EXPECT_THAT(error_of({"--allowed-local-media-path", folder_ / "b"}), HasSubstr("a folder"));
}

TEST_F(WithFiles, TheCommandLineBeatsTheConfigFile) {
  const std::string path =
      write("a.yaml",
            "\xef\xbb\xbfmodel: from/file\r\nport: 1\r\nmax_model_len: 8K\r\n"
            "enable-prefix-caching: false\nlanguage-model-only: true\nhost:\n"
            "api-key: [a, 007, -b]\nallowed-origins: ['*']\n"
            "hf-overrides:\n  a: {n: 1.5, text: '2', flag: true, list: [x, ~]}\n");
  const ServeOptions options = parse_serve_options(Words{"--port", "2", "--config", path}, {});
  EXPECT_EQ(options.engine.model, "from/file");
  EXPECT_EQ(options.http.port, 2);
  EXPECT_EQ(options.engine.max_model_len, 8192);
  EXPECT_FALSE(options.engine.enable_prefix_caching);
  EXPECT_TRUE(options.engine.language_model_only);
  EXPECT_THAT(options.api.api_keys, ElementsAre("a", "007", "-b"));
  EXPECT_EQ(options.engine.hf_overrides,
            R"({"a":{"n":1.5,"text":"2","flag":true,"list":["x",null]}})");
  EXPECT_THAT(options.warnings, IsEmpty());
  EXPECT_EQ(parse({"--config", path}).engine.model, "org/model");
}

TEST_F(WithFiles, AConfigFileFromWindowsReadsAsACleanOne) {
  const std::string path = write(
      "a.yaml",
      "\xef\xbb\xbf\r\n# A note\r\n\r\napi-key:\r\n  - a\r\n\r\n  - b\r\n  \r\n"
      "chat-template: |\r\n  {{ a }}\r\n\r\n  b\r\nallowed-origins:\r\n  - https://a\r\n\r\n");
  const ServeOptions options = parse({"--config", path});
  EXPECT_THAT(options.api.api_keys, ElementsAre("a", "b"));
  EXPECT_EQ(options.engine.chat_template, "{{ a }}\n\nb\n");
  EXPECT_THAT(options.http.cors.origins, ElementsAre("https://a"));
}

TEST_F(WithFiles, ABadConfigFileIsNamed) {
  const std::pair<std::string, const char*> cases[] = {
      {"a: 1\nb: [", "is not valid YAML"},
      {"- port", "lines such as"},
      {"prot: 1", "did you mean --port?"},
      {"port: [1, 2]", "takes one value"},
      {"config: a.yaml", "cannot name another"},
      {"hf-overrides: &a {b: *a}", "levels"},
      {"hf-overrides: " + std::string(100'000, '['), "is not valid YAML"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(error_of({"--config", write("a.yml", text)}),
                AllOf(HasSubstr("a.yml"), HasSubstr(message)));
  }
  EXPECT_THAT(error_of({"--config", folder_ / "absent.yaml"}), HasSubstr("cannot open"));
  EXPECT_THAT(error_of({"--config", write("a.json", "{}")}), HasSubstr(".yaml or .yml"));
}

}  // namespace
}  // namespace foveal::cli
