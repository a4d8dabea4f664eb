#include <nlohmann/json.hpp>

#include "base/json.h"
#include "grammar_fixture.h"

namespace foveal::grammar_test {
namespace {

class SchemaTest : public GrammarTest {
 protected:
  /// `keywords` are those of a string, whose values are given bare.
  void expect_strings(const Json& keywords, Texts inside, Texts outside) {
    for (Texts* texts : {&inside, &outside}) {
      for (std::string& text : *texts) text = Json(text).dump();
    }
    expect_language(schema(keywords.dump()), inside, outside);
  }
};

GrammarSpec tag_of(const std::string& format) {
  return {Kind::kStructuralTag, R"({"type": "structural_tag", "format": )" + format + "}"};
}

TEST_F(SchemaTest, AnEscapeOrAPairOfSurrogatesIsOneCharacter) {
  expect_language(schema(R"({"minLength": 2, "maxLength": 2})"),
                  {R"("\"\\")", R"("\n\/")", R"("\u00e9\uD83D\ude00")", R"("😀\u0000")"},
                  {R"("\ud83d\ude00")", R"("\n\n\n")", R"("a\ud83d")", R"("a\ude00")",
                   R"("\ud83da")", R"("a\x")", "\"a\xed\xa0\x80\"", "\"a\xe0\x80\x80\"",
                   "\"a\xc1\x81\"", "\"a\xf4\x90\x80\x80\"", "\"a\xc3\""});
  expect_language(schema(R"({"pattern": "^[\"\\n😀-😂]+$"})"),
                  {R"("\"\n\u0022\ud83d\ude02")", R"("😁")"},
                  {R"(""")", "\"\n\"", R"("\ud83d\ude03")", R"("\\")", R"("😃")"});
}

TEST_F(SchemaTest, PatternsMeanWhatJsonSchemaSays) {
  expect_strings({{"pattern", "^.+$"}}, {"a\"\\\t"}, {"", "a\nb"});
  expect_strings({{"pattern", "^https://"}}, {"https://a\n"}, {" https://", "https:/"});
  expect_strings({{"pattern", R"(\d{2}|^x$)"}}, {"a12b", "x"}, {"1a2", "xx"});
  expect_strings({{"pattern", R"(^\p{Lu}\P{L}$)"}}, {"É1"}, {"é1", "ÉÉ"});
  expect_strings({{"pattern", R"(^(?<n>a{2}|\x62{,2}?)[\w-]{1,}\{x}$)"}}, {"aa-{x}", "bb_{x}"},
                 {"{x}", "a.{x}"});
  // pydantic's, for Decimal and for one with max_digits=5 and decimal_places=2.
  expect_strings({{"pattern", R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)"}}, {"-1.50", ".5"}, {"", "-."});
  expect_strings(
      {{"pattern", R"(^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$))"}},
      {"123.45"}, {"", "+"});
  expect_strings({{"pattern", "^(ab)+$"}, {"minLength", 3}, {"maxLength", 5}}, {"abab"},
                 {"ab", "ababab"});
}

TEST_F(SchemaTest, PatternsTakeFlags) {
  expect_strings({{"pattern", "(?i)^ab[c-eé]$"}}, {"ABD", "aBÉ"}, {"abf", "abE1"});
  expect_strings({{"pattern", R"((?i)^[^k]\W$)"}}, {"a-"}, {"K-", "\u212A-", "ak"});
  expect_strings({{"pattern", "^(?i:a(?-i:b))c((?i)d|e)f$"}}, {"AbcEf"},
                 {"aBcdf", "abCdf", "abcdF"});
  expect_strings({{"pattern", "(?s)^a.b$"}}, {"a\nb"}, {"ab"});
  expect_strings({{"pattern", "(?m)^a$"}}, {"b\na\nc", "a"}, {"ba\n", "\nab"});
  expect_strings({{"pattern", "(?x) ^a + # letters\n [ ]\\ b$"}}, {"aa  b"}, {"aab"});
  expect_language({Kind::kRegex, "(?i)yes|no"}, {"YES", "nO"}, {"ye", "yesno"});
  expect_refusal(schema(R"({"pattern": "(?U)a"})"), "unknown flag");
}

TEST_F(SchemaTest, PatternsTakeWordBoundaries) {
  expect_strings({{"pattern", R"(\bcat\b)"}}, {"cat", "a cat.", "\ncat"}, {"cats", "_cat", ""});
  expect_strings({{"pattern", R"(\Bat\B)"}}, {"cats"}, {"cat", "ate"});
  expect_strings({{"pattern", R"(^[a-]*\b-$)"}}, {"-a-"}, {"-", "a--"});
  expect_strings({{"pattern", R"(^a?^[\b]$)"}}, {"\b"}, {"a\b", "b"});
  expect_language({Kind::kRegex, R"((?!no\b)[a-z ]+)"}, {"not", "a no"}, {"no", "no way"});
  expect_refusal({Kind::kRegex, R"(a\bb)"}, "matches no text");
}

TEST_F(SchemaTest, FormatsHoldTheirValues) {
  const auto expect_format = [&](const char* name, const Texts& inside, const Texts& outside) {
    expect_strings({{"format", name}}, inside, outside);
  };
  expect_format("date", {"2024-02-29", "2000-02-29", "1999-12-31"},
                {"2023-02-29", "1900-02-29", "2024-02-31", "2024-04-31", "0000-01-01"});
  expect_format("time", {"23:59:59Z", "00:00:00.5+01:30"}, {"24:00:00Z", "10:00:00"});
  expect_format("date-time", {"2024-01-31T10:00:00Z"}, {"2024-01-31"});
  expect_format("duration", {"P1Y2DT3M", "P2W", "PT1S"}, {"P", "PT", "P1DT", "P1W1D"});
  expect_format("email", {"a.b+c@d-e.fg"}, {"a..b@c", "a@", "a@-b"});
  expect_format("hostname", {"a.b-c"}, {"a..b", "a-"});
  expect_format("ipv4", {"255.0.10.199"}, {"256.0.0.1", "01.0.0.1", "1.1.1"});
  expect_format("ipv6", {"::", "::1", "1::", "1:2:3:4:5:6:7:8", "a::b:1.2.3.4"},
                {":::", "1::2::3", "1:2:3:4:5:6:7", "1:2:3:4::5:6:7:8"});
  expect_format("uuid", {"123e4567-e89b-12d3-a456-426614174000"}, {"123e4567"});
  expect_format("uri", {"https://u@[::1]:80/a%20b?c=d#e", "urn:a:b"}, {"/a", "a://b c", "a:%2"});
  expect_format("uri-reference", {"/a", "", "../b?c", "a:b"}, {"a b", ":a"});
  expect_format("iri", {"https://例え.jp/é?ü"}, {"é", "a:b c"});
  expect_format("iri-reference", {"../é"}, {"é é"});
  expect_format("regex", {R"(^(a|[^0-9_-]+?){1,20}\.(?:b(c))$)", ""},
                {"(", "a)", "*", "[", "a**", "\\"});
  expect_format("jwt", {"eyJh.e30.c-_"}, {"a.b"});
  expect_format("ipv6network", {"2001:db8::/32", "fe80::/10", "::/0", "1:2:3:4:5:6:7:8/128"},
                {"2001:db9::/31", "fe81::/10", "::1/64"});
  expect_format("ipvanynetwork", {"10.0.0.0/8", "fc00::/7"}, {"10.0.0.1/8", "fd00::/7"});
  expect_format("uri-template", {"/a{/b,c*}{?d:3}"}, {"{", "{}"});
  expect_format("json-pointer", {"", "/a~1b/"}, {"a", "/~2"});
  expect_format("relative-json-pointer", {"0#", "1/a"}, {"/a", "01"});
  expect_format("byte", {"YQ==", ""}, {"YQ"});
  expect_strings({{"format", "email"}, {"maxLength", 4}}, {"a@bc"}, {"ab@cd"});
  expect_strings({{"format", "cuid"}, {"pattern", "^c"}}, {"cx"}, {"x"});
  expect_strings({{"format", "date"}, {"enum", {"2024-01-01", "soon"}}}, {"2024-01-01"}, {"soon"});
}

TEST_F(SchemaTest, NumbersKeepTheirBoundsExactly) {
  expect_language(schema(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})"),
                  {"0.0000000001", "0.9999999999"},
                  {"0", "0.0", "1.0", "-0.1", "0.99999999999999999999"});
  expect_language(schema(R"({"multipleOf": 0.01, "minimum": -0.05})"), {"19.99", "3", "-0.05"},
                  {"0.001", "-0.06", "01", "1."});
  expect_language(schema(R"({"type": "integer", "multipleOf": 7, "minimum": 1})"), {"7", "7000007"},
                  {"0", "-7", "8"});
  expect_language(schema(R"({"type": "integer", "maximum": 18446744073709551615})"),
                  {"18446744073709551615"}, {"18446744073709551616"});
  expect_language(schema(R"({"minimum": 1, "exclusiveMinimum": true})"), {"1.5"}, {"1"});
  expect_language(
      schema(R"({"allOf": [{"minimum": 1, "maximum": 3}, {"minimum": 2, "maximum": 4}]})"),
      {"2", "3"}, {"1", "4"});
}

TEST_F(SchemaTest, WhatZodAndPydanticWriteIsEnforced) {
  expect_language(schema(R"({"type": "array", "items": [{"type": "null"}], "minItems": 1,
                             "additionalItems": {"type": "integer"}})"),
                  {"[null]", "[null,1,2]"}, {"[1]", "[null,null]"});
  expect_language(schema(R"({"allOf": [{"pattern": "^a"}, {"pattern": "b$"}, {"pattern": "x"}]})"),
                  {R"("axb")", R"("a x b")"}, {R"("ab")", R"("xab")", R"("axb ")"});
  expect_language(schema(R"({"properties": {"a": {"not": {}}, "b": {"type": "null"}}})"),
                  {R"({"b":null})"}, {R"({"a":1})"});
  expect_language(schema(R"({"propertyNames": {"type": "integer", "enum": [1, 2]}})"),
                  {R"({"2":0})"}, {R"({"3":0})"});
  expect_language(schema(R"({"format": "ipv4network"})"), {R"("10.1.128.0/17")", R"("0.0.0.0/0")"},
                  {R"("10.1.64.0/17")", R"("10.0.0.1/8")"});
  expect_language(schema(R"({"format": "ipvanyinterface"})"), {R"("::1/128")", R"("1.2.3.4/8")"},
                  {R"("1.2.3.4/33")"});
  expect_language(schema(R"({"format": "fraction"})"), {R"("-1/3")"}, {R"("1/0")"});
}

TEST_F(SchemaTest, OtherNamesCannotStandInForDeclaredOnes) {
  expect_language(schema(R"({"properties": {"a": {"type": "null"}, "no": false},
                             "patternProperties": {"^x": {"type": "integer"}},
                             "additionalProperties": {"type": "boolean"}})"),
                  {R"({"a":null,"ab":true,"x1":1})"},
                  {R"({"a":true})", R"({"\u0061":true})", R"({"no":true})", R"({"x":true})"});
  expect_language(schema(R"({"properties": {"x": {"minimum": 1}, "long": true},
                             "patternProperties": {"x": {"maximum": 2}},
                             "propertyNames": {"maxLength": 2}})"),
                  {R"({"x":2,"ax":0})"}, {R"({"x":3})", R"({"long":1})", R"({"xxx":1})"});
  expect_language(schema(R"({"anyOf": [{"not": {}}, {"type": "array", "uniqueItems": true}]})"),
                  {"[1]"}, {"1"});
}

