#include "text/grammar/grammar.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/grammar/budget.h"
#include "text/grammar/library.h"
#include "text/grammar/lru_cache.h"
#include "text/grammar/network/network_grammar.h"
#include "text/grammar/network/spec_network.h"
#include "text/grammar/spec_text.h"
#include "text/grammar/xgrammar_compiler.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {
namespace {

constexpr size_t kCacheBytes = 256 << 20;
constexpr std::chrono::seconds kCostlyRefusalTime{60};

/// One request's handle on a cached grammar, so that `Grammar::bar` affects only that request.
class BorrowedGrammar final : public Grammar {
 public:
  explicit BorrowedGrammar(std::shared_ptr<const Grammar> shared) : shared_(std::move(shared)) {}

  std::unique_ptr<GrammarMatcher> start() const override { return shared_->start(); }
  size_t memory_bytes() const override { return shared_->memory_bytes(); }

 private:
  std::shared_ptr<const Grammar> shared_;
};

/// What the cache keeps of a spec: its grammar, or its refusal if it exceeded its GrammarBudget.
/// For a while, requests that repeat such a spec are refused without compiling it again.
struct CachedSpec {
  size_t memory_bytes() const { return grammar ? grammar->memory_bytes() : refusal.size(); }

  std::shared_ptr<const Grammar> grammar;
  std::string refusal;
  std::chrono::steady_clock::time_point refused_until;
};

std::string cache_key(const GrammarSpec& spec) {
  std::string key = fmt::format("{} {} {}", static_cast<int>(spec.kind),
                                spec.disable_any_whitespace, spec.whitespace_pattern.has_value());
  const auto add = [&](const std::string& part) {
    key += fmt::format(" {}:{}", part.size(), part);
  };
  add(spec.owner);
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
        end_tokens_(end_tokens.begin(), end_tokens.end()) {
    for (TokenId token = 0; token < std::min(tokenizer.size(), vocabulary); ++token) {
      if (!tokenizer.is_special(token) || tokenizer.bytes(token).empty()) continue;
      special_tokens_.spellings.emplace_back(token, tokenizer.bytes(token));
    }
  }

  std::shared_ptr<const Grammar> compile(const GrammarSpec& spec) const override {
    check_size(spec);
    std::string key = cache_key(spec);
    if (const auto cached = cache_.find(key)) {
      if (cached->grammar) return std::make_shared<BorrowedGrammar>(cached->grammar);
      if (std::chrono::steady_clock::now() < cached->refused_until) {
        throw bad_value("", "{}", cached->refusal);
      }
    }
    const auto made = std::make_shared<CachedSpec>();
    try {
      made->grammar = build(spec);
    } catch (const RequestError& error) {
      const GrammarBudget* budget = GrammarBudget::current();
      if (!budget || !budget->is_exhausted()) throw;
      made->refusal = error.what();
      made->refused_until = std::chrono::steady_clock::now() + kCostlyRefusalTime;
      cache_.put(std::move(key), made);
      throw;
    }
    cache_.put(std::move(key), made);
    return std::make_shared<BorrowedGrammar>(made->grammar);
  }

 private:
  std::shared_ptr<const Grammar> build(const GrammarSpec& spec) const {
    std::optional<Network> network;
    run_xgrammar([&] { network = to_network(spec); });
    std::shared_ptr<const Grammar> grammar;
    if (network) {
      std::vector<TokenId> banned = special_tokens_.all_but_those_in(network->markup);
      grammar = make_network_grammar(std::move(*network), text_masks(), std::move(banned));
    } else {
      grammar = library().compile(spec);
    }
    run_xgrammar([&] { require_a_start(*grammar); });
    return grammar;
  }

  /// The bytes of each token. End tokens get none, and a token without text is never allowed.
  std::vector<std::string> token_texts() const {
    std::vector<std::string> texts(std::min(tokenizer_.size(), vocabulary_));
    for (TokenId token = 0; token < std::ssize(texts); ++token) {
      if (std::ranges::find(end_tokens_, token) != end_tokens_.end()) continue;
      texts[token] = tokenizer_.bytes(token);
    }
    return texts;
  }

  // These two sort the vocabulary, so they are built on first use and not at startup.

  std::shared_ptr<const TextMasks> text_masks() const {
    const GrammarBudget::Scope free_of_charge(nullptr);
    std::call_once(masks_made_, [this] { masks_ = std::make_shared<TextMasks>(token_texts()); });
    return masks_;
  }

  const XgrammarCompiler& library() const {
    const GrammarBudget::Scope free_of_charge(nullptr);
    std::call_once(library_made_, [this] {
      library_ = std::make_unique<XgrammarCompiler>(token_texts(), vocabulary_, special_tokens_);
    });
    return *library_;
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
  SpecialTokens special_tokens_;
  mutable LruCache<std::string, CachedSpec> cache_{kCacheBytes};

  mutable std::once_flag masks_made_;
  mutable std::shared_ptr<const TextMasks> masks_;
  mutable std::once_flag library_made_;
  mutable std::unique_ptr<const XgrammarCompiler> library_;
};

}  // namespace

std::unique_ptr<GrammarCompiler> GrammarCompiler::create(const Tokenizer& tokenizer, int vocabulary,
                                                         std::span<const TokenId> end_tokens) {
  return std::make_unique<CachingCompiler>(tokenizer, vocabulary, end_tokens);
}

}  // namespace foveal
