#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "cli/serve_options.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

class ConfigFile : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  ServeOptions read(const std::string& bytes) const {
    std::ofstream(path_) << bytes;
    return parse_serve_options(std::vector<std::string>{"org/model", "--config", path_}, {});
  }

  std::string path_ = testing::TempDir() + "foveal-" + std::to_string(getpid()) + ".YAML";
};

TEST_F(ConfigFile, WhatWouldBeMisreadOrDroppedIsRefusedByLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"port: 1\napi-key: caf\xe9\n", "line 2 is not UTF-8"},
      {"hf-overrides:\n  a: 1\n  \x93x\x94: 2\n", "line 3 is not UTF-8"},
      {"port: 1\n---\napi-key: a\n", "line 2 starts a second YAML document"},
      {"port: 1\n...\napi-key: a\n", "line 3 starts a second YAML document"},
      {"---\n---\n---\napi-key: a\n", "line 3 starts a second YAML document"},
      {"  port: 1\napi-key: a\n", "line 2 starts a second YAML document"},
      {"host: \"a\napi-key: b\n", "a quote is still open"},
      {"host: 'a\r\napi-key: b\r\n\r\n", "a quote is still open"},
      {",\napi-key: a\n", "is not valid YAML"},
      {"port: 1\rapi-key: a\r", "not CR alone"},
      {"hf-overrides:\r\n\ta: 1\r\n", "spaces, not tabs"},
      {"port: 1\nhost:\u00a0h\napi-key: a\n", "no-break space"},
      {"api-key: a\nport: 1\napi-key: b\n", "line 3 sets again what line 1"},
      {"api-key: [a]\napi_key: [b]\n", "line 2 sets again what line 1"},
      {"enable-prefix-caching: true\nno-enable-prefix-caching: true\n", "line 2 sets again"},
      {"hf-overrides:\n  a: 1\n  a: 2\n", "line 3 sets again what line 2"},
      {"hf-overrides: {a: 1}\nhf-overrides.b: 2\n", "line 2 sets again what line 1"},
      {"hf-overrides: {[a]: 1}\n", "line 1 has a key that is not a word"},
      {"hf-overrides: &a {<<: *a}\n", "levels"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { read(each.first); },
                testing::ThrowsMessage<UsageError>(testing::HasSubstr(each.second)))
        << each.first;
  }
}

TEST_F(ConfigFile, FormsThatLoseNothingAreRead) {
  for (const std::string& text :
       {std::string("---\napi-key: \xc3\xa9\n...\n"),
        std::string("api-key: \xc3\xa9\n---\n# End\n"),
        std::string("# caf\xe9\napi-key: \xc3\xa9\n"),
        std::string("api-key: \xc3\xa9\napi-key: \xc3\xa9\napi_key: \xc3\xa9\n"),
        std::string("\xff\xfe"
                    "a\0p\0i\0-\0k\0e\0y\0:\0 \0\xe9\0\r\0\n\0",
                    26)}) {
    EXPECT_THAT(read(text).api.api_keys, testing::ElementsAre("\xc3\xa9")) << text;
  }
  EXPECT_EQ(read("hf-overrides.a: 1\nhf-overrides.ab: 2\n").engine.hf_overrides,
            R"({"a":1,"ab":2})");
  EXPECT_EQ(read("hf-overrides:\n  a: &a {x: 1, z: 2}\n  b: {<<: *a, z: 3}\n").engine.hf_overrides,
            R"({"a":{"x":1,"z":2},"b":{"z":3,"x":1}})");
}

TEST_F(ConfigFile, NumbersAreReadAsPyYamlReadsThem) {
  EXPECT_EQ(read("max-model-len: 32_768\n").engine.max_model_len, 32768);
  EXPECT_EQ(read("max-num-seqs: 0x10\n").engine.max_num_seqs, 16);
  EXPECT_EQ(read("gpu-memory-utilization: .5\n").engine.gpu_memory_utilization, 0.5);
  EXPECT_EQ(read("hf-overrides: {a: [1_000, .5, +1, 1., 010, 0b11, -0x1f, 1:30, 1_0.5e+1, yes]}\n")
                .engine.hf_overrides,
            R"({"a":[1000,0.5,1,1.0,8,3,-31,90,105.0,true]})");
  EXPECT_EQ(read("hf-overrides: {a: ['1_0', _1, 1_a, 09, -.5, .]}\n").engine.hf_overrides,
            R"({"a":["1_0","_1","1_a","09","-.5","."]})");
  EXPECT_EQ(read("hf-overrides.a: .5\nhf-overrides.b: no\n").engine.hf_overrides,
            R"({"a":0.5,"b":false})");
  EXPECT_THAT(read("api-key: 0_10\n").api.api_keys, testing::ElementsAre("0_10"));
}

}  // namespace
}  // namespace foveal::cli
