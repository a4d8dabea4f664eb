#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/types.h"
#include "text/grammar/grammar_spec.h"

namespace foveal {

class Tokenizer;

/// Follows one output through a grammar. The model's end tokens are no part of any grammar.
class GrammarMatcher {
 public:
  virtual ~GrammarMatcher() = default;

  /// Sets bit t % 32 of word t / 32 for each token t that may come next, and clears the others.
  virtual void fill(std::span<uint32_t> mask) = 0;
  /// False, with nothing changed, if the token may not come next.
  virtual bool accept(TokenId token) = 0;
  /// Whether the output may end here.
  virtual bool is_complete() const = 0;
};

/// A GrammarSpec compiled for one vocabulary. The choices of a request share it.
class Grammar {
 public:
  virtual ~Grammar() = default;

  /// The matcher must not outlive the grammar.
  virtual std::unique_ptr<GrammarMatcher> start() const = 0;
  virtual size_t memory_bytes() const = 0;

  /// Bars a grammar that held up a step, so that the other choices of its request fail at once.
  /// Any thread may call these.
  void bar() const { barred_ = true; }
  bool is_barred() const { return barred_; }

 private:
  mutable std::atomic<bool> barred_ = false;
};

/// Compiles grammars and keeps the recent ones. Any thread may call it.
class GrammarCompiler {
 public:
  /// `vocabulary` is the number of logits. `tokenizer` must outlive the compiler.
  static std::unique_ptr<GrammarCompiler> create(const Tokenizer& tokenizer, int vocabulary,
                                                 std::span<const TokenId> end_tokens);
  virtual ~GrammarCompiler() = default;

  /// Blocks while it compiles. Throws RequestError, without a field, for a spec that is malformed,
  /// too large, or asks for what cannot be enforced. Barring one result does not bar the others for
  /// the same spec.
  virtual std::shared_ptr<const Grammar> compile(const GrammarSpec& spec) const = 0;
};

}  // namespace foveal
