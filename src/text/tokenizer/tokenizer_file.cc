#include "text/tokenizer/tokenizer_file.h"

#include <simdjson.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/file.h"

namespace foveal {
namespace {

namespace dom = simdjson::dom;
using pipeline::Delimiter;

constexpr uint64_t kMaxTokens = 1 << 22;
constexpr size_t kMaxSteps = 64;

constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// A JSON value that knows its key, for messages.
class Value {
 public:
  Value(dom::element element, std::string_view key) : element_(element), key_(key) {}

  /// A member that is null counts as absent.
  std::optional<Value> find(std::string_view key) const {
    dom::element member;
    if (members()[key].get(member) != simdjson::SUCCESS || member.is_null()) return std::nullopt;
    return Value(member, key);
  }

  Value operator[](std::string_view key) const {
    if (const auto member = find(key)) return *member;
    throw LoadError("{} has no {}", key_, quote(key));
  }

  bool flag(std::string_view key, bool otherwise) const {
    const auto member = find(key);
    return member ? member->as<bool>("true or false") : otherwise;
  }

  bool is_text() const { return element_.is_string(); }
  bool is_list() const { return element_.is_array(); }
  std::string_view text() const { return as<std::string_view>("a string"); }
  std::string string() const { return std::string(text()); }
  std::string_view type() const { return (*this)["type"].text(); }
  double number() const { return as<double>("a number"); }
  dom::object members() const { return as<dom::object>("an object"); }

  /// A token id or a count.
  TokenId index() const {
    const auto value = as<uint64_t>("a whole number");
    if (value >= kMaxTokens) throw LoadError("{} has {}, which is too large", key_, value);
    return static_cast<TokenId>(value);
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const dom::element item : as<dom::array>("a list")) visit(Value(item, key_));
  }

  [[noreturn]] void refuse(std::string_view what) const {
    throw LoadError("{}: {} is not supported", key_, what);
  }

  [[noreturn]] void refuse_type() const { refuse("the type " + quote(type())); }

 private:
  template <class T>
  T as(std::string_view expected) const {
    T value{};
    if (element_.get(value) != simdjson::SUCCESS) {
      throw LoadError("{} has {} where {} belongs", key_, quote(simdjson::minify(element_), 40),
                      expected);
    }
    return value;
  }

  dom::element element_;
  std::string_view key_;
};

/// Calls `read` on the file's contents, and puts the file's name before any error.
template <class Read>
auto read_json(const std::filesystem::path& path, const Read& read) {
  const std::string text = read_text(path);
  dom::parser parser;
  parser.number_as_string(true);  // `model_max_length` is often past 64 bits.
  dom::element root;
  if (const auto error = parser.parse(text).get(root)) {
    throw LoadError("{} is not valid JSON ({}); mend it or download it again", path.string(),
                    simdjson::error_message(error));
  }
  try {
    return read(Value(root, "the file"));
  } catch (const LoadError& error) {
    throw LoadError("{}: {}", path.string(), error.what());
  }
}

/// The parts of a stage in order, with each Sequence opened up. `list` is the key of its parts.
std::vector<Value> parts_of(const std::optional<Value>& stage, std::string_view list) {
  if (!stage) return {};
  if (stage->type() != "Sequence") return {*stage};
  std::vector<Value> parts;
  (*stage)[list].for_each([&](const Value& item) {
    for (const Value& part : parts_of(item, list)) parts.push_back(part);
    if (parts.size() > kMaxSteps) stage->refuse(fmt::format("more than {} steps", kMaxSteps));
  });
  return parts;
}

Pattern read_pattern(const Value& part) {
  const Value pattern = part["pattern"];
  const auto literal = pattern.find("String");
  return literal ? Pattern::literal(literal->text()) : Pattern::regex(pattern["Regex"].text());
}

/// A merge is spelled "left right" or ["left", "right"].
Bpe::Merge read_merge(const Value& merge) {
  if (merge.is_text()) {
    const std::string_view text = merge.text();
    if (std::ranges::count(text, ' ') != 1) merge.refuse("the merge " + quote(text));
    return {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
  }
  Bpe::Merge pair;
  size_t count = 0;
  merge.for_each([&](const Value& side) { (count++ == 0 ? pair.left : pair.right) = side.text(); });
  if (count != 2) merge.refuse(fmt::format("a merge of {} tokens", count));
  return pair;
}

Bpe read_model(const Value& model) {
  if (model.find("type") && model.type() != "BPE") model.refuse_type();
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model.find(key) && !model[key].text().empty()) model.refuse(key);
  }
  if (model.find("dropout") && model["dropout"].number() != 0) model.refuse("dropout");

