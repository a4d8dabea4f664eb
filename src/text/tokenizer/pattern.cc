#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/error.h"
#include "base/utf8.h"

namespace foveal {
namespace {

PCRE2_SPTR units_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 160> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

/// Null, with `error` set, if `source` is malformed.
std::shared_ptr<pcre2_code> compile(std::string_view source, int& error) {
  PCRE2_SIZE offset = 0;
  return {pcre2_compile(units_of(source), source.size(),
                        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                        &offset, nullptr),
          pcre2_code_free};
}

/// Takes one escape off the front of `rest` and spells it for PCRE2.
std::string translate_escape(std::string_view& rest) {
  const bool braced = rest.size() > 2 && rest[2] == '{' &&
                      std::string_view("pPx").find(rest[1]) != std::string_view::npos;
  const std::string_view escape =
      rest.substr(0, braced ? std::min(rest.find('}'), rest.size()) + 1 : 2);
  rest.remove_prefix(escape.size());

  // PCRE2's own \s also takes U+180E.
  if (escape == R"(\s)") return R"(\p{White_Space})";
  if (escape == R"(\S)") return R"(\P{White_Space})";
  if (braced && escape[1] != 'x') {
    // To PCRE2 a bare script name includes the characters that other scripts share with it.
    std::string script = fmt::format("{}sc:{}", escape.substr(0, 3), escape.substr(3));
    if (int error = 0; compile(script, error)) return script;
  }
  return std::string(escape);
}

/// The construct at the front of `rest` that Oniguruma and PCRE2 read differently, if any.
std::string_view ambiguous_construct(std::string_view rest, bool in_class) {
  if (rest.starts_with(R"(\h)") || rest.starts_with(R"(\H)")) return rest.substr(0, 2);
  if (in_class && rest.starts_with("&&")) return "&& in a class";
  if (in_class && rest.starts_with('[')) return "a class in a class";
  if (!in_class && rest.starts_with("}+")) return "{n,m}+";
  if (!in_class && rest.starts_with("(?m")) return "(?m)";
  return {};
}

std::string to_pcre2_syntax(std::string_view source) {
  std::string translated;
  bool in_class = false;
  for (std::string_view rest = source; !rest.empty();) {
    if (const auto construct = ambiguous_construct(rest, in_class); !construct.empty()) {
      throw LoadError("the regular expression {} uses {}, which is not supported", quote(source),
                      construct);
    }
    if (rest[0] == '\\') {
      translated += translate_escape(rest);
      continue;
    }
    if (rest[0] == '[' || rest[0] == ']') in_class = rest[0] == '[';
    translated += rest[0];
    rest.remove_prefix(1);
  }
  return translated;
}

bool search(const pcre2_code& code, std::string_view text, size_t from, pcre2_match_data& match) {
  const auto run = [&](uint32_t options) {
    return pcre2_match(&code, units_of(text), text.size(), from, PCRE2_NO_UTF_CHECK | options,
                       &match, nullptr);
  };
  int result = run(0);
  // The interpreter backtracks on the heap, so it takes the runs that are too long for the JIT.
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = run(PCRE2_NO_JIT);
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
    throw bad_value("", "the tokenizer cannot split this text ({}); break up its longest run",
                    describe(result));
  }
  return result >= 0;
}

}  // namespace

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) return regex("");
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  int error = 0;
  const std::shared_ptr<pcre2_code> code = compile(to_pcre2_syntax(source), error);
  if (!code) {
    throw LoadError("the regular expression {} is not supported: {}", quote(source),
                    describe(error));
  }
  // Where executable memory is forbidden, JIT compilation fails and the interpreter runs instead.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  Pattern pattern;
  pattern.code_ = code;
  return pattern;
}

void Pattern::for_each_match(std::string_view text,
                             const std::function<void(size_t, size_t)>& visit) const {
  if (!code_) {
    for (size_t at = 0; (at = text.find(literal_, at)) != text.npos; at += literal_.size()) {
      visit(at, at + literal_.size());
    }
    return;
  }

  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
  size_t last_end = text.npos;
  for (size_t from = 0; search(*code_, text, from, *match);) {
    if (range[1] != last_end) {
      visit(range[0], range[1]);
      from = last_end = range[1];
    } else if (from < text.size()) {  // An empty match does not count where the last one ended.
      from += utf8::first_character(text.substr(from)).size;
    } else {
      break;
    }
  }
}

bool Pattern::occurs_in(std::string_view text) const {
  bool found = false;
  for_each_match(text, [&](size_t, size_t) { found = true; });
  return found;
}

std::string Pattern::replace_all(std::string_view text, std::string_view replacement) const {
  std::string replaced;
  size_t copied = 0;
  for_each_match(text, [&](size_t begin, size_t end) {
    replaced.append(text, copied, begin - copied).append(replacement);
    copied = end;
  });
  return replaced.append(text, copied);
}

}  // namespace foveal
