// Draws schemas with a value that fits and values that just miss. The grammar must allow the one
// and refuse the others, as JSON and as an XML call, however they are cut into tokens. At every
// step its mask must be exactly the tokens that it accepts.

#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "base/json.h"
#include "grammar_fixture.h"

namespace foveal::grammar_test {
namespace {

const Texts kHostile = {"\"",
                        "\\",
                        "\n",
                        "\r\n",
                        "\t",
                        std::string(1, '\0'),
                        "\x7f",
                        " ",
                        "é",
                        "漢",
                        "😀",
                        "\U0010ffff",
                        "\u2028",
                        "\\u0041",
                        "\\n",
                        "1",
                        "1e3",
                        "007",
                        "null",
                        "true",
                        "\"}",
                        "\", \"",
                        "a",
                        "</parameter>",
                        "\n</parameter>\n",
                        "<tool_call>",
                        "</tool_call>",
                        "\n</function>\n",
                        "<parameter=b>",
                        "<function=f>",
                        "<call>"};
const std::string kCallEnd = "</function>\n</tool_call>";

int length_of(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; }));
}

struct Case {
  Json schema;
  Json value;
  std::vector<Json> misses;
};

class Drawer {
 public:
  explicit Drawer(int seed) : random_(seed) {}

  int below(size_t end) { return static_cast<int>(random_() % end); }

  Case any(int depth) {
    switch (below(depth > 0 ? 8 : 6)) {
      case 0:
      case 1:
        return bounded_string();
      case 2:
        return patterned_string();
      case 3:
        return number();
      case 4:
        return listed();
      case 5:
        return nullable();
      case 6:
        return array(depth - 1);
      default:
        return object(depth - 1);
    }
  }

  Case object(int depth) {
    Case whole{{{"type", "object"}, {"required", Json::array()}}, Json::object()};
    std::vector<std::pair<std::string, Json>> misses;
    for (const char* name : {"a", "ab", "q\"é", "type"}) {
      const Case part = any(depth);
      whole.schema["properties"][name] = part.schema;
      if (below(3) == 0) continue;
      whole.value[name] = part.value;
      if (below(2) == 0) whole.schema["required"].push_back(name);
      for (const Json& miss : part.misses) misses.emplace_back(name, miss);
    }
    for (const auto& [name, miss] : misses) whole.misses.emplace_back(whole.value)[name] = miss;
    const bool is_exact = below(3) == 0;
    if (is_exact) whole.schema["minProperties"] = whole.value.size();
    if (is_exact) whole.schema["maxProperties"] = whole.value.size();
    for (const auto& member : whole.value.items()) {
      if (is_exact || std::ranges::count(whole.schema["required"], Json(member.key())) > 0) {
        whole.misses.emplace_back(whole.value).erase(member.key());
      }
    }
    return whole;
  }

 private:
  /// It never holds the whole end of an XML value, which that format cannot carry.
  std::string text(int most_pieces) {
    std::string drawn;
    for (int n = below(most_pieces + 1); n > 0; --n) drawn += kHostile[below(kHostile.size())];
    const auto ends_at = [&](const std::string& follower) {
      return ("\n" + drawn).find("\n</parameter>\n" + follower) != std::string::npos;
    };
    return ends_at("<parameter=") || ends_at(kCallEnd) ? text(most_pieces) : drawn;
  }

  Case bounded_string() {
    const std::string value = text(5);
    const int length = length_of(value);
    Case drawn{{{"type", "string"}}, value};
    if (const int slack = below(4); slack < 3) {
      drawn.schema["maxLength"] = length + slack;
      drawn.misses.emplace_back(value + repeated(below(2) ? "😀" : "\n", slack + 1));
    }
    if (length > 0 && below(2) == 0) {
      drawn.schema["minLength"] = length;
      drawn.misses.emplace_back(repeated(below(2) ? "😀" : "\"", length - 1));
    }
    return drawn;
  }