TEST_F(SchemaTest, ARequiredNameThatMatchesAPatternIsNotAdditional) {
  Json object = Json::parse(
      R"({"required": ["xy"], "patternProperties": {"^x": {"minimum": 1}, "y": {"maximum": 2}}})");
  for (const char* additional : {"false", R"({"type": "string"})", R"({"minimum": 9})"}) {
    object["additionalProperties"] = Json::parse(additional);
    expect_language(schema(object.dump()), {R"({"xy":1})", R"({"xy":2,"x":3})"},
                    {"{}", R"({"xy":0})", R"({"xy":3})", R"({"xy":"a"})"});
  }
}

TEST_F(SchemaTest, AFalseSchemaUnderAPatternBarsOnlyThatProperty) {
  expect_language(schema(R"({"properties": {"a": true, "b": true, "c": false},
                             "patternProperties": {"b": false, "[bc]": {"type": "integer"}}})"),
                  {"{}", R"({"a":1})"}, {R"({"b":1})", R"({"c":1})"});
}

TEST_F(SchemaTest, RunsOfWhiteSpaceEnd) {
  const std::string format = R"({"type": "json_schema", "json_schema": {"type": "object"}})";
  const std::string beside_a_regex = R"({"type": "sequence", "elements": [)" + format +
                                     R"(, {"type": "regex", "pattern": "a?"}]})";
  for (const GrammarSpec& spec : {GrammarSpec(), tag_of(format), tag_of(beside_a_regex)}) {
    expect_language(spec, {"{\n    \"a\": [\r\n\t1]\n}"}, {});
    for (const char* blank : {"\n", " ", "\t", "\r\n", " \n"}) {
      expect_language(spec, {}, {"{" + repeated(blank, 40) + "}"});
    }
  }
}

