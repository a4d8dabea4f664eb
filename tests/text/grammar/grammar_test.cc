#include <atomic>

#include "base/limits.h"
#include "grammar_fixture.h"
#include "text/grammar/budget.h"
#include "text/grammar/lru_cache.h"

namespace foveal::grammar_test {
namespace {

TEST_F(GrammarTest, EveryKindOfSpecDescribesItsLanguage) {
  expect_language({}, {"{}", R"({"a": [1, {"b": null}]})"}, {"[]", "{", "3"});
  expect_language({Kind::kRegex, R"(^\d{2}\-[é-ë]+$)"}, {"12-éë"}, {"1-é", "12-e", ""});
  expect_language({.kind = Kind::kChoice, .choices = {"a\"b", "x\\\nA", "", "né"}},
                  {"a\"b", "x\\\nA", "", "né"}, {"a", "nén"});
  expect_language({Kind::kEbnf, R"x(root ::= "(" root ")" | "x")x"}, {"((x))"}, {"((x)"});
  expect_language({Kind::kEbnf, "start: \"go \" WAY\nWAY: /up|down/\n"}, {"go up"}, {"go on"});
  expect_language({Kind::kStructuralTag, R"({"triggers": ["<f"], "structures":
                       [{"begin": "<f>", "schema": {"type": "integer"}, "end": "</f>"}]})"},
                  {"so <f>12</f> then", "none"}, {"<f>x</f>", "<f>1"});
}

TEST_F(GrammarTest, WhiteSpaceFollowsTheOptions) {
  GrammarSpec spec = schema(R"({"properties": {"a": {"items": {"type": "integer"}}}})");
  const std::string compact = R"({"a":[1,2]})";
  const std::string spaced = R"({"a": [1, 2]})";
  const std::string loose = "{\n\t\"a\" :  [1]}";
  expect_language(spec, {compact, spaced, loose}, {});
  spec.disable_any_whitespace = true;
  expect_language(spec, {compact}, {spaced, loose});
  spec.whitespace_pattern = R"(\s{0,1})";
  expect_language(spec, {compact, spaced}, {loose, "{\f}"});
  spec.whitespace_pattern = "";
  expect_language(spec, {compact}, {spaced});
  spec.whitespace_pattern = ".*";
  expect_refusal(spec, "only spaces, tabs and line breaks");
}

TEST_F(GrammarTest, SchemasThatTheLibraryWouldMisreadAreEnforced) {
  expect_language(schema(R"({"type": "string", "maxLength": 2})"), {"\"é.\""},
                  {"\"\t\"", "\"\x01\"", "\"abc\""});
  expect_language(schema(R"({"pattern": "^[^é😀]+$"})"), {"\"aè\""},
                  {"\"é\"", "\"😀\"", "\"a\"b\"", "\"\n\"", "1"});
  expect_language(schema(R"({"type": "object", "required": ["a"]})"), {R"({"a": 1})"}, {"{}"});
  expect_language(schema(R"({"type": "array", "minItems": 1})"), {"[null]"}, {"[]"});
  expect_language(schema(R"({"type": "string", "enum": ["a", 1]})"), {"\"a\""}, {"1"});
  expect_language(schema(R"({"allOf": [{"type": "string"}, {"enum": ["y", "n"]}]})"), {"\"y\""},
                  {"\"m\"", "4"});
  expect_language(schema(R"({"$ref": "#/$defs/a~1b", "maximum": 5,
                             "$defs": {"a/b": {"type": "integer", "minimum": 3}}})"),
                  {"3", "5"}, {"2", "6"});
  expect_language(schema(R"({"properties": {"a": {"const": 1}, "b": {"const": 2}},
                             "anyOf": [{"required": ["a"]}, {"required": ["b"]}]})"),
                  {R"({"a":1})", R"({"b":2})"}, {"{}", R"({"a":2})"});
  expect_language(schema(R"({"prefixItems": [{"properties": {"title": {"type": "integer"}}},
                                             {"properties": {"title": {"type": "null"}}}]})"),
                  {R"([{"title":1},{"title":null}])"}, {R"([{"title":1},{"title":1}])"});
}