  std::vector<Bpe::Merge> merges;
  model["merges"].for_each([&](const Value& merge) {
    if (merge.is_text() && merge.text().starts_with("#version")) return;
    merges.push_back(read_merge(merge));
  });
  std::vector<Bpe::Entry> vocabulary;
  for (const auto [spelling, id] : model["vocab"].members()) {
    vocabulary.push_back({spelling, Value(id, "vocab").index()});
  }
  const auto unknown = model.find("unk_token");
  return {vocabulary,
          merges,
          {.unknown_token = unknown ? std::optional(unknown->string()) : std::nullopt,
           .fuse_unknown = model.flag("fuse_unk", false),
           .byte_fallback = model.flag("byte_fallback", false),
           .ignore_merges = model.flag("ignore_merges", false)}};
}

pipeline::Step read_normalizer(const Value& part) {
  const std::string_view type = part.type();
  if (type == "NFC") return pipeline::normalize(unicode::Form::kNfc);
  if (type == "NFD") return pipeline::normalize(unicode::Form::kNfd);
  if (type == "NFKC") return pipeline::normalize(unicode::Form::kNfkc);
  if (type == "NFKD") return pipeline::normalize(unicode::Form::kNfkd);
  if (type == "Lowercase") return pipeline::lowercase();
  if (type == "Replace") return pipeline::replace(read_pattern(part), part["content"].string());
  if (type == "Prepend") return pipeline::prepend(part["prepend"].string(), {});
  if (type == "Strip") {
    return pipeline::strip(part.flag("strip_left", true), part.flag("strip_right", true));
  }
  part.refuse_type();
}

Delimiter read_delimiter(const Value& behavior) {
  const std::string_view name = behavior.text();
  if (name == "Removed") return Delimiter::kRemoved;
  if (name == "Isolated") return Delimiter::kIsolated;
  if (name == "MergedWithPrevious") return Delimiter::kMergedWithPrevious;
  if (name == "MergedWithNext") return Delimiter::kMergedWithNext;
  if (name == "Contiguous") return Delimiter::kContiguous;
  behavior.refuse(quote(name));
}

/// Where Metaspace puts its mark before a piece, if anywhere.
std::optional<pipeline::PrependRule> read_prepend_scheme(const Value& part) {
  const auto scheme = part.find("prepend_scheme");
  const std::string_view name = scheme ? scheme->text() : "always";
  if (name == "never" || !part.flag("add_prefix_space", true)) return std::nullopt;
  if (name != "always" && name != "first") scheme->refuse(quote(name));
  return pipeline::PrependRule{.only_at_input_start = name == "first", .unless_present = true};
}

void add_pre_tokenizer(const Value& part, pipeline::Steps& steps) {
  const std::string_view type = part.type();
  if (type == "Split") {
    steps.push_back(pipeline::split(read_pattern(part), read_delimiter(part["behavior"]),
                                    part.flag("invert", false)));
  } else if (type == "Digits") {
    const bool individual = part.flag("individual_digits", false);
    steps.push_back(pipeline::split(Pattern::regex(R"(\p{N})"),
                                    individual ? Delimiter::kIsolated : Delimiter::kContiguous));
  } else if (type == "ByteLevel") {
    if (part.flag("add_prefix_space", true)) {
      steps.push_back(pipeline::prepend(" ", {.unless_present = true}));
    }
    if (part.flag("use_regex", true)) {
      steps.push_back(pipeline::split(Pattern::regex(kByteLevelWords), Delimiter::kIsolated));
    }
    steps.push_back(pipeline::spell_bytes());
  } else if (type == "Metaspace") {
    const std::string mark = part["replacement"].string();
    steps.push_back(pipeline::replace(Pattern::literal(" "), mark));
    if (const auto rule = read_prepend_scheme(part))
      steps.push_back(pipeline::prepend(mark, *rule));
    if (part.flag("split", true)) {
      steps.push_back(pipeline::split(Pattern::literal(mark), Delimiter::kMergedWithNext));
    }
  } else {
    part.refuse_type();
  }
}

