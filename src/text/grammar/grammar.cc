#include "text/grammar/grammar.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/grammar_cache.h"
#include "text/grammar/library.h"
#include "text/grammar/positions.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {
namespace {

constexpr size_t kCacheBytes = 256 << 20;
constexpr int64_t kLibraryCacheBytes = 192 << 20;  // It also keeps rules that grammars share.
constexpr int kMostCompileThreads = 8;
constexpr double kMostPositions = 20000;  // A compilation cannot be interrupted.

class CompiledMatcher final : public GrammarMatcher {
 public:
  CompiledMatcher(const xgrammar::CompiledGrammar& grammar, std::span<const TokenId> banned)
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

class CompiledSpec final : public Grammar {
 public:
  /// `banned` is sorted.
  CompiledSpec(xgrammar::CompiledGrammar compiled, std::vector<TokenId> banned, bool built_in)
      : compiled_(std::move(compiled)), banned_(std::move(banned)), built_in_(built_in) {}

  /// No request may take from the others a grammar that it did not write.
  void bar() const override {
    if (!built_in_) Grammar::bar();
  }

  std::unique_ptr<GrammarMatcher> start() const override {
    return std::make_unique<CompiledMatcher>(compiled_, banned_);
  }

  size_t memory_bytes() const override {
    return compiled_.MemorySizeBytes() + banned_.size() * sizeof(TokenId);
  }

 private:
  xgrammar::CompiledGrammar compiled_;
  std::vector<TokenId> banned_;
  bool built_in_;
};

std::string cache_key(const GrammarSpec& spec) {
  std::string key = fmt::format("{} {} {}", static_cast<int>(spec.kind),
                                spec.disable_any_whitespace, spec.whitespace_pattern.has_value());
  const auto add = [&](const std::string& part) {
    key += fmt::format(" {}:{}", part.size(), part);
  };
  add(spec.whitespace_pattern.value_or(""));
  add(spec.text);
  for (const std::string& choice : spec.choices) add(choice);
  return key;
}

class CachingCompiler final : public GrammarCompiler {
 public:
  CachingCompiler(const Tokenizer& tokenizer, int vocabulary, std::span<const TokenId> end_tokens)
      : tokenizer_(tokenizer),
        vocabulary_(vocabulary),
        end_tokens_(end_tokens.begin(), end_tokens.end()) {}

  std::shared_ptr<const Grammar> compile(const GrammarSpec& spec) const override {
    check_size(spec);
    std::shared_ptr<const Grammar> result = cache_.get(cache_key(spec), [&] {
      std::call_once(prepared_, [this] { prepare(); });
      std::string ebnf;
      run_xgrammar([&] { ebnf = to_ebnf(spec, *tokens_); });
      if (const double positions = count_positions(ebnf); positions > kMostPositions) {
        throw bad_value("",
                        "is too large: with its repeats unrolled it has about {:.0f} positions, "
                        "over the limit of {}; use fewer or shorter bounds on lengths and counts",
                        positions, kMostPositions);
      }
      std::shared_ptr<const Grammar> grammar;
      run_xgrammar([&] {
        grammar = std::make_shared<CompiledSpec>(compiler_->CompileGrammar(ebnf),
                                                 banned_tokens(spec, ebnf),
                                                 spec.kind == GrammarSpec::Kind::kJsonObject);
        require_a_start(*grammar);
      });
      return grammar;
    });
    if (result->is_barred()) {
      throw bad_value("",
                      "took too long to follow in an earlier request, and is refused for {} s "
                      "after that; make it less ambiguous",
                      Grammar::kBarTime.count());
    }
    return result;
  }

 private:
  /// Sorting a large vocabulary takes a moment, which a start need not wait for.
  void prepare() const {
    std::vector<std::string> texts(std::min(tokenizer_.size(), vocabulary_));
    for (TokenId token = 0; token < std::ssize(texts); ++token) {
      // xgrammar never allows a token without text.
      if (std::ranges::find(end_tokens_, token) != end_tokens_.end()) continue;
      texts[token] = tokenizer_.bytes(token);
      if (tokenizer_.is_special(token)) special_tokens_.push_back(token);
    }
    tokens_.emplace(texts, xgrammar::VocabType::RAW, vocabulary_, std::vector<int32_t>());
    const int threads = std::clamp(usable_cores() / 2, 1, kMostCompileThreads);
    compiler_.emplace(*tokens_, threads, /*cache_enabled=*/true, kLibraryCacheBytes);
  }

  /// A reply drops special tokens, so one that passed for text would leave a gap in it. Only tags
  /// and Lark grammars get any: those that they spell out, or all if they name tokens by id.
  std::vector<TokenId> banned_tokens(const GrammarSpec& spec, const std::string& ebnf) const {
    if (spec.kind != GrammarSpec::Kind::kStructuralTag && !is_lark(spec)) return special_tokens_;
    const auto mentions = [&](std::string_view text) {
      return ebnf.find(text) != std::string::npos;
    };
    if (mentions("Token(") || mentions("TokenTagDispatch(")) return {};
    std::vector<TokenId> banned = special_tokens_;
    std::erase_if(banned, [&](TokenId token) { return mentions(tokenizer_.bytes(token)); });
    return banned;
  }

  void require_a_start(const Grammar& grammar) const {
    const std::unique_ptr<GrammarMatcher> matcher = grammar.start();
    std::vector<uint32_t> mask(ceil_div(vocabulary_, 32));
    matcher->fill(mask);
    if (!matcher->is_complete() && std::ranges::count(mask, 0u) == std::ssize(mask)) {
      throw bad_value("", "allows no output that this model's tokens can spell");
    }
  }

  const Tokenizer& tokenizer_;
  int vocabulary_;
  std::vector<TokenId> end_tokens_;
  mutable GrammarCache cache_{kCacheBytes};

  mutable std::once_flag prepared_;  // Guards the making of all that follows.
  mutable std::vector<TokenId> special_tokens_;
  mutable std::optional<xgrammar::TokenizerInfo> tokens_;
  mutable std::optional<xgrammar::GrammarCompiler> compiler_;
};

}  // namespace

void Grammar::bar() const { barred_until_ = std::chrono::steady_clock::now() + kBarTime; }

bool Grammar::is_barred() const { return std::chrono::steady_clock::now() < barred_until_.load(); }

std::unique_ptr<GrammarCompiler> GrammarCompiler::create(const Tokenizer& tokenizer, int vocabulary,
                                                         std::span<const TokenId> end_tokens) {
  return std::make_unique<CachingCompiler>(tokenizer, vocabulary, end_tokens);
}

}  // namespace foveal
