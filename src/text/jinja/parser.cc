#include "text/jinja/parser.h"

#include "base/system.h"
#include "text/jinja/error.h"
#include "text/jinja/expression_parser.h"

namespace foveal::jinja {
namespace {

using TokenKind = Token::Kind;

void check_builtins(const Expression& expression) {
  using enum Expression::Kind;
  if (expression.kind == kConditional) return;
  if ((expression.kind == kFilter || expression.kind == kTest) && !expression.builtin) {
    throw TemplateError("line {}: the {} '{}' is not supported", expression.line,
                        expression.kind == kFilter ? "filter" : "test", expression.text);
  }
  for (const Expression& operand : expression.operands) check_builtins(operand);
}

void check_builtins(const Block& block) {
  for (const Statement& statement : block) {
    if (statement.kind == Statement::Kind::kIf) continue;
    check_builtins(statement.value);
    if (statement.condition) check_builtins(*statement.condition);
    check_builtins(statement.body);
    check_builtins(statement.otherwise);
  }
}

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(tokenize(source)) {}

  Block run() { return block({}, nullptr); }

 private:
  // Stops before the name of a tag in `endings`; the last of them closes `opening`.
  Block block(std::initializer_list<std::string_view> endings, const Token* opening) {
    const ExpressionParser::Level level(in_);
    Block statements;
    while (in_.peek().kind != TokenKind::kEndOfSource) {
      const Token& token = in_.next();
      if (token.kind == TokenKind::kBeginTag &&
          std::ranges::any_of(endings, [&](std::string_view name) { return in_.at(name); })) {
        return statements;
      }
      Statement& statement = statements.emplace_back();
      statement.line = token.line;
      if (token.kind == TokenKind::kText) {
        statement.value = {
            .kind = Expression::Kind::kString, .line = token.line, .text = token.text};
      } else if (token.kind == TokenKind::kBeginOutput) {
        statement.value = in_.tuple();
        in_.expect(TokenKind::kEnd, "'}}'");
      } else {
        tag(statement);
        end_tag();
      }
    }
    if (opening) {
      throw TemplateError("line {}: '{}' has no '{}'", opening->line, opening->text,
                          *std::prev(endings.end()));
    }
    return statements;
  }

  void end_tag() { in_.expect(TokenKind::kEnd, "'%}'"); }

  // Ends the current tag and reads what it encloses.
  Block body(std::initializer_list<std::string_view> endings, const Token& opening, bool in_loop) {
    in_.accept(":");
    end_tag();
    const bool outer = std::exchange(in_loop_, in_loop);
    Block statements = block(endings, &opening);
    in_loop_ = outer;
    return statements;
  }

  Block body_to_end(const Token& opening, bool in_loop) {
    Block statements = body({"end" + opening.text}, opening, in_loop);
    in_.next();
    return statements;
  }

  void tag(Statement& statement) {
    const Token& opening = in_.expect(TokenKind::kName, "the name of a tag");
    const std::string& name = opening.text;
    if (name == "if") return read_if(statement, opening);
    if (name == "for") return read_for(statement, opening);
    if (name == "set") return read_set(statement, opening);
    if (name == "macro" || name == "call") return read_macro(statement, opening);
    if (name == "with" || name == "generation") return read_scope(statement, opening);
    if (name == "filter") {
      statement.value = filters(in_.filter(in_.node(Expression::Kind::kBody)));
      statement.body = body_to_end(opening, false);
    } else if (name == "break" || name == "continue") {
      if (!in_loop_) in_.fail(fmt::format("'{}' is outside a loop", name));
      statement.kind = name == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
    } else if (name.starts_with("end") || name == "else" || name == "elif") {
      in_.fail(fmt::format("'{}' matches no open tag", name));
    } else {
      in_.fail(fmt::format("the tag '{}' is not supported", name));
    }
  }

  Expression filters(Expression subject) {
    while (in_.accept("|")) subject = in_.filter(std::move(subject));
    return subject;
  }

  void read_if(Statement& statement, const Token& opening) {
    statement.kind = Statement::Kind::kIf;
    do {
      Statement& branch = statement.body.emplace_back();
      branch.kind = Statement::Kind::kBranch;
      branch.value = in_.tuple(false);
      branch.body = body({"elif", "else", "endif"}, opening, in_loop_);
    } while (in_.accept("elif"));
    if (in_.next().text == "else") statement.otherwise = body_to_end(opening, in_loop_);
  }

  void read_for(Statement& statement, const Token& opening) {
    statement.kind = Statement::Kind::kFor;
    statement.target = in_.target();
    in_.expect("in");
    statement.value = in_.tuple(false);
    if (in_.accept("if")) statement.condition = in_.expression();
    statement.recursive = in_.accept("recursive");
    statement.body = body({"else", "endfor"}, opening, true);
    if (in_.next().text == "else") statement.otherwise = body_to_end(opening, in_loop_);
  }

  void read_set(Statement& statement, const Token& opening) {
    statement.kind = Statement::Kind::kSet;
    statement.target = in_.target();
    if (in_.accept("=")) {
      statement.value = in_.tuple();
    } else {
      statement.value = filters(in_.node(Expression::Kind::kBody));
      statement.body = body_to_end(opening, false);
    }
  }

  void read_macro(Statement& statement, const Token& opening) {
    const bool named = opening.text == "macro";
    statement.kind = named ? Statement::Kind::kMacro : Statement::Kind::kCallBlock;
    statement.target.kind = Expression::Kind::kName;
    statement.target.text = named ? in_.expect(TokenKind::kName, "a macro's name").text : "caller";
    if (named || in_.at("(")) read_parameters(statement.parameters);
    if (!named) {
      statement.value = in_.expression();
      if (statement.value.kind != Expression::Kind::kCall) in_.fail("'call' needs a call");
    }
    const size_t start = in_.position();
    statement.body = body_to_end(opening, false);
    statement.takes_varargs = in_.saw_name("varargs", start);
    statement.takes_keywords = in_.saw_name("kwargs", start);
  }

  void read_parameters(std::vector<Statement::Parameter>& parameters) {
    in_.expect("(");
    while (in_.list_continues(")", parameters.empty())) {
      parameters.push_back({in_.expect(TokenKind::kName, "a parameter's name").text});
      if (in_.accept("=")) parameters.back().fallback = in_.expression();
    }
  }

  void read_scope(Statement& statement, const Token& opening) {
    std::vector<Expression> targets;
    std::vector<Expression> values;
    while (opening.text == "with" && in_.peek().kind != TokenKind::kEnd) {
      if (!targets.empty()) in_.expect(",");
      targets.push_back(in_.target());
      in_.expect("=");
      values.push_back(in_.expression());
    }
    statement.kind = Statement::Kind::kScope;
    statement.target = in_.node(Expression::Kind::kTuple, std::move(targets));
    statement.value = in_.node(Expression::Kind::kTuple, std::move(values));
    statement.body = body_to_end(opening, in_loop_);
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    throw TemplateError("the template is longer than {}", format_bytes(kMaxSourceBytes));
  }
  Block block = Parser(source).run();
  check_builtins(block);
  return block;
}

}  // namespace foveal::jinja