  Case patterned_string() {
    const std::string middle = text(3);
    const int length = length_of(middle);
    const std::string value = "é" + middle + "\"";
    switch (below(3)) {
      case 0:
        return {{{"pattern", fmt::format(R"(^é[\s\S]{{0,{}}}"$)", length)}},
                value,
                {"é" + middle + "\\\"", middle + "é"}};
      case 1:
        return {{{"pattern", R"(^[^#]+"$)"}, {"maxLength", length + 2}},
                value,
                {"#" + middle + "\"", "é" + value}};
      default:
        return {{{"pattern", "#[😀-😂]"}}, middle + "#😁", {middle + "#😃", middle}};
    }
  }

  Case number() {
    const int count = below(4001) - 2000;
    const int low = count - below(3) * below(200);
    const int high = count + below(3) * below(200);
    const bool whole = below(2) == 0;
    const auto value = [&](int units) { return whole ? Json(units) : Json(units / 8.0); };
    Case drawn{
        {{"type", whole ? "integer" : "number"}}, value(count), {value(low - 1), value(high + 1)}};
    const bool open = below(2) == 0;
    drawn.schema[open ? "exclusiveMinimum" : "minimum"] = value(low - open);
    drawn.schema[open ? "exclusiveMaximum" : "maximum"] = value(high + open);
    if (count % 3 == 0) {
      drawn.schema["multipleOf"] = value(3);
      drawn.misses.push_back(value(count + 1));
    }
    return drawn;
  }

  Case listed() {
    const Json values = Json::array({"1", 2, "2.0", "null", true, "", text(3), text(3) + "!"});
    return {{{"enum", values}}, values[below(values.size())], {3, "#"}};
  }

  Case nullable() {
    Case drawn = number();
    drawn.schema = {{"anyOf", Json::array({drawn.schema, Json{{"type", "null"}}})}};
    if (below(2) == 0) drawn.value = nullptr;
    return drawn;
  }

  Case array(int depth) {
    const Case item = any(depth);
    const size_t size = 1 + below(3);
    const auto copies = [&](size_t count) { return Json(Json::array_t(count, item.value)); };
    Case drawn{
        {{"type", "array"}, {"items", item.schema}, {"minItems", size}, {"maxItems", size + 1}},
        copies(size + below(2))};
    drawn.misses.push_back(copies(size - 1));
    drawn.misses.push_back(copies(size + 2));
    for (const Json& miss : item.misses) drawn.misses.emplace_back(drawn.value).back() = miss;
    return drawn;
  }

  std::mt19937 random_;
};

std::string xml_call(const Json& arguments) {
  std::string text = "<function=f>\n";
  for (const auto& member : arguments.items()) {
    const Json& value = member.value();
    text += "<parameter=" + member.key() + ">\n" +
            (value.is_string() ? value.get<std::string>() : value.dump()) + "\n</parameter>\n";
  }
  return text + kCallEnd;
}

GrammarSpec xml_spec(const Json& parameters) {
  const Json content = {
      {"type", "json_schema"}, {"style", "qwen_xml"}, {"json_schema", parameters}};
  const Json tag = {
      {"type", "tag"}, {"begin", "<function=f>\n"}, {"content", content}, {"end", kCallEnd}};
  return {Kind::kStructuralTag, Json{{"format", tag}}.dump()};
}

/// Pieces of such texts, cut anywhere: across quotes, tags, escapes and characters.
Texts draw_words() {
  std::set<std::string> words;
  for (Drawer drawer(0); words.size() < 700;) {
    const Json value = drawer.object(1).value;
    for (const std::string& text : {value.dump(), value.dump(1), xml_call(value)}) {
      const std::string word = text.substr(drawer.below(text.size()), 2 + drawer.below(14));
      if (word.size() > 1 && word != "<call>") words.insert(word);
    }
  }
  return {words.begin(), words.end()};
}

class GrammarPropertyTest : public testing::Test {
 protected:
  /// Cuts the text into tokens at random. With `checks_masks`, each mask is compared with what
  /// matchers accept.
  bool allows(const Grammar& grammar, std::string_view text, bool checks_masks) {
    const auto matcher = grammar.start();
    std::vector<TokenId> taken;
    std::vector<uint32_t> mask(ceil_div(size_, 32));
    const auto is_in_mask = [&](TokenId token) {
      return (mask[token / 32] >> token % 32 & 1) != 0;
    };
    while (!text.empty()) {
      matcher->fill(mask);
      EXPECT_TRUE(matcher->is_complete() || std::ranges::count(mask, 0u) < std::ssize(mask));
      std::vector<TokenId> fitting = {static_cast<uint8_t>(text[0])};
      for (TokenId token = kFirstWord; token < size_; ++token) {
        if (text.starts_with(words_[token - kFirstWord])) fitting.push_back(token);
      }
      if (checks_masks) {
        // A refusal changes nothing, so one matcher can try all that the mask leaves out.
        for (TokenId token = 0; token < size_; ++token) {
          if (is_in_mask(token) || !matcher->accept(token)) continue;
          ADD_FAILURE() << "the mask lacks token " << token << " before " << text;
          return false;
        }
        check_allowed_tokens(grammar, taken, is_in_mask);
      }
      const TokenId token = fitting[cutter_.below(fitting.size())];
      const bool accepted = matcher->accept(token);
      EXPECT_EQ(accepted, is_in_mask(token)) << text;
      if (!accepted) return false;
      taken.push_back(token);
      text.remove_prefix(tokenizer_.bytes(token).size());
    }
    return matcher->is_complete();
  }

  /// Some tokens of the mask must be accepted, and must not lead to a dead end.
  void check_allowed_tokens(const Grammar& grammar, const std::vector<TokenId>& taken,
                            const auto& is_in_mask) {
    std::vector<TokenId> allowed;
    for (TokenId token = 0; token < size_; ++token) {
      if (is_in_mask(token)) allowed.push_back(token);
    }
    for (int tries = 0; tries < 3 && !allowed.empty(); ++tries) {
      const auto matcher = grammar.start();
      for (const TokenId token : taken) matcher->accept(token);
      EXPECT_TRUE(matcher->accept(allowed[cutter_.below(allowed.size())]));
      std::vector<uint32_t> mask(ceil_div(size_, 32));
      matcher->fill(mask);
      EXPECT_TRUE(matcher->is_complete() || std::ranges::count(mask, 0u) < std::ssize(mask));
    }
  }

  Texts words_ = draw_words();
  int size_ = kFirstWord + static_cast<int>(words_.size());
  Tokenizer tokenizer_ = make_tokenizer(true, words_);
  std::unique_ptr<GrammarCompiler> compiler_ =
      GrammarCompiler::create(tokenizer_, size_, {&kEnd, 1});
  Drawer cutter_{1};
};

/// With every character of its values outside ASCII as an escape. Names and the members of an enum
/// have one spelling.
std::string escaped(const Json& value, const Json& schema) {
  if (value.is_string() && !schema.contains("enum")) return value.dump(-1, ' ', true);
  if (!value.is_structured()) return value.dump();
  std::string parts;
  for (const auto& part : value.items()) {
    parts += parts.empty() ? "" : ", ";
    parts += value.is_array() ? escaped(part.value(), schema["items"])
                              : Json(part.key()).dump() + ": " +
                                    escaped(part.value(), schema["properties"][part.key()]);
  }
  return value.is_array() ? "[" + parts + "]" : "{" + parts + "}";
}

TEST_F(GrammarPropertyTest, EveryValidValueIsAllowedAndNoneThatJustMisses) {
  for (int seed = 0; seed < 75 && !HasFailure(); ++seed) {
    const Case drawn = Drawer(seed).object(seed % 3);
    SCOPED_TRACE(drawn.schema.dump());
    const auto json = compiler_->compile(schema(drawn.schema.dump()));
    const auto xml = compiler_->compile(xml_spec(drawn.schema));
    const bool checks_masks = seed % 3 == 0;
    for (const std::string& text :
         {drawn.value.dump(), drawn.value.dump(2), escaped(drawn.value, drawn.schema)}) {
      EXPECT_TRUE(allows(*json, text, checks_masks)) << text;
    }
    EXPECT_TRUE(allows(*xml, xml_call(drawn.value), checks_masks)) << drawn.value;
    for (const Json& miss : drawn.misses) {
      EXPECT_FALSE(allows(*json, miss.dump(), false)) << miss;
      EXPECT_FALSE(allows(*json, escaped(miss, drawn.schema), false)) << miss;
      EXPECT_FALSE(allows(*xml, xml_call(miss), false)) << miss;
    }
  }
}

}  // namespace
}  // namespace foveal::grammar_test
