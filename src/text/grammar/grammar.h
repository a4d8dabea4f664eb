#pragma once

#include <memory>
#include <span>

#include "base/types.h"
#include "text/grammar/grammar_spec.h"

namespace foveal {

class Tokenizer;

/// A GrammarSpec compiled for one vocabulary. It never changes, so requests share it.
class Grammar;

/// Compiles grammars and keeps the recent ones. Any thread may call it.
class GrammarCompiler {
 public:
  /// `vocabulary` is the number of logits. `tokenizer` must outlive the compiler.
  static std::unique_ptr<GrammarCompiler> create(const Tokenizer& tokenizer, int vocabulary,
                                                 std::span<const TokenId> end_tokens);
  virtual ~GrammarCompiler() = default;

  /// Blocks while it compiles. Throws RequestError, without a field, for a spec that is malformed,
  /// too large, or asks for what cannot be enforced.
  virtual std::shared_ptr<const Grammar> compile(const GrammarSpec& spec) const = 0;
};

}  // namespace foveal