void add_post_processor(const Value& part, TokenizerFile& file) {
  if (part.type() == "ByteLevel") return;  // It only trims offsets.
  if (part.type() != "TemplateProcessing") part.refuse_type();
  std::vector<TokenId> prefix;
  int sequences = 0;
  part["single"].for_each([&](const Value& item) {
    if (item.find("Sequence")) {
      ++sequences;
      return;
    }
    part["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].for_each(
        [&](const Value& id) { (sequences == 0 ? prefix : file.suffix).push_back(id.index()); });
  });
  if (sequences != 1) part.refuse(fmt::format("a template with the text {} times", sequences));
  file.prefix.insert(file.prefix.begin(), prefix.begin(), prefix.end());
}

TokenDecoder::Replacement read_replacement(const Value& part) {
  if (part.type() == "Metaspace") {
    return {Pattern::literal(part["replacement"].text()), " ",
            read_prepend_scheme(part) ? "" : " "};
  }
  return {read_pattern(part), part["content"].string(), part["content"].string()};
}

TokenDecoder read_decoder(const Value& stage) {
  TokenDecoder decoder;
  bool fused = false;
  for (const Value& part : parts_of(stage, "decoders")) {
    const std::string_view type = part.type();
    const auto expect = [&](bool in_place) {
      if (!in_place) part.refuse(fmt::format("{} at this place in the sequence", type));
    };
    const bool tokens_are_apart = !fused && !decoder.byte_fallback;
    if (type == "Replace" || type == "Metaspace") {
      expect(tokens_are_apart);
      decoder.replacements.push_back(read_replacement(part));
    } else if (type == "ByteLevel") {
      expect(tokens_are_apart);
      decoder.byte_level = fused = true;
    } else if (type == "ByteFallback") {
      expect(tokens_are_apart);
      decoder.byte_fallback = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip") {
      expect(fused && decoder.strip_count == 0);
      if (part["stop"].index() != 0) part.refuse("Strip at the end of the text");
      decoder.stripped = part["content"].string();
      decoder.strip_count = part["start"].index();
    } else {
      part.refuse_type();
    }
  }
  return decoder;
}

/// Added tokens in the order of their first mention.
class AddedTokenList {
 public:
  /// A later description of a token replaces an earlier one.
  void describe(const Value& entry) {
    const bool special = entry.flag("special", false);
    AddedToken token{.content = entry["content"].string(),
                     .special = special,
                     .normalized = entry.flag("normalized", !special),
                     .single_word = entry.flag("single_word", false),
                     .strips_left = entry.flag("lstrip", false),
                     .strips_right = entry.flag("rstrip", false)};
    if (const auto known = positions_.find(token.content); known != positions_.end()) {
      tokens_[known->second] = std::move(token);
    } else {
      add_if_new(std::move(token));
    }
  }

  void add_if_new(AddedToken token) {
    if (!token.content.empty() && positions_.emplace(token.content, tokens_.size()).second) {
      tokens_.push_back(std::move(token));
    }
  }

  std::vector<AddedToken> take() { return std::move(tokens_); }

 private:
  std::vector<AddedToken> tokens_;
  std::unordered_map<std::string, size_t> positions_;
};