TEST_F(GrammarTest, SchemasMayRecurAndChooseOneOfDistinctOptions) {
  expect_language(schema(R"({"type": ["array", "null"], "items": {"$ref": "#"}})"), {"[[null],[]]"},
                  {"[[1]]"});
  expect_language(schema(R"({"oneOf": [{"$ref": "#/$defs/cat"}, {"$ref": "#/$defs/dog"}], "$defs": {
                      "cat": {"properties": {"is": {"const": "cat"}}},
                      "dog": {"properties": {"is": {"const": "dog"}, "n": {"type": "null"}}}}})"),
                  {R"({"is":"cat"})", R"({"is":"dog","n":null})"}, {"{}", R"({"n":null})"});
  expect_language(schema(R"({"properties": {"not": {"type": "null"}, "oneOf": true}})"),
                  {R"({"not":null,"oneOf":1})"}, {R"({"not":1})"});
}

TEST_F(GrammarTest, WhatCannotBeEnforcedIsRefusedByName) {
  testing::internal::CaptureStderr();
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"properties": {"a": {"contains": {}}}})", "properties/a"},
           {R"({"not": {"type": "null"}})", "has not"},
           {R"({"type": "integer", "multipleOf": 1000003})", "multipleOf"},
           {R"({"format": "colour"})", "colour"},
           {R"({"pattern": "(?<=a)b"})", "lookbehind"},
           {R"({"pattern": "(a)\\1"})", "backreference"},
           {R"({"pattern": "((?!a).)*"})", "inside a repeat"},
           {R"({"enum": ["ab"], "maxLength": 1})", "allows no value"},
           {R"({"enum": [[]], "minItems": 1})", "minItems beside"},
           {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "use anyOf"},
           {R"({"oneOf": [{"type": "string"}, {"minimum": 5}]})", "use anyOf"},
           {R"({"oneOf": [{"const": 1}, {"maxLength": 5}]})", "use anyOf"},
           {R"({"oneOf": [{"type": "null"}, {"required": ["a"]}]})", "use anyOf"},
           {R"({"allOf": [{"format": "date"}, {"format": "uri"}]})", "each set format"},
           {R"({"minProperties": 2})", "minProperties"},
           {R"({"$ref": "other.json"})", "other.json"}}) {
    expect_refusal(schema(text), words);
    const std::string format = R"({"type": "json_schema", "json_schema": )" + text + "}";
    expect_refusal(
        {Kind::kStructuralTag, R"({"type": "structural_tag", "format": )" + format + "}"}, words);
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(GrammarTest, MalformedSpecsAreRefused) {
  for (const char* text : {"",
                           "{",
                           "3",
                           "false",
                           "1e999",
                           R"({"type": "word"})",
                           R"({"type": 3})",
                           R"({"enum": []})",
                           R"({"required": 1})",
                           R"({"required": [1]})",
                           R"({"properties": []})",
                           R"({"items": [1]})",
                           R"({"pattern": "("})",
                           R"({"pattern": 1})",
                           R"({"minimum": "1"})",
                           R"({"anyOf": {}})",
                           R"({"$ref": "#"})",
                           R"({"$ref": "#", "type": "null"})",
                           R"({"$ref": "#/nowhere"})",
                           R"({"type": "integer", "minimum": 2, "maximum": 1})",
                           "\"\xff\""}) {
    expect_refusal(schema(text), "");
  }
  for (const char* text : {"(", "a{2,1}", "[b-a]", "*", "\\", R"((a)\1)", R"(\p{L})", "[a"}) {
    expect_refusal({Kind::kRegex, text}, "");
  }
  for (const char* text : {"", "a ::= \"a\"", "root ::= b", "root ::= root", "root ::= Token(999)",
                           "root ::= \"a", "start: a"}) {
    expect_refusal({Kind::kEbnf, text}, "");
  }
  for (const char* text : {"[]", "{}", R"({"structures": [1]})", R"({"format": {"type": "x"}})"}) {
    expect_refusal({Kind::kStructuralTag, text}, "");
  }
  expect_refusal({.kind = Kind::kChoice}, "at least one");
  expect_refusal({Kind::kRegex, std::string("a\0b", 3)}, "NUL");
}

TEST_F(GrammarTest, SpecsPastALimitAreRefused) {
  expect_refusal(schema(std::string((1 << 20) + 1, ' ')), "over the limit");
  expect_refusal(schema(repeated("[", 129) + repeated("]", 129)), "levels deep");
  expect_refusal(schema("{" + repeated(R"("a":1,)", 20001)), "members");
  expect_refusal({Kind::kRegex, repeated("(", 20001)}, "brackets");
  expect_refusal({Kind::kRegex, repeated("(", 19000) + repeated(")", 19000)}, "");
  expect_refusal({Kind::kEbnf, "start: " + repeated("(", 19000)}, "");
  expect_refusal({Kind::kRegex, repeated("[^a]{1,100}", 200)}, "too large");
  expect_refusal(schema(R"({"pattern": "^[ab]*a[ab]{30}$"})"), "too large");

  std::string doubling = R"({"$ref": "#/0", "type": "null", "40": {})";
  for (int i = 0; i < 40; ++i) {
    doubling += fmt::format(R"(, "{0}": {{"allOf": [{{"$ref": "#/{1}"}}, {{"$ref": "#/{1}"}}]}})",
                            i, i + 1);
  }
  expect_refusal(schema(doubling + "}"), "unfolds");
}

TEST_F(GrammarTest, SpecialTokensServeOnlyTagsThatSpellThem) {
  const auto any_text = compiler_->compile({Kind::kRegex, ".*"});
  for (const TokenId token : {kEnd, kCall, kPad, kLogits - 1}) {
    EXPECT_FALSE(in_mask(*any_text->start(), token) || any_text->start()->accept(token)) << token;
  }
  const auto tagged = compiler_->compile({Kind::kStructuralTag, R"({"triggers": ["<call>"],
      "structures": [{"begin": "<call>", "schema": {"type": "null"}, "end": "."}]})"});
  const auto matcher = tagged->start();
  EXPECT_FALSE(in_mask(*matcher, kPad));
  EXPECT_TRUE(in_mask(*matcher, kCall) && matcher->accept(kCall));
  EXPECT_FALSE(matcher->is_complete());
  EXPECT_TRUE(follow(*matcher, "null.") && matcher->is_complete());
}

TEST_F(GrammarTest, BarringAGrammarLeavesOtherRequestsAlone) {
  const GrammarSpec spec{.kind = Kind::kRegex, .text = "a+"};
  const auto earlier = compiler_->compile(spec);
  const auto slow = compiler_->compile(spec);
  slow->bar();
  EXPECT_TRUE(slow->is_barred());
  EXPECT_FALSE(earlier->is_barred() || compiler_->compile(spec)->is_barred());
}

TEST_F(GrammarTest, TokensMatchByTheirBytesInBothKindsOfVocabulary) {
  for (const bool byte_level : {true, false}) {
    const Tokenizer tokenizer = make_tokenizer(byte_level);
    const auto grammar =
        GrammarCompiler::create(tokenizer, kLogits, {&kEnd, 1})->compile({Kind::kRegex, "é yes"});
    const auto matcher = grammar->start();
    EXPECT_FALSE(in_mask(*matcher, kSpacedWord));
    EXPECT_TRUE(follow(*matcher, "é") && in_mask(*matcher, kSpacedWord));
    EXPECT_TRUE(matcher->accept(kSpacedWord) && matcher->is_complete());
  }
}

TEST_F(GrammarTest, OnlyEqualSpecsOfOneOwnerShareAGrammar) {
  const GrammarSpec first{.kind = Kind::kChoice, .choices = {"a", "b"}, .owner = "x"};
  compiler_->compile(first);
  GrammarBudget none(std::chrono::milliseconds(0), nullptr);
  const GrammarBudget::Scope scope(&none);
  EXPECT_TRUE(compiler_->compile(first));
  EXPECT_THROW(compiler_->compile({.kind = Kind::kChoice, .choices = {"ab"}, .owner = "x"}),
               TrialExpired);
  EXPECT_THROW(compiler_->compile({.kind = Kind::kChoice, .choices = {"a", "b"}, .owner = "y"}),
               TrialExpired);
}

struct Megabyte : Grammar {
  std::unique_ptr<GrammarMatcher> start() const override { return nullptr; }
  size_t memory_bytes() const override { return 1'000'000; }
};

TEST(GrammarCacheTest, ItDropsTheLongestUnused) {
  LruCache<std::string, Grammar> cache(2'500'000);
  std::string made;
  for (const char key : std::string("abacab")) {
    if (cache.find({key})) continue;
    made += key;
    cache.put({key}, std::make_shared<Megabyte>());
  }
  EXPECT_EQ(made, "abcb");
  cache.put("b", std::make_shared<Megabyte>());
  EXPECT_TRUE(cache.find("a"));
}

TEST_F(GrammarTest, NullKeywordsAreUnset) {
  expect_language(schema(R"({"properties": {"a": {"type": "integer", "enum": null, "not": null},
                                            "b": {"const": null}}, "required": null})"),
                  {R"({"a":1})", R"({"b":null})"}, {R"({"a":"x"})", R"({"b":1})"});
}

