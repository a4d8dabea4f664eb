#pragma once

#include <memory>
#include <string>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/grammar/special_tokens.h"

namespace foveal {

/// Compiles with xgrammar the specs that `to_network` does not take. Any thread may call it.
class XgrammarCompiler {
 public:
  /// `texts` has one for each token, and `vocabulary` is the number of logits.
  XgrammarCompiler(const std::vector<std::string>& texts, int vocabulary,
                   const SpecialTokens& special_tokens);
  ~XgrammarCompiler();

  /// Throws RequestError.
  std::shared_ptr<const Grammar> compile(const GrammarSpec& spec) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace foveal
