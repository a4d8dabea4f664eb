#include "text/grammar/grammar.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "text/grammar/budget.h"
#include "text/grammar/closing_tag.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/grammar_cache.h"
#include "text/grammar/library.h"
#include "text/grammar/positions.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {
namespace {

constexpr size_t kCacheBytes = 256 << 20;
constexpr int64_t kLibraryCacheBytes = 192 << 20;  // A third is for rules that grammars share.
constexpr int kMostCompileThreads = 8;
constexpr size_t kMostPositions = 20000;

class CompiledMatcher final : public GrammarMatcher {
 public:
  CompiledMatcher(const xgrammar::CompiledGrammar& grammar, std::span<const TokenId> banned,
                  const ClosingTag* tag)
      : matcher_(grammar), banned_(banned), tag_(tag) {}

  void fill(std::span<uint32_t> mask) override {
    int64_t words = std::ssize(mask);
    DLTensor tensor{.data = mask.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &words};
    matcher_.FillNextTokenBitmask(&tensor);
    const auto bit = [](TokenId token) { return 1u << (token % 32); };
    for (const TokenId token : banned_) mask[token / 32] &= ~bit(token);
    if (!tag_) return;
    for (const TokenId token : tag_->tokens_that_complete(tag_bytes_)) {
      if ((mask[token / 32] & bit(token)) != 0 && !may_close(token)) mask[token / 32] ^= bit(token);
    }
  }

  bool accept(TokenId token) override {
    if (std::ranges::binary_search(banned_, token)) return false;
    size_t matched = tag_bytes_;
    const std::string marked = tag_ ? tag_->read(token, matched) : "";
    if (!(marked.empty() ? matcher_.AcceptToken(token) : matcher_.AcceptString(marked)))
      return false;
    tag_bytes_ = matched;
    return true;
  }

  bool is_complete() const override { return matcher_.IsCompleted(); }

 private:
  bool may_close(TokenId token) {
    size_t matched = tag_bytes_;
    if (!matcher_.AcceptString(tag_->read(token, matched))) return false;
    matcher_.Rollback(1);
    return true;
  }

  xgrammar::GrammarMatcher matcher_;
  std::span<const TokenId> banned_;
  const ClosingTag* tag_;
  size_t tag_bytes_ = 0;  // That the output ends with.
};

class CompiledSpec final : public Grammar {
 public:
  /// `tag` is null unless the grammar has its marks.
  CompiledSpec(xgrammar::CompiledGrammar compiled, std::vector<TokenId> banned,
               std::shared_ptr<const ClosingTag> tag, bool built_in)
      : compiled_(std::move(compiled)),
        banned_(std::move(banned)),
        tag_(std::move(tag)),
        built_in_(built_in) {
    if (tag_) std::ranges::copy(tag_->tokens_with_the_mark(), std::back_inserter(banned_));
    std::ranges::sort(banned_);
  }

  /// No request may take from the others a grammar that it did not write.
  void bar() const override {
    if (!built_in_) Grammar::bar();
  }

  std::unique_ptr<GrammarMatcher> start() const override {
    return std::make_unique<CompiledMatcher>(compiled_, banned_, tag_.get());
  }

  size_t memory_bytes() const override {
    return compiled_.MemorySizeBytes() + banned_.size() * sizeof(TokenId);
  }

 private:
  xgrammar::CompiledGrammar compiled_;
  std::vector<TokenId> banned_;
  std::shared_ptr<const ClosingTag> tag_;
  bool built_in_;
};

/// Stands in the cache for a spec that passed a limit, so that asking again costs nothing while it
/// is barred.
struct CostlySpec final : Grammar {
  explicit CostlySpec(std::string why) : why(std::move(why)) { Grammar::bar(); }

  std::unique_ptr<GrammarMatcher> start() const override { return nullptr; }
  size_t memory_bytes() const override { return sizeof(*this) + why.size(); }

  std::string why;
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
    std::string key = cache_key(spec);
    std::shared_ptr<const Grammar> result = cache_.find(key);
    const auto* costly = dynamic_cast<const CostlySpec*>(result.get());
    if (costly && costly->is_barred()) throw bad_value("", "{}", costly->why);
    if (!result || costly) {
      try {
        result = build(spec);
      } catch (const RequestError& error) {
        if (const GrammarBudget* budget = GrammarBudget::current();
            budget && budget->is_exhausted()) {
          cache_.put(std::move(key), std::make_shared<CostlySpec>(error.what()));
        }
        throw;
      }
      cache_.put(std::move(key), result);
    }
    if (result->is_barred()) {
      throw bad_value("",
                      "took too long to follow in an earlier request, and is refused for {} s "
                      "after that; make it less ambiguous",
                      Grammar::kBarTime.count());
    }
    return result;
  }

 private:
  std::shared_ptr<const Grammar> build(const GrammarSpec& spec) const {
    std::call_once(prepared_, [this] { prepare(); });
    std::string ebnf;
    run_xgrammar([&] { ebnf = to_ebnf(spec, *tokens_); });
    const size_t most = grammar_limit(kMostPositions);
    if (const double positions = count_positions(ebnf); positions > static_cast<double>(most)) {
      throw bad_value(
          "",
          "is too large: with its repeats unrolled it has about {:.0f} positions, over "
          "the limit of {}; use fewer or shorter bounds on lengths and counts, or raise "
          "FOVEAL_MAX_GRAMMAR_SIZE",
          positions, most);
    }
    const bool has_marks =
        spec.kind == GrammarSpec::Kind::kStructuralTag && ClosingTag::has_marks(ebnf);
    std::shared_ptr<const Grammar> grammar;
    run_xgrammar([&] {
      grammar = std::make_shared<CompiledSpec>(
          compiler_->CompileGrammar(ebnf), banned_tokens(spec, ebnf),
          has_marks ? closing_tag_ : nullptr, spec.kind == GrammarSpec::Kind::kJsonObject);
      require_a_start(*grammar);
    });
    return grammar;
  }

  /// Sorting a large vocabulary takes a moment, which a start need not wait for.
  void prepare() const {
    const GrammarBudget::Scope free_of_charge(nullptr);
    std::vector<std::string> texts(std::min(tokenizer_.size(), vocabulary_));
    for (TokenId token = 0; token < std::ssize(texts); ++token) {
      // xgrammar never allows a token without text.
      if (std::ranges::find(end_tokens_, token) != end_tokens_.end()) continue;
      texts[token] = tokenizer_.bytes(token);
      if (tokenizer_.is_special(token)) special_tokens_.push_back(token);
    }
    tokens_.emplace(texts, xgrammar::VocabType::RAW, vocabulary_, std::vector<int32_t>());
    closing_tag_ = std::make_shared<ClosingTag>(std::move(texts));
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
  mutable std::shared_ptr<const ClosingTag> closing_tag_;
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