TEST_F(GrammarTest, ACompilationStopsWhenItIsUnwantedOrOutOfTime) {
  const GrammarSpec spec{Kind::kRegex, repeated("[^a]{1,100}b", 20)};
  const auto compile = [&](GrammarBudget& budget) {
    const GrammarBudget::Scope scope(&budget);
    return compiler_->compile(spec);
  };
  std::atomic<int> checks = 0;
  GrammarBudget unwanted(std::nullopt, [&] { return ++checks > 20; });
  EXPECT_THAT([&] { compile(unwanted); }, ThrowsMessage<RequestError>(HasSubstr("cancelled")));
  GrammarBudget trial(std::chrono::milliseconds(0), nullptr);
  EXPECT_THROW(compile(trial), TrialExpired);
  GrammarBudget whole(std::nullopt, nullptr);
  EXPECT_TRUE(compile(whole));
}

TEST_F(GrammarTest, ASpecPastALimitOnTimeIsNotTriedAgainAtOnce) {
  const GrammarSpec spec{Kind::kRegex, "[a-z]{1,9}"};
  set_request_limits({.grammar_time = {}});
  GrammarBudget none(std::nullopt, nullptr);
  set_request_limits({});
  {
    const GrammarBudget::Scope scope(&none);
    expect_refusal(spec, "FOVEAL_GRAMMAR_COMPILE_TIMEOUT");
  }
  expect_refusal(spec, "FOVEAL_GRAMMAR_COMPILE_TIMEOUT");
}

TEST_F(GrammarTest, CopiesOfAReferredSchemaCountAsMemory) {
  set_request_limits({.grammar_size = 64 << 10});
  GrammarBudget small(std::nullopt, nullptr);
  set_request_limits({});
  const GrammarBudget::Scope scope(&small);
  expect_refusal(schema(R"({"0": {"const": ")" + std::string(500'000, 'a') + R"("}, "anyOf": [)" +
                        repeated(R"({"$ref": "#/0", "type": "string"},)", 5000) + "{}]}"),
                 "needs more than 32");
}

}  // namespace
}  // namespace foveal::grammar_test
