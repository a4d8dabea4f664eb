#include "cli/yaml_document.h"

#include <yaml-cpp/eventhandler.h>

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <regex>
#include <sstream>

#include "base/split.h"
#include "base/utf8.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

/// Sees each value once as it is parsed, however often aliases repeat it.
class YamlChecker final : public YAML::EventHandler {
 public:
  using Mark = YAML::Mark;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;

  void OnDocumentStart(const Mark& mark) override {
    // yaml-cpp takes a stray comma for an endless row of empty documents.
    if (++documents_ > 1 && mark.pos == start_.pos) {
      throw YAML::ParserException(mark, "unexpected character");
    }
    start_ = mark;
  }

  void OnScalar(const Mark& mark, const std::string&, Anchor, const std::string& text) override {
    require_first_document();
    if (!utf8::is_valid(text)) {
      throw UsageError("line {} is not UTF-8; save the file in that encoding", mark.line + 1);
    }
  }

  void OnSequenceStart(const Mark&, const std::string&, Anchor, Style) override {
    require_first_document();
  }

  void OnMapStart(const Mark&, const std::string&, Anchor, Style) override {
    require_first_document();
  }

  void OnDocumentEnd() override {}
  void OnNull(const Mark&, Anchor) override {}
  void OnAlias(const Mark&, Anchor) override {}
  void OnSequenceEnd() override {}
  void OnMapEnd() override {}

 private:
  void require_first_document() const {
    if (documents_ == 1) return;
    throw UsageError(
        "line {} starts a second YAML document, but the file may hold only one; remove the `---` "
        "or `...` between them, or indent all settings alike",
        start_.line + 1);
  }

  int documents_ = 0;
  Mark start_;
};

/// yaml-cpp notices an open quote only if no line break ends the text. Otherwise all the later
/// lines become part of that value.
void refuse_open_quote(const std::string& text) {
  try {
    YAML::Load(text.substr(0, text.find_last_not_of(" \t\r\n") + 1));
  } catch (const YAML::ParserException& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
      throw UsageError("a quote is still open at the end of the file; close it");
    }
  }
}

/// Names a character near that line, counted from 0, that breaks YAML and that editors do not show.
std::string_view unseen_cause(const std::string& text, int number) {
  std::istringstream lines(text);
  std::string previous;
  std::string line;
  for (int i = 0; i <= number; ++i) {
    previous.swap(line);
    if (!std::getline(lines, line)) return "";
  }
  if (line.ends_with('\r')) line.pop_back();
  if (line.find('\r') != std::string::npos) return "; end its lines with LF or CRLF, not CR alone";
  if (line.find('\t') < line.find_first_not_of(" \t")) return "; indent with spaces, not tabs";
  if ((previous + line).find("\u00a0") != std::string::npos) {
    return "; replace the no-break space in it, or in the line before, with a space";
  }
  return "";
}

}  // namespace

Json yaml_number(const std::string& text) {
  constexpr size_t kLongestNumber = 64;  // std::regex recurses for each character.
  static const std::regex kInteger("[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*)");
  static const std::regex kFloat(R"(([-+]?[0-9][0-9_]*\.|\.[0-9])[0-9_]*([eE][-+][0-9]+)?)");
  static const std::regex kBase60("[1-9][0-9]{0,5}(:[0-5]?[0-9]){1,3}");
  if (text.size() > kLongestNumber) return nullptr;
  std::string plain = text;
  std::erase(plain, '_');
  if (std::regex_match(text, kFloat)) {
    const double number = std::strtod(plain.c_str(), nullptr);
    return std::isfinite(number) ? Json(number) : Json();
  }
  if (std::regex_match(text, kBase60)) {
    int64_t number = 0;
    for (const std::string_view digit : split(text, ":")) {
      number = 60 * number + std::stoi(std::string(digit));
    }
    return number;
  }
  if (!std::regex_match(text, kInteger)) return nullptr;
  const bool is_binary = plain.find('x') == std::string::npos && std::erase(plain, 'b') > 0;
  errno = 0;
  const int64_t number = std::strtoll(plain.c_str(), nullptr, is_binary ? 2 : 0);
  return errno == 0 ? Json(number) : Json();
}

YAML::Node load_yaml_document(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  try {
    for (YamlChecker checker; parser.HandleNextDocument(checker);) continue;
  } catch (const YAML::Exception& error) {
    // What follows a colon is the file's own text, which may be a key.
    throw UsageError("line {} is not valid YAML ({}){}", error.mark.line + 1,
                     error.msg.substr(0, error.msg.find(':')), unseen_cause(text, error.mark.line));
  }
  refuse_open_quote(text);
  return YAML::Load(text);
}

}  // namespace foveal::cli
