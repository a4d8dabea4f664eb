#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/output/parsers/call_parser.h"
#include "text/grammar/grammar_spec.h"

namespace foveal {

bool describes_json(const GrammarSpec& spec);

/// The answers that a request with tools allows.
struct CallGrammar {
  struct Function {
    std::string name;
    std::optional<std::string> schema;  // Unset: any arguments.
  };

  CallFormat format = CallFormat::kHermes;
  std::vector<Function> functions;
  bool parallel = true;
  bool free_text = false;  // Any text may surround the calls, and there need be none.
  /// A JSON answer that may stand instead of the calls.
  std::optional<GrammarSpec> alternative;

  /// Returns the grammar as a structural tag, in the markup that the model was trained to write.
  GrammarSpec spec() const;
};

}  // namespace foveal
