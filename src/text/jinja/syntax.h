#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace foveal::jinja {

struct Expression {
  /// The comments give `operands`.
  enum class Kind {
    kConstant,
    kString,  // Its value is `text`.
    kName,
    kList,         // The items.
    kTuple,        // The items.
    kDict,         // Keys and values in turn.
    kAttribute,    // The subject; the name is `text`.
    kItem,         // The subject and the key.
    kSlice,        // The subject, start, stop and step.
    kCall,         // The function, then arguments.
    kFilter,       // The subject, then arguments.
    kTest,         // The subject, then arguments.
    kKeyword,      // As an argument, `text=operand`.
    kSpread,       // As an argument, `*operand`.
    kSpreadDict,   // As an argument, `**operand`.
    kNot,          // One.
    kNegate,       // One.
    kAnd,          // Two.
    kOr,           // Two.
    kBinary,       // Two.
    kComparison,   // The first value, then a kComparand for each link of `a < b < c`.
    kComparand,    // The right side of `operation`.
    kConditional,  // The condition, the value if true, and perhaps the value if false.
    kBody,         // None: it is the text that the enclosing statement's body renders.
  };

  Kind kind = Kind::kConstant;
  int line = 0;
  std::string text;
  std::vector<Expression> operands;
  Value constant = Value::none();
  Operator operation = Operator::kAdd;
  Builtin builtin = nullptr;  // Null for an unknown filter or test, which fails once it is reached.
  int height = 0;             // Of the tree below; bounded, so that any walk may recurse.
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind {
    kOutput,     // Writes `value`.
    kIf,         // `body` holds kBranch statements; `otherwise` is the `else`.
    kBranch,     // `body` if `value` is true.
    kFor,        // `target` in `value`, if `condition`; `otherwise` is the `else`.
    kSet,        // `target` = `value`.
    kMacro,      // `target` names it.
    kCallBlock,  // Writes the call `value`, which gets `body` as its `caller`.
    kScope,      // `with` and `generation`: `body`, where `target` is `value`.
    kBreak,
    kContinue,
  };

  struct Parameter {
    std::string name;
    std::optional<Expression> fallback;
  };

  Kind kind = Kind::kOutput;
  int line = 0;
  Expression target;
  Expression value;
  std::optional<Expression> condition;
  std::vector<Parameter> parameters;
  Block body;
  Block otherwise;
  bool recursive = false;       // Of a loop.
  bool takes_varargs = false;   // Of a macro whose body mentions `varargs`.
  bool takes_keywords = false;  // Of a macro whose body mentions `kwargs`.
};

}  // namespace foveal::jinja