TEST_F(SchemaTest, AGrammarIsNoLargerForALargerBound) {
  for (const char* text :
       {R"({"minLength": N})", R"({"maxLength": N})", R"({"minItems": N})", R"({"maxItems": N})",
        R"({"maxProperties": N})", R"({"pattern": "^[A-Z].{1,N}$"})",
        R"({"pattern": "^a", "minLength": N})"}) {
    const auto bytes_with = [&](const char* bound) {
      std::string own = text;
      return compiler_->compile(schema(own.replace(own.find('N'), 1, bound)))->memory_bytes();
    };
    EXPECT_EQ(bytes_with("20"), bytes_with("100000")) << text;
  }
  expect_language({Kind::kRegex, "[a-z\n]{2,300}!"}, {"a\n!", repeated("a", 300) + "!"},
                  {"a!", repeated("a", 301) + "!"});
}

TEST_F(SchemaTest, NestedOptionsDoNotMultiply) {
  const char* text = R"({"anyOf": [{"type": "null"}, {"prefixItems": [{"$ref": "#"}, {"const": 1}]},
                                   {"prefixItems": [{"$ref": "#"}, {"const": 2}]}]})";
  const std::string opened = repeated("[", 100) + "null";
  expect_language(schema(text), {opened + repeated(",1],2]", 50)}, {opened + ",3]"});
}

