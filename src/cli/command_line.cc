#include "cli/command_line.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

#include "base/split.h"
#include "cli/spelling.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

using Kind = Flag::Kind;

constexpr size_t kNone = std::string_view::npos;

// As in Python's argparse, negative numbers and text with spaces are values.
bool is_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' &&
         std::string_view("0123456789.").find(word[1]) == kNone &&
         word.substr(0, word.find('=')).find(' ') == kNone;
}

Json dotted_value(std::string_view text) {
  Json value = parse_json(text);
  if (!value.is_discarded()) return value;
  if (const std::optional<int64_t> size = parse_size(text)) return *size;
  return text;
}

// `path` is such as "a.b", or "a.b+" to append items separated by commas.
void set_dotted(Json& root, std::string_view path, const std::string& text) {
  const bool appends = path.ends_with('+');
  if (appends) path.remove_suffix(1);
  Json* slot = &root;
  for (const std::string_view key : split(path, ".")) {
    if (!slot->is_object()) *slot = Json::object();
    slot = &(*slot)[std::string(key)];
  }
  if (!appends) {
    *slot = dotted_value(text);
    return;
  }
  if (!slot->is_array()) *slot = Json::array();
  for (const std::string_view item : split(text, ",")) slot->push_back(dotted_value(item));
}

class Reader {
 public:
  Reader(const Command& command, std::span<const std::string> words)
      : command_(command), words_(words), previous_(command.name) {}

  CommandLine run() {
    while (!words_.empty()) {
      const std::string& word = take();
      if (is_flag(word)) {
        read_flag(word);
      } else if (command_.takes_words) {
        line_.words.push_back(word);
      } else {
        read_bare_word(word);
      }
    }
    for (const auto& [flag, object] : dotted_) {
      const std::string text = object.dump(-1, ' ', false, Json::error_handler_t::replace);
      add({flag, FlagValue(std::string(flag->name()), {text})});
    }
    if (bare_word_) {
      add({find_flag(command_, command_.positional), FlagValue(positional_label(), {*bare_word_})});
    }
    return std::move(line_);
  }

 private:
  const std::string& take() {
    const std::string& word = words_.front();
    words_ = words_.subspan(1);
    return word;
  }

  bool at_value() const { return !words_.empty() && !is_flag(words_.front()); }

  /// MODEL for --model.
  std::string positional_label() const {
    std::string label(command_.positional.substr(2));
    for (char& letter : label) letter = static_cast<char>(std::toupper(letter));
    return label;
  }

  void add(Setting setting) {
    const Flag& flag = *setting.flag;
    if (flag.name().ends_with('*')) return line_.settings.push_back(std::move(setting));
    if (override_with(line_.settings, std::move(setting))) {
      line_.warnings.push_back(
          fmt::format("{} is given more than once; only one value is used", flag.name()));
    }
  }

  void read_bare_word(const std::string& word) {
    // The word is not shown, since it may be a key that lost its flag.
    if (bare_word_ || command_.positional.empty()) {
      throw UsageError("there is a word too many after {}; put quotes round a value with spaces",
                       previous_);
    }
    if (word.starts_with("--")) {
      throw UsageError("a word after {} holds both a flag and its value; give them as two words",
                       previous_);
    }
    bare_word_ = word;
    previous_ = positional_label();
  }

  /// A word after a key is not shown, since it may be another key that starts with dashes.
  Spelling resolve(std::string_view name) const {
    try {
      return resolve_flag(command_, name);
    } catch (const UsageError&) {
      if (previous_ != "--api-key" && previous_ != "--hf-token") throw;
      throw UsageError(
          "the word after {0} is no known flag; write a value that starts with a dash as {0}=VALUE",
          previous_);
    }
  }

  void read_flag(std::string word) {
    // -O3 is a level, and -O.key the old spelling of -cc.key.
    if (word.starts_with("-O.")) word.replace(0, 2, "-cc");
    if (word.starts_with("-O") && word.size() > 2 && word[2] != '=') word.insert(2, "=");

    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const size_t dot = name.find('.');
    const Spelling spelling = resolve(name.substr(0, dot));
    const Flag& flag = *spelling.flag;
    previous_ = spelling.text.starts_with("--") ? spelling.text : flag.name();
    if (flag.name() == "--model" && command_.name == "serve") {
      line_.warnings.emplace_back("--model is the old form; prefer `foveal serve MODEL`");
    }

    std::vector<std::string> values =
        equals == kNone ? take_values(flag.kind) : std::vector{word.substr(equals + 1)};
    if (dot != kNone) return read_dotted(flag, name.substr(dot + 1), values);
    FlagValue value(previous_, std::move(values));
    if (flag.kind == Kind::kSwitch) {
      value = FlagValue(previous_, {value.is_on() != spelling.negated ? "true" : "false"});
    }
    add({&flag, std::move(value)});
  }

  std::vector<std::string> take_values(Kind kind) {
    if (kind == Kind::kSwitch)
      return {at_value() && parse_switch(words_.front()) ? take() : "true"};
    std::vector<std::string> values;
    while (at_value() && (values.empty() || kind == Kind::kList)) values.push_back(take());
    if (values.empty() && kind != Kind::kOptionalValue) {
      throw UsageError("{0} needs a value; if it starts with a dash, write {0}=VALUE", previous_);
    }
    return values;
  }

  void read_dotted(const Flag& flag, const std::string& path, std::span<const std::string> values) {
    if (flag.kind != Kind::kJson) {
      throw UsageError("{} does not take JSON, so it has no key {}", flag.name(), quote(path));
    }
    if (std::ranges::count(path, '.') >= kMaxJsonDepth) {
      throw UsageError("a key of {} nests more than {} levels deep", flag.name(), kMaxJsonDepth);
    }
    set_dotted(dotted_[&flag], path, values.front());
  }

  const Command& command_;
  std::span<const std::string> words_;
  CommandLine line_;
  std::map<const Flag*, Json> dotted_;
  std::optional<std::string> bare_word_;
  std::string previous_;  // The flag last read.
};

}  // namespace

CommandLine read_command_line(const Command& command, std::span<const std::string> words) {
  return Reader(command, words).run();
}

bool override_with(std::vector<Setting>& settings, Setting setting) {
  const size_t replaced =
      std::erase_if(settings, [&](const Setting& other) { return other.flag == setting.flag; });
  settings.push_back(std::move(setting));
  return replaced > 0;
}

}  // namespace foveal::cli