TokenizerFile read_pipeline(const Value& root, AddedTokenList& added) {
  TokenizerFile file{.model = read_model(root["model"])};
  for (const Value& part : parts_of(root.find("normalizer"), "normalizers")) {
    file.normalizer.push_back(read_normalizer(part));
  }
  for (const Value& part : parts_of(root.find("pre_tokenizer"), "pretokenizers")) {
    add_pre_tokenizer(part, file.pre_tokenizer);
  }
  for (const Value& part : parts_of(root.find("post_processor"), "processors")) {
    add_post_processor(part, file);
  }
  file.decoder = read_decoder(root["decoder"]);
  if (const auto entries = root.find("added_tokens")) {
    entries->for_each([&](const Value& entry) { added.describe(entry); });
  }
  return file;
}

/// Whether the pipeline of `tokenizer.json` puts a space before a text.
bool prefixes_space(const Value& root) {
  const auto prefixes = [](const Value& part) {
    const std::string_view type = part.type();
    return type == "Prepend" || (type == "Metaspace" && read_prepend_scheme(part)) ||
           (type == "ByteLevel" && part.flag("add_prefix_space", true));
  };
  return std::ranges::any_of(parts_of(root.find("normalizer"), "normalizers"), prefixes) ||
         std::ranges::any_of(parts_of(root.find("pre_tokenizer"), "pretokenizers"), prefixes);
}

/// Refuses the keys of `tokenizer_config.json` with which transformers departs from the pipeline.
void refuse_other_pipelines(const Value& config, bool has_prefix_space) {
  if (config.flag("split_special_tokens", false)) config["split_special_tokens"].refuse("true");

  // These classes build their pipeline anew, from their own settings.
  const auto name = config.find("tokenizer_class");
  const auto is_named = [&](std::string_view family) {
    return name && name->text().starts_with(family);
  };
  if ((is_named("Qwen") || is_named("GPT2") || is_named("Llama")) &&
      config.flag("add_prefix_space", has_prefix_space) != has_prefix_space) {
    config["add_prefix_space"].refuse("a value that differs from tokenizer.json's");
  }
}

/// Adds the tokens that `tokenizer_config.json` lists or names, and returns its `eos_token`.
std::optional<std::string> read_config(const Value& config, AddedTokenList& added) {
  if (const auto entries = config.find("added_tokens_decoder")) {
    std::map<std::pair<size_t, std::string_view>, dom::element> in_numeric_order;
    for (const auto [id, entry] : entries->members()) in_numeric_order[{id.size(), id}] = entry;
    for (const auto& [id, entry] : in_numeric_order)
      added.describe({entry, "added_tokens_decoder"});
  }
  const auto content_of = [](const Value& token) {
    return (token.is_text() ? token : token["content"]).string();
  };
  const auto add_special = [&](const Value& token) {
    added.add_if_new({.content = content_of(token), .special = true});
  };
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                          "cls_token", "mask_token"}) {
    if (const auto token = config.find(key)) add_special(*token);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    if (const auto list = config.find(key); list && list->is_list()) list->for_each(add_special);
  }
  const auto end_token = config.find("eos_token");
  return end_token ? std::optional(content_of(*end_token)) : std::nullopt;
}

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

void refuse_older_formats(const std::filesystem::path& folder) {
  for (const char* older : {"vocab.json", "tokenizer.model"}) {
    if (!is_present(folder / older)) continue;
    throw LoadError(
        "{} has {} but no tokenizer.json; write one with transformers: "
        "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
        folder.string(), older);
  }
}

}  // namespace

TokenizerFile read_tokenizer_file(const std::filesystem::path& folder) {
  if (!is_present(folder / "tokenizer.json")) {
    refuse_older_formats(folder);
    throw LoadError(
        "{} has no tokenizer.json; copy it there from the model that this one is based on",
        folder.string());
  }
  AddedTokenList added;
  bool has_prefix_space = false;
  TokenizerFile file = read_json(folder / "tokenizer.json", [&](const Value& root) {
    has_prefix_space = prefixes_space(root);
    return read_pipeline(root, added);
  });
  if (const auto config = folder / "tokenizer_config.json"; is_present(config)) {
    file.end_token = read_json(config, [&](const Value& root) {
      refuse_other_pipelines(root, has_prefix_space);
      return read_config(root, added);
    });
  }
  file.added_tokens = added.take();
  return file;
}

}  // namespace foveal