TEST_F(SchemaTest, AnXmlStringEndsOnlyAtItsWholeEnd) {
  const GrammarSpec spec = tag_of(R"({"type": "tag", "begin": "", "end": "\n</function>",
      "content": {"type": "json_schema", "style": "qwen_xml", "json_schema": {"required": ["a"],
          "properties": {"a": {"maxLength": 40, "minLength": 5}, "b": {"enum": ["1", 2]}}}}})");
  const auto call = [](const std::string& a, const std::string& rest = "") {
    return "<parameter=a>\n" + a + "\n</parameter>\n" + rest + "</function>";
  };
  const auto b = [](const std::string& text) {
    return "<parameter=b>\n" + text + "\n</parameter>\n";
  };
  expect_language(spec,
                  {call("\n</parameter>\n</parameter>"), call("</function>", b("1")),
                   call(repeated("é", 40), b("2")), call("\n\n\n\n\n")},
                  {call("four"), call(repeated("a", 41)), call("12345", b("\"1\"")),
                   call("\n</parameter>\n<parameter=c"), call("</parameter>\n<parameter=c")});
}

TEST_F(SchemaTest, TagsKeepTheirLayout) {
  const std::string tags = R"("tags": [{"begin": "<a>", "end": ["</a>", "."],
                                        "content": {"type": "any_text", "excludes": ["x"]}}])";
  const std::string triggered = R"({"type": "triggered_tags", "triggers": ["<a"], )" + tags;
  expect_language(tag_of(triggered + "}"), {"", "x<<a>1</a>y<a>."}, {"<ab", "<a>x.", "<a>1"});
  expect_language(tag_of(triggered + R"(, "stop_after_first": true})"), {"y", "y<a>."},
                  {"<a>.<a>.", "<a>.y"});
  const std::string separated = R"({"type": "tags_with_separator", "separator": ";", )" + tags;
  expect_language(tag_of(separated + "}"), {"", "<a>.;<a>."}, {"<a>.;"});
  expect_language(tag_of(separated + R"(, "at_least_one": true, "stop_after_first": true})"),
                  {"<a>."}, {"", "<a>.;<a>."});
  expect_language(tag_of(R"({"type": "plus", "content": {"type": "const_string", "value": "a"}})"),
                  {"aaa"}, {""});
  expect_refusal(tag_of(R"({"type": "or", "elements": [{"type": "regex", "pattern": "a"},
                            {"type": "json_schema", "json_schema": {"maxLength": 3}}]})"),
                 "maxLength");
}

}  // namespace
}  // namespace foveal::grammar_test
