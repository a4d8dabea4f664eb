// An input that opens a JSON object is a tokenizer.json, and its own tokenizer_config.json. Any
// other is a text, and a list of ids, for a tokenizer in the shape of a published one.

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "tests/fuzz/harness.h"
#include "text/tokenizer/text_stream.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

namespace foveal::fuzz {
namespace {

std::string streamed(const Tokenizer& tokenizer, std::span<const TokenId> ids, bool skip_special) {
  TextStream stream(tokenizer, skip_special);
  std::string text;
  for (size_t i = 0; i <= ids.size(); ++i) {
    const std::string piece = i < ids.size() ? stream.push(ids[i]) : stream.finish();
    FOVEAL_CHECK(is_utf8(piece));
    text += piece;
  }
  return text;
}

/// Nothing if the text is refused.
std::optional<std::vector<TokenId>> encoded(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<TokenId> ids;
  if (!is_accepted<RequestError>([&] { ids = tokenizer.encode(text, false); })) return std::nullopt;
  for (const TokenId id : ids) FOVEAL_CHECK(id >= 0 && id < tokenizer.size());
  return ids;
}

void test_file(std::string_view input) {
  static ScratchFile file("tokenizer.json");
  static ScratchFile config("tokenizer_config.json");
  file.write(input);
  config.write(input);
  std::optional<Tokenizer> tokenizer;
  if (!is_accepted<LoadError>([&] { tokenizer.emplace(file.path().parent_path()); })) return;

  std::string text = " It's 123 e\u0301 \ufb01\u0130\n\n漢▁😀  a";
  std::vector<TokenId> all = {-1, tokenizer->size()};
  for (TokenId id = 0; id < std::min(tokenizer->size(), 40); ++id) {
    text.append(tokenizer->spelling(id)).append(id % 3, ' ');
    all.push_back(id);
  }
  if (const auto ids = encoded(*tokenizer, text))
    FOVEAL_CHECK(is_utf8(tokenizer->decode(*ids, true)));
  for (const TokenId id : tokenizer->encode("", true))
    FOVEAL_CHECK(id >= 0 && id < tokenizer->size());
  FOVEAL_CHECK(is_utf8(tokenizer->decode(all, false)));
  streamed(*tokenizer, all, false);
}

void test_text(std::string_view input) {
  // Both give back any text: the first by byte-level tokens, the second by fallback bytes.
  static const Tokenizer byte_level(fixture_folder() / "llama3");
  static const Tokenizer byte_fallback(fixture_folder() / "gemma3");
  static const Tokenizer composing(fixture_folder() / "qwen3");
  const Tokenizer* const all[] = {&byte_level, &byte_fallback, &composing};
  const Tokenizer& tokenizer = *all[choice(input, 0, std::size(all))];

  const std::string text = to_valid_utf8(input);
  FOVEAL_CHECK((text == input) == is_utf8(input));
  if (text != input) FOVEAL_CHECK(!encoded(tokenizer, input));

  const std::vector<TokenId> ids = encoded(tokenizer, text).value();
  const std::string decoded = tokenizer.decode(ids, false);
  FOVEAL_CHECK(streamed(tokenizer, ids, false) == decoded);
  if (&tokenizer == &composing) {
    // Added tokens are cut out first, so a mark after one may be left for a second pass.
    const auto whole = unicode::Form::kNfd;
    FOVEAL_CHECK(unicode::normalize(decoded, whole) == unicode::normalize(text, whole));
  } else if (&tokenizer == &byte_level || text.find("▁") == std::string::npos) {
    FOVEAL_CHECK(decoded == text);
  }

  std::vector<TokenId> any_ids;
  for (size_t at = 0; at + 1 < input.size(); at += 2) {
    any_ids.push_back(static_cast<uint8_t>(input[at]) + 256 * (input[at + 1] & 3) - 1);
  }
  const bool skip_special = choice(input, 1, 2) == 0;
  FOVEAL_CHECK(streamed(tokenizer, any_ids, skip_special) ==
               tokenizer.decode(any_ids, skip_special));
}

}  // namespace

void test_input(std::string_view input) {
  input.starts_with("{\"") ? test_file(input) : test_text(input);
}

}  // namespace foveal::fuzz
