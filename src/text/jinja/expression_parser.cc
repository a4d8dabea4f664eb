#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "text/jinja/error.h"

namespace foveal::jinja {
namespace {

using Kind = Expression::Kind;
using TokenKind = Token::Kind;

constexpr int kMaxNesting = 100;
constexpr int kMaxHeight = 300;

struct Infix {
  std::string_view symbol;
  Operator operation;
  int precedence;
};

constexpr int kComparing = 0;
constexpr int kTightest = 4;
constexpr Infix kInfixes[] = {
    {"==", Operator::kEqual, kComparing},  {"!=", Operator::kNotEqual, kComparing},
    {"<", Operator::kLess, kComparing},    {"<=", Operator::kLessOrEqual, kComparing},
    {">", Operator::kGreater, kComparing}, {">=", Operator::kGreaterOrEqual, kComparing},
    {"in", Operator::kIn, kComparing},     {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},         {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},         {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},     {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, kTightest},
};

std::optional<Operator> accept_infix(ExpressionParser& parser, int precedence) {
  for (const Infix& infix : kInfixes) {
    if (infix.precedence == precedence && parser.accept(infix.symbol)) return infix.operation;
  }
  if (precedence != kComparing || !parser.at("not") || !parser.at("in", 1)) return std::nullopt;
  parser.next();
  parser.next();
  return Operator::kNotIn;
}

bool is_assignable(const Expression& target) {
  return target.kind == Kind::kName ||
         (target.kind == Kind::kTuple && std::ranges::all_of(target.operands, is_assignable));
}

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  if (parser.depth_ == kMaxNesting) {
    parser.fail(fmt::format("the template nests more than {} levels deep", kMaxNesting));
  }
  ++parser.depth_;
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  if (token.kind != TokenKind::kEndOfSource) ++position_;
  return token;
}

bool ExpressionParser::saw_name(std::string_view name, size_t position) const {
  return std::ranges::any_of(
      std::span(tokens_).subspan(position, position_ - position),
      [&](const Token& token) { return token.kind == TokenKind::kName && token.text == name; });
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
}

const Token& ExpressionParser::expect(TokenKind kind, std::string_view what) {
  if (peek().kind != kind) fail_expecting(what);
  return next();
}

bool ExpressionParser::list_continues(std::string_view closing, bool first) {
  if (!first && !at(closing) && !accept(",")) fail_expecting(fmt::format("',' or '{}'", closing));
  return !accept(closing);
}

void ExpressionParser::fail(std::string_view problem) const {
  throw TemplateError("line {}: {}", peek().line, problem);
}

void ExpressionParser::fail_expecting(std::string_view what) const {
  const std::string_view mark = peek().kind == TokenKind::kEndOfSource ? "" : "'";
  fail(fmt::format("expected {}, not {}{}{}", what, mark, peek().text, mark));
}

Expression ExpressionParser::node(Kind kind, std::vector<Expression> operands) const {
  Expression made{.kind = kind, .line = operands.empty() ? peek().line : operands.front().line};
  for (const Expression& operand : operands)
    made.height = std::max(made.height, operand.height + 1);
  if (made.height > kMaxHeight) {
    fail(fmt::format("an expression chains more than {} operations", kMaxHeight));
  }
  made.operands = std::move(operands);
  return made;
}

template <class... Operands>
Expression ExpressionParser::node_of(Kind kind, Operands&&... operands) const {
  std::vector<Expression> list;
  (list.push_back(std::forward<Operands>(operands)), ...);
  return node(kind, std::move(list));
}

Expression ExpressionParser::expression() {
  const Level level(*this);
  Expression value = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    value = accept("else")
                ? node_of(Kind::kConditional, std::move(condition), std::move(value), expression())
                : node_of(Kind::kConditional, std::move(condition), std::move(value));
  }
  return value;
}

