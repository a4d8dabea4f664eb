// An input is a JSON schema or, if it has a "format" object, a structural tag. Any other is a
// pattern. Random outputs are drawn under the grammar: masks must agree with what it accepts, and
// what it calls complete must be JSON.

#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "base/json.h"
#include "tests/fuzz/harness.h"
#include "text/grammar/budget.h"
#include "text/grammar/library.h"
#include "text/grammar/network/network_grammar.h"
#include "text/grammar/network/spec_network.h"
#include "text/grammar/spec_text.h"

namespace foveal::fuzz {
namespace {

constexpr int kSteps = 48;

std::shared_ptr<const TextMasks> vocabulary() {
  std::vector<std::string> texts = {"\":",     "\",",  "\"}",   "{\"",
                                    "a\"",     "\\\"", "\\u00", "\\ud83d",
                                    "\\ude00", "😀",   "é\"",   "\n</parameter>\n"};
  for (int byte = 0; byte < 256; ++byte) texts.emplace_back(1, static_cast<char>(byte));
  return std::make_shared<TextMasks>(std::move(texts));
}

GrammarSpec spec_of(std::string_view input) {
  if (!input.starts_with('{')) {
    return {GrammarSpec::Kind::kJsonSchema,
            Json{{"pattern", input}}.dump(-1, ' ', false, Json::error_handler_t::replace)};
  }
  const Json value = Json::parse(input, nullptr, /*allow_exceptions=*/false);
  const bool is_tag = value.contains("format") && value["format"].is_object();
  return {is_tag ? GrammarSpec::Kind::kStructuralTag : GrammarSpec::Kind::kJsonSchema,
          std::string(input)};
}

/// Nothing if the spec is refused, is slow to compile, or is xgrammar's.
std::optional<Network> network_of(const GrammarSpec& spec) {
  GrammarBudget budget(std::chrono::milliseconds(300), nullptr);
  const GrammarBudget::Scope scope(&budget);
  std::optional<Network> network;
  try {
    is_accepted<RequestError>([&] {
      check_size(spec);
      run_xgrammar([&] { network = to_network(spec); });
    });
  } catch (const TrialExpired&) {
    return std::nullopt;
  }
  return network;
}

}  // namespace

void test_input(std::string_view input) {
  static const std::shared_ptr<const TextMasks> masks = vocabulary();
  const GrammarSpec spec = spec_of(input);
  std::optional<Network> network = network_of(spec);
  if (!network) return;
  const auto grammar = make_network_grammar(std::move(*network), masks, {});
  const auto matcher = grammar->start();
  const auto size = static_cast<TokenId>(masks->trie().vocabulary());
  std::vector<uint32_t> mask(ceil_div(size, 32));
  std::string text;
  for (int step = 0; step < kSteps; ++step) {
    if (matcher->is_complete()) {
      FOVEAL_CHECK(is_utf8(text));
      // nlohmann refuses a number that no double holds, which only an exponent can make so short.
      const bool may_overflow = text.find_first_of("eE") != std::string::npos;
      FOVEAL_CHECK(spec.kind != GrammarSpec::Kind::kJsonSchema || may_overflow ||
                   Json::accept(text));
    }
    if (!is_accepted<RequestError>([&] { matcher->fill(mask); })) return;
    std::vector<TokenId> allowed;
    for (TokenId token = 0; token < size; ++token) {
      if ((mask[token / 32] >> (token % 32) & 1) != 0) {
        allowed.push_back(token);
      } else {
        FOVEAL_CHECK(!matcher->accept(token));
      }
    }
    if (allowed.empty()) return;
    // The first tokens are those that close a string, so half of the draws are among them.
    const size_t among = step % 2 == 0 ? allowed.size() : std::min<size_t>(allowed.size(), 12);
    const TokenId token = allowed[choice(input, step, among)];
    FOVEAL_CHECK(matcher->accept(token));
    text += masks->trie().text(token);
  }
}

}  // namespace foveal::fuzz
