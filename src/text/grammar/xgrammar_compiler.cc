#include "text/grammar/xgrammar_compiler.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "text/grammar/budget.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/library.h"
#include "text/grammar/positions.h"

namespace foveal {
namespace {

constexpr int64_t kLibraryCacheBytes = 192 << 20;  // A third is for rules that grammars share.
constexpr int kMostCompileThreads = 8;
constexpr size_t kMostPositions = 20000;

class XgrammarMatcher final : public GrammarMatcher {
 public:
  XgrammarMatcher(const xgrammar::CompiledGrammar& grammar, std::span<const TokenId> banned)
      : matcher_(grammar), banned_(banned) {}

  void fill(std::span<uint32_t> mask) override {
    int64_t words = std::ssize(mask);
    DLTensor tensor{.data = mask.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &words};
    matcher_.FillNextTokenBitmask(&tensor);
    for (const TokenId token : banned_) mask[token / 32] &= ~(1u << (token % 32));
  }

  bool accept(TokenId token) override {
    return !std::ranges::binary_search(banned_, token) && matcher_.AcceptToken(token);
  }

  bool is_complete() const override { return matcher_.IsCompleted(); }

 private:
  xgrammar::GrammarMatcher matcher_;
  std::span<const TokenId> banned_;
};

class XgrammarGrammar final : public Grammar {
 public:
  XgrammarGrammar(xgrammar::CompiledGrammar compiled, std::vector<TokenId> banned)
      : compiled_(std::move(compiled)), banned_(std::move(banned)) {}

  std::unique_ptr<GrammarMatcher> start() const override {
    return std::make_unique<XgrammarMatcher>(compiled_, banned_);
  }

  size_t memory_bytes() const override {
    return compiled_.MemorySizeBytes() + banned_.size() * sizeof(TokenId);
  }

 private:
  xgrammar::CompiledGrammar compiled_;
  std::vector<TokenId> banned_;
};

void check_positions(const std::string& ebnf) {
  const size_t most = grammar_limit(kMostPositions);
  if (const double positions = count_positions(ebnf); positions > static_cast<double>(most)) {
    throw bad_value("",
                    "is too large: with its repeats unrolled it has about {:.0f} positions, over "
                    "the limit of {}; use fewer or shorter bounds on lengths and counts, or raise "
                    "FOVEAL_MAX_GRAMMAR_SIZE",
                    positions, most);
  }
}

/// Only tags and Lark grammars get special tokens, and they get all if they name tokens by id.
std::vector<TokenId> banned_tokens(const SpecialTokens& special, const GrammarSpec& spec,
                                   const std::string& ebnf) {
  if (spec.kind != GrammarSpec::Kind::kStructuralTag && !is_lark(spec)) {
    return special.all_but_those_in("");
  }
  const auto mentions = [&](std::string_view text) { return ebnf.find(text) != std::string::npos; };
  if (mentions("Token(") || mentions("TokenTagDispatch(")) return {};
  return special.all_but_those_in(ebnf);
}

}  // namespace

struct XgrammarCompiler::Parts {
  Parts(const std::vector<std::string>& texts, int vocabulary, SpecialTokens special_tokens)
      : special_tokens(std::move(special_tokens)),
        tokens(texts, xgrammar::VocabType::RAW, vocabulary, std::vector<int32_t>()),
        compiler(tokens, std::clamp(usable_cores() / 2, 1, kMostCompileThreads),
                 /*cache_enabled=*/true, kLibraryCacheBytes) {}

  SpecialTokens special_tokens;
  xgrammar::TokenizerInfo tokens;
  xgrammar::GrammarCompiler compiler;
};

XgrammarCompiler::XgrammarCompiler(const std::vector<std::string>& texts, int vocabulary,
                                   const SpecialTokens& special_tokens)
    : parts_(std::make_unique<Parts>(texts, vocabulary, special_tokens)) {}

XgrammarCompiler::~XgrammarCompiler() = default;

std::shared_ptr<const Grammar> XgrammarCompiler::compile(const GrammarSpec& spec) const {
  std::string ebnf;
  run_xgrammar([&] { ebnf = to_ebnf(spec, parts_->tokens); });
  check_positions(ebnf);
  std::shared_ptr<const Grammar> grammar;
  run_xgrammar([&] {
    grammar = std::make_shared<XgrammarGrammar>(parts_->compiler.CompileGrammar(ebnf),
                                                banned_tokens(parts_->special_tokens, spec, ebnf));
  });
  return grammar;
}

}  // namespace foveal
