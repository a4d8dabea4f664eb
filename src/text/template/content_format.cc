#include "text/template/content_format.h"

#include <map>
#include <set>
#include <utility>

namespace foveal {
namespace {

using jinja::Block;
using jinja::Expression;
using jinja::Statement;

enum class Role { kConversation, kMessage, kContent };

// How one variable gets its value from another.
struct Flow {
  std::string_view target;
  bool reads_content = false;
  bool loops = false;
};

bool reads_content(const Expression& value) {
  using enum Expression::Kind;
  if (value.kind == kAttribute) return value.text == "content";
  if (value.kind != kItem && value.kind != kCall) return false;
  const std::vector<Expression>& operands = value.operands;
  const bool keyed =
      value.kind == kItem || (operands[0].kind == kAttribute && operands[0].text == "get");
  return keyed && operands.size() > 1 && operands[1].kind == kString &&
         operands[1].text == "content";
}

// Follows values by name, without regard to scope or order.
class Tracer {
 public:
  explicit Tracer(const Block& program) {
    visit(program);
    for (const Expression* call : calls_) {
      const auto macro = macros_.find(call->operands[0].text);
      if (macro != macros_.end()) add_arguments(*call, *macro->second);
    }
  }

  bool reaches_loop_over_content() const {
    std::vector<std::pair<std::string_view, Role>> pending = {{"messages", Role::kConversation}};
    std::set seen(pending.begin(), pending.end());
    while (!pending.empty()) {
      const auto [name, role] = pending.back();
      pending.pop_back();
      for (auto [entry, end] = flows_.equal_range(name); entry != end; ++entry) {
        const Flow& flow = entry->second;
        if (flow.reads_content && role != Role::kMessage) continue;
        const Role read = flow.reads_content ? Role::kContent : role;
        if (flow.loops && read == Role::kContent) return true;
        if (flow.loops && read == Role::kMessage) continue;
        const std::pair next(flow.target, flow.loops ? Role::kMessage : read);
        if (seen.insert(next).second) pending.push_back(next);
      }
    }
    return false;
  }

 private:
  void visit(const Block& block) {
    using enum Statement::Kind;
    for (const Statement& statement : block) {
      if (statement.kind == kMacro) macros_[statement.target.text] = &statement;
      if (statement.kind == kSet || statement.kind == kFor) {
        add_flow(statement.value,
                 {.target = statement.target.text, .loops = statement.kind == kFor});
      }
      visit(statement.value);
      visit(statement.body);
      visit(statement.otherwise);
    }
  }

  void visit(const Expression& expression) {
    if (expression.kind == Expression::Kind::kCall) calls_.push_back(&expression);
    for (const Expression& operand : expression.operands) visit(operand);
  }

  void add_arguments(const Expression& call, const Statement& macro) {
    for (size_t i = 1; i < call.operands.size(); ++i) {
      const Expression& argument = call.operands[i];
      if (argument.kind == Expression::Kind::kKeyword) {
        add_flow(argument.operands[0], {.target = argument.text});
      } else if (i <= macro.parameters.size()) {
        add_flow(argument, {.target = macro.parameters[i - 1].name});
      }
    }
  }

  void add_flow(const Expression& value, Flow flow) {
    using enum Expression::Kind;
    if (value.kind == kName) {
      flows_.emplace(value.text, flow);
    } else if (value.kind == kFilter || value.kind == kSlice) {
      add_flow(value.operands[0], flow);
    } else if (value.kind == kOr) {  // As in `message.content or []`.
      for (const Expression& operand : value.operands) add_flow(operand, flow);
    } else if (!flow.reads_content && reads_content(value)) {
      flow.reads_content = true;
      add_flow(value.kind == kCall ? value.operands[0].operands[0] : value.operands[0], flow);
    }
  }

  std::multimap<std::string_view, Flow> flows_;  // By the variable that they read.
  std::map<std::string_view, const Statement*> macros_;
  std::vector<const Expression*> calls_;
};

}  // namespace

bool loops_over_content(const Block& program) {
  return Tracer(program).reaches_loop_over_content();
}

}  // namespace foveal