Expression ExpressionParser::sequence(Expression (ExpressionParser::*item)()) {
  Expression first = (this->*item)();
  if (!at(",")) return first;
  std::vector<Expression> items;
  items.push_back(std::move(first));
  while (accept(",") && peek().kind != TokenKind::kEnd && !at(")") && !at("in")) {
    items.push_back((this->*item)());
  }
  return node(Kind::kTuple, std::move(items));
}

Expression ExpressionParser::tuple(bool with_conditional) {
  return sequence(with_conditional ? &ExpressionParser::expression
                                   : &ExpressionParser::disjunction);
}

Expression ExpressionParser::target() {
  Expression assigned = sequence(&ExpressionParser::primary);
  if (!is_assignable(assigned)) fail("only names can be assigned to");
  if (assigned.kind != Kind::kName || !accept(".")) return assigned;
  assigned = node_of(Kind::kAttribute, std::move(assigned));
  assigned.text = expect(TokenKind::kName, "an attribute").text;
  return assigned;
}

Expression ExpressionParser::disjunction() {
  Expression left = conjunction();
  while (accept("or")) left = node_of(Kind::kOr, std::move(left), conjunction());
  return left;
}

Expression ExpressionParser::conjunction() {
  Expression left = negation();
  while (accept("and")) left = node_of(Kind::kAnd, std::move(left), negation());
  return left;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Level level(*this);
  return node_of(Kind::kNot, negation());
}

Expression ExpressionParser::comparison() {
  std::vector<Expression> links;
  links.push_back(binary(kComparing + 1));
  while (const std::optional<Operator> operation = accept_infix(*this, kComparing)) {
    links.push_back(node_of(Kind::kComparand, binary(kComparing + 1)));
    links.back().operation = *operation;
  }
  return links.size() == 1 ? std::move(links[0]) : node(Kind::kComparison, std::move(links));
}

Expression ExpressionParser::binary(int precedence) {
  if (precedence > kTightest) return with_filters(signed_value());
  Expression left = binary(precedence + 1);
  while (const std::optional<Operator> operation = accept_infix(*this, precedence)) {
    left = node_of(Kind::kBinary, std::move(left), binary(precedence + 1));
    left.operation = *operation;
  }
  return left;
}

Expression ExpressionParser::signed_value() {
  if (!at("-") && !at("+")) return with_suffixes(primary());
  const Level level(*this);
  const bool negative = next().text == "-";
  Expression negated = node_of(Kind::kNegate, signed_value());
  return negative ? std::move(negated) : node_of(Kind::kNegate, std::move(negated));
}

