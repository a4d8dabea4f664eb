#include "cli/command_line.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

using Kind = Flag::Kind;

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxNameBytes = 100;
constexpr size_t kMaxShortNameBytes = 5;

struct Spelling {
  std::string text;
  const Flag* flag;
  bool negated = false;
};

std::vector<Spelling> list_spellings() {
  std::vector<Spelling> spellings;
  for (const FlagGroup& group : serve_flags()) {
    for (const Flag& flag : group.flags) {
      for (const std::string_view text : flag.all_spellings()) {
        spellings.push_back({std::string(text), &flag});
      }
      if (flag.kind != Kind::kSwitch) continue;
      spellings.push_back({fmt::format("--no-{}", flag.name().substr(2)), &flag, true});
    }
  }
  return spellings;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter != to[i - 1])});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

[[noreturn]] void fail_unknown(std::string_view name, std::span<const Spelling> spellings) {
  if (!name.starts_with("--") && name.size() > kMaxShortNameBytes) {
    throw UsageError(  // It is not shown, since it may be a key.
        "a long word starts with one dash; write flags with two, and such a value as --flag=VALUE");
  }
  const auto distance = [&](const Spelling& spelling) {
    return edit_distance(name.substr(0, kMaxNameBytes), spelling.text);
  };
  const Spelling& nearest = *std::ranges::min_element(spellings, {}, distance);
  if (distance(nearest) <= std::min(name.size(), nearest.text.size()) / 3) {
    throw UsageError("unknown flag {}; did you mean {}?", quote(name), nearest.text);
  }
  throw UsageError("unknown flag {}; `foveal serve --help` lists the flags", quote(name));
}

Spelling resolve(std::string_view typed) {
  static const std::vector<Spelling> spellings = list_spellings();
  std::string name(typed);
  std::ranges::replace(name, '_', '-');
  const Spelling* completion = nullptr;
  std::vector<std::string_view> completions;
  for (const Spelling& spelling : spellings) {
    if (spelling.text == name) return spelling;
    if (spelling.text.ends_with('*') && spelling.flag->matches(name)) return {name, spelling.flag};
    if (name.size() > 2 && name.starts_with("--") && spelling.text.starts_with(name)) {
      completion = &spelling;
      completions.push_back(spelling.text);
    }
  }
  if (!completion) fail_unknown(name, spellings);
  if (completions.size() == 1) return *completion;
  throw UsageError("{} is ambiguous: it could be {}", name, fmt::join(completions, ", "));
}

// As in Python's argparse, negative numbers and text with spaces are values.
bool is_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' &&
         std::string_view("0123456789.").find(word[1]) == kNone &&
         word.substr(0, word.find('=')).find(' ') == kNone;
}

Json dotted_value(const std::string& text) {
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
  for (size_t start = 0; start <= path.size();) {
    const size_t end = std::min(path.find('.', start), path.size());
    if (!slot->is_object()) *slot = Json::object();
    slot = &(*slot)[std::string(path.substr(start, end - start))];
    start = end + 1;
  }
  if (!appends) {
    *slot = dotted_value(text);
    return;
  }
  if (!slot->is_array()) *slot = Json::array();
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    slot->push_back(dotted_value(text.substr(start, end - start)));
    start = end + 1;
  }
}

class Reader {
 public:
  explicit Reader(std::span<const std::string> words) : words_(words) {}

  CommandLine run() {
    while (!words_.empty()) {
      const std::string& word = take();
      if (is_flag(word)) {
        read_flag(word);
      } else {
        read_model(word);
      }
    }
    for (const auto& [flag, object] : dotted_) {
      const std::string text = object.dump(-1, ' ', false, Json::error_handler_t::replace);
      add({flag, FlagValue(std::string(flag->name()), {text})});
    }
    if (model_) add({&find_flag("--model"), FlagValue("MODEL", {*model_})});
    return std::move(line_);
  }

 private:
  const std::string& take() {
    const std::string& word = words_.front();
    words_ = words_.subspan(1);
    return word;
  }

  bool at_value() const { return !words_.empty() && !is_flag(words_.front()); }

  void add(Setting setting) {
    const Flag& flag = *setting.flag;
    if (flag.name().ends_with('*')) return line_.settings.push_back(std::move(setting));
    if (override_with(line_.settings, std::move(setting))) {
      line_.warnings.push_back(
          fmt::format("{} is given more than once; only one value is used", flag.name()));
    }
  }

  void read_model(const std::string& word) {
    // The word is not shown, since it may be a key that lost its flag.
    if (model_) {
      throw UsageError("there is a word too many after {}; put quotes round a value with spaces",
                       previous_);
    }
    model_ = word;
    previous_ = "MODEL";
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
    if (flag.name() == "--model") {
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

  std::span<const std::string> words_;
  CommandLine line_;
  std::map<const Flag*, Json> dotted_;
  std::optional<std::string> model_;
  std::string previous_;  // The flag last read.
};

}  // namespace

CommandLine parse_command_line(std::span<const std::string> words) { return Reader(words).run(); }

const Flag& find_flag(std::string_view spelling) { return *resolve(spelling).flag; }

bool override_with(std::vector<Setting>& settings, Setting setting) {
  const size_t replaced =
      std::erase_if(settings, [&](const Setting& other) { return other.flag == setting.flag; });
  settings.push_back(std::move(setting));
  return replaced > 0;
}

}  // namespace foveal::cli
