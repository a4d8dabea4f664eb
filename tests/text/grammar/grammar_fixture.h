#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "text/grammar/grammar.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal::grammar_test {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Kind = GrammarSpec::Kind;
using Texts = std::vector<std::string>;

// In both vocabularies, token b is the byte b.
constexpr TokenId kSpacedWord = 256;  // " yes"
constexpr TokenId kEnd = 257;
constexpr TokenId kCall = 258;
constexpr TokenId kPad = 259;
constexpr TokenId kFirstWord = 260;
constexpr int kLogits = 300;

inline std::string byte_level_spelling(int byte) {
  const auto is_shown = [](int b) { return (b > 32 && b < 127) || (b > 160 && b != 173); };
  int hidden = 0;
  for (int earlier = 0; earlier < byte; ++earlier) hidden += !is_shown(earlier);
  return fmt::format("\\u{:04x}", is_shown(byte) ? byte : 256 + hidden);
}

/// `words` are further tokens of a byte-level vocabulary, from kFirstWord on.
inline Tokenizer make_tokenizer(bool byte_level, const Texts& words = {}) {
  std::string vocab = byte_level ? R"("\u0120yes": 256)" : R"("\u2581yes": 256)";
  for (int b = 0; b < 256; ++b) {
    vocab += fmt::format(R"(, "{}": {})",
                         byte_level ? byte_level_spelling(b) : fmt::format("<0x{:02X}>", b), b);
  }
  if (!words.empty()) vocab += R"(, "<end>": 257, "<call>": 258, "<pad>": 259)";
  for (size_t i = 0; i < words.size(); ++i) {
    std::string spelling;
    for (const unsigned char byte : words[i]) spelling += byte_level_spelling(byte);
    vocab += fmt::format(R"(, "{}": {})", spelling, kFirstWord + i);
  }
  const char* decoder =
      byte_level ? R"({"type": "ByteLevel"})" : R"({"type": "Sequence", "decoders":
      [{"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
       {"type": "ByteFallback"}, {"type": "Fuse"}]})";
  std::string folder = testing::TempDir() + "grammar-XXXXXX";
  FOVEAL_CHECK(mkdtemp(folder.data()) != nullptr);
  std::ofstream(folder + "/tokenizer.json") << fmt::format(
      R"({{"model": {{"type": "BPE", "byte_fallback": {}, "merges": [], "vocab": {{{}}}}},
          "decoder": {}, "added_tokens": [{{"id": 257, "content": "<end>", "special": true}},
                                          {{"id": 258, "content": "<call>", "special": true}},
                                          {{"id": 259, "content": "<pad>", "special": true}}]}})",
      !byte_level, vocab, decoder);
  const std::shared_ptr<void> cleanup(nullptr, [&](void*) { std::filesystem::remove_all(folder); });
  return Tokenizer(folder);
}

inline GrammarSpec schema(std::string text) {
  return {.kind = Kind::kJsonSchema, .text = std::move(text)};
}

inline std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

inline bool in_mask(GrammarMatcher& matcher, TokenId token) {
  std::vector<uint32_t> mask(ceil_div(kLogits, 32), ~0u);
  matcher.fill(mask);
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

/// Follows the text byte by byte, and checks that masks and matching agree.
inline bool follow(GrammarMatcher& matcher, std::string_view text) {
  for (const unsigned char byte : text) {
    const bool allowed = in_mask(matcher, byte);
    EXPECT_EQ(matcher.accept(byte), allowed) << text;
    if (!allowed) return false;
  }
  return true;
}

class GrammarTest : public testing::Test {
 protected:
  void expect_language(const GrammarSpec& spec, const Texts& inside, const Texts& outside) {
    SCOPED_TRACE(spec.text);
    const auto grammar = compiler_->compile(spec);
    const auto matches = [&](const std::string& text) {
      const auto matcher = grammar->start();
      return follow(*matcher, text) && matcher->is_complete();
    };
    for (const std::string& text : inside) EXPECT_TRUE(matches(text)) << text;
    for (const std::string& text : outside) EXPECT_FALSE(matches(text)) << text;
  }

  void expect_refusal(const GrammarSpec& spec, const std::string& words) {
    EXPECT_THAT([&] { compiler_->compile(spec); }, ThrowsMessage<RequestError>(HasSubstr(words)))
        << spec.text.substr(0, 200);
  }

  Tokenizer tokenizer_ = make_tokenizer(true);
  std::unique_ptr<GrammarCompiler> compiler_ =
      GrammarCompiler::create(tokenizer_, kLogits, {&kEnd, 1});
};

}  // namespace foveal::grammar_test