Expression ExpressionParser::with_filters(Expression subject) {
  while (true) {
    if (accept("|")) {
      subject = filter(std::move(subject));
    } else if (accept("is")) {
      subject =
          accept("not") ? node_of(Kind::kNot, test(std::move(subject))) : test(std::move(subject));
    } else if (at("(")) {
      subject = with_arguments(Kind::kCall, std::move(subject));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::with_suffixes(Expression subject) {
  while (true) {
    if (at(".") && peek(1).kind == TokenKind::kInteger) {
      next();
      subject = node_of(Kind::kItem, std::move(subject), number());
    } else if (accept(".")) {
      subject = node_of(Kind::kAttribute, std::move(subject));
      subject.text = expect(TokenKind::kName, "an attribute").text;
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (at("(")) {
      subject = with_arguments(Kind::kCall, std::move(subject));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::primary() {
  if (peek().kind == TokenKind::kName) return name();
  if (peek().kind == TokenKind::kInteger || peek().kind == TokenKind::kFloat) return number();
  if (peek().kind == TokenKind::kString) {
    Expression string = node(Kind::kString);
    while (peek().kind == TokenKind::kString) string.text += next().text;
    return string;
  }
  if (accept("[")) return collection(Kind::kList, "]");
  if (accept("{")) return collection(Kind::kDict, "}");
  if (!accept("(")) fail_expecting("a value");
  Expression inner = at(")") ? node(Kind::kTuple) : tuple();
  expect(")");
  return inner;
}

Expression ExpressionParser::name() {
  Expression value = node(Kind::kConstant);
  if (accept("true") || accept("True")) {
    value.constant = Value::boolean(true);
  } else if (accept("false") || accept("False")) {
    value.constant = Value::boolean(false);
  } else if (!accept("none") && !accept("None")) {
    value.kind = Kind::kName;
    value.text = next().text;
  }
  return value;
}

Expression ExpressionParser::number() {
  std::string digits = peek().text;
  std::erase(digits, '_');
  const char* end = digits.data() + digits.size();
  Expression value = node(Kind::kConstant);
  std::from_chars_result parsed{};
  if (peek().kind == TokenKind::kFloat) {
    double real = 0;
    parsed = std::from_chars(digits.data(), end, real);
    value.constant = Value::real(real);
  } else {
    const int base = digits.starts_with("0x")   ? 16
                     : digits.starts_with("0o") ? 8
                     : digits.starts_with("0b") ? 2
                                                : 10;
    int64_t integer = 0;
    parsed = std::from_chars(digits.data() + (base == 10 ? 0 : 2), end, integer, base);
    value.constant = Value::integer(integer);
  }
  if (parsed.ec != std::errc() || parsed.ptr != end) fail_expecting("a number that fits 64 bits");
  next();
  return value;
}

Expression ExpressionParser::collection(Kind kind, std::string_view closing) {
  std::vector<Expression> items;
  while (list_continues(closing, items.empty())) {
    items.push_back(expression());
    if (kind != Kind::kDict) continue;
    expect(":");
    items.push_back(expression());
  }
  return node(kind, std::move(items));
}

Expression ExpressionParser::subscript(Expression subject) {
  std::vector<Expression> operands;
  operands.push_back(std::move(subject));
  if (at("]")) fail_expecting("an index");
  do {
    operands.push_back(at(":") || at("]") ? node(Kind::kConstant) : expression());
  } while (operands.size() < 4 && accept(":"));
  expect("]");
  if (operands.size() == 2) return node(Kind::kItem, std::move(operands));
  operands.resize(4);
  return node(Kind::kSlice, std::move(operands));
}

Expression ExpressionParser::filter(Expression subject) {
  const Token& name = expect(TokenKind::kName, "the name of a filter");
  Expression applied = with_arguments(Kind::kFilter, std::move(subject));
  applied.text = name.text;
  applied.line = name.line;
  applied.builtin = find_filter(name.text);
  return applied;
}

Expression ExpressionParser::test(Expression subject) {
  const Token& name = expect(TokenKind::kName, "the name of a test");
  const TokenKind kind = peek().kind;
  const bool bare_argument = at("[") || at("{") || kind == TokenKind::kString ||
                             kind == TokenKind::kInteger || kind == TokenKind::kFloat ||
                             (kind == TokenKind::kName && !at("else") && !at("or") && !at("and"));
  Expression applied = bare_argument
                           ? node_of(Kind::kTest, std::move(subject), with_suffixes(primary()))
                           : with_arguments(Kind::kTest, std::move(subject));
  applied.text = name.text;
  applied.line = name.line;
  applied.builtin = find_test(name.text);
  return applied;
}

Expression ExpressionParser::with_arguments(Kind kind, Expression first) {
  std::vector<Expression> operands;
  operands.push_back(std::move(first));
  if (accept("(")) {
    while (list_continues(")", operands.size() == 1)) operands.push_back(argument());
  }
  return node(kind, std::move(operands));
}

Expression ExpressionParser::argument() {
  if (accept("*")) return node_of(Kind::kSpread, expression());
  if (accept("**")) return node_of(Kind::kSpreadDict, expression());
  if (peek().kind != TokenKind::kName || !at("=", 1)) return expression();
  const Token& name = next();
  next();
  Expression keyword = node_of(Kind::kKeyword, expression());
  keyword.text = name.text;
  return keyword;
}

}  // namespace foveal::jinja
