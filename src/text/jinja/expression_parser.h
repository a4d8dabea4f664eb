#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace foveal::jinja {

/// A cursor over tokens that reads expressions with Jinja's precedence. Throws TemplateError.
class ExpressionParser {
 public:
  /// Counts one level of nesting while it lives, so that no source overflows the stack.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  size_t position() const { return position_; }
  /// Whether a name was read since `position`.
  bool saw_name(std::string_view name, size_t position) const;

  /// These match a name or a symbol.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(Token::Kind kind, std::string_view what);
  /// In a comma-separated list: whether another item follows, or else takes `closing`.
  bool list_continues(std::string_view closing, bool first);
  [[noreturn]] void fail(std::string_view problem) const;

  Expression expression();
  /// Expressions separated by commas, without brackets.
  Expression tuple(bool with_conditional = true);
  /// What `for` and `set` assign to.
  Expression target();
  /// Applies one named filter, whose `|` has been read.
  Expression filter(Expression subject);
  Expression node(Expression::Kind kind, std::vector<Expression> operands = {}) const;

 private:
  template <class... Operands>
  Expression node_of(Expression::Kind kind, Operands&&... operands) const;
  [[noreturn]] void fail_expecting(std::string_view what) const;
  Expression sequence(Expression (ExpressionParser::*item)());
  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression binary(int precedence);
  Expression signed_value();
  Expression with_filters(Expression subject);
  Expression with_suffixes(Expression subject);
  Expression primary();
  Expression name();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view closing);
  Expression subscript(Expression subject);
  Expression test(Expression subject);
  Expression with_arguments(Expression::Kind kind, Expression first);
  Expression argument();

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace foveal::jinja
