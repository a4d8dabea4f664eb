#include "text/grammar/regular/formats.h"

#include <fmt/format.h>

#include <functional>
#include <map>

namespace foveal {
namespace {

/// RFC 3339's, on the calendar: February has a 29th day only in leap years.
std::string date_pattern() {
  const std::string usual = R"(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8]))"
                            R"(|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string leap = R"((\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00))";
  return "(?!0000)(" + usual + "|" + leap + "-02-29)";
}

/// RFC 4291's: eight groups, of which the last two may be an IPv4 address and a run may be `::`.
std::string ipv6_pattern(const std::string& ipv4) {
  const std::string group = "[0-9A-Fa-f]{1,4}";
  const auto groups = [&](int least, int most) {
    return fmt::format("({}:){{{},{}}}", group, least, most);
  };
  std::string pattern = groups(7, 7) + group + "|" + groups(6, 6) + ipv4;
  for (int before = 0; before <= 7; ++before) {
    const std::string head = before == 0 ? "::" : groups(before, before) + ":";
    pattern += "|" + head;
    if (before <= 6) pattern += fmt::format("|{}{}{}", head, groups(0, 6 - before), group);
    if (before <= 5) pattern += fmt::format("|{}{}{}", head, groups(0, 5 - before), ipv4);
  }
  return "(" + pattern + ")";
}

/// An address with a prefix length, past which all its bits are zero.
std::string ipv4_network_pattern(const std::string& octet) {
  std::string pattern = R"(0\.0\.0\.0/0)";
  for (int bits = 1; bits <= 32; ++bits) {
    const int whole = (bits - 1) / 8;
    std::string last = "0";
    const int step = 1 << (8 * (whole + 1) - bits);
    for (int value = step; value < 256; value += step) last += fmt::format("|{}", value);
    pattern +=
        fmt::format(R"(|({}\.){{{}}}({})(\.0){{{}}}/{})", octet, whole, last, 3 - whole, bits);
  }
  return pattern;
}

/// The same for IPv6, written with its groups up to the prefix's end and then `::`.
std::string ipv6_network_pattern() {
  constexpr std::string_view kDigits[] = {"[0-9A-Fa-f]", "[02468ACEace]", "[048Cc]", "[08]"};
  std::string pattern = "::/0";
  for (int bits = 1; bits <= 128; ++bits) {
    const int whole = (bits - 1) / 16;
    const int zeros = 16 * (whole + 1) - bits;
    pattern +=
        fmt::format("|({0}{{1,4}}:){{{1}}}(0|{0}{{0,{2}}}{3}0{{{4}}}){5}/{6}", kDigits[0], whole,
                    3 - zeros / 4, kDigits[zeros % 4], zeros / 4, whole < 7 ? "::" : "", bits);
  }
  return pattern;
}

/// Regular expressions that JavaScript and Python both take. No automaton can match brackets to any
/// depth, so groups nest three deep.
std::string regex_pattern() {
  const std::string escape = R"(\\[dDsSwWnrt^$.*+?()[\]{}|\\/])";
  const std::string member = R"(([^[\]\\^-]|)" + escape + "|a-[a-z]|A-[A-Z]|0-[0-9]|1-[1-9])";
  const std::string single = R"([^^$*+?()[\]{}|\\]|)" + escape + R"(|\[\^?)" + member + R"(+-?\])";
  const std::string count = R"((([*+?]|\{\d{1,3},?\}|\{[01],[1-9]\d{0,2}\})\??)?)";
  std::string pattern;
  for (int depth = 0; depth <= 3; ++depth) {
    const std::string group = depth == 0 ? "" : fmt::format(R"(|\((\?:)?{}\))", pattern);
    pattern = fmt::format(R"(([|^$]|\\[bB]|({}{}){})*)", single, group, count);
  }
  return pattern;
}

/// RFC 3986's URI, or its reference. `letters` are further characters that need no escape.
std::string uri_pattern(const std::string& ipv6, std::string_view letters, bool may_be_relative) {
  const auto plain_or = [&](std::string_view more) {
    return fmt::format(R"(([\w.~!$&'()*+,;={}{}-]|%[0-9A-Fa-f]{{2}}))", more, letters);
  };
  const std::string segments = "(/" + plain_or(":@") + "*)*";
  const std::string authority = "//(" + plain_or(":") + R"(*@)?(\[)" + ipv6 + R"(\]|)" +
                                plain_or("") + R"(*)(:\d*)?)" + segments;
  const std::string ending = R"((\?)" + plain_or(":@/?") + "*)?(#" + plain_or(":@/?") + "*)?";
  const auto path = [&](std::string_view first) {
    return "(" + authority + "|/(" + plain_or(":@") + "+" + segments + ")?|" + plain_or(first) +
           "+" + segments + ")?" + ending;
  };
  const std::string uri = "[A-Za-z][A-Za-z0-9+.-]*:" + path(":@");
  return may_be_relative ? uri + "|" + path("@") : uri;
}

std::string uuid_pattern(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9A-Fa-f]", version,
                     variant);
}

std::map<std::string, std::string, std::less<>> make_format_patterns() {
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d+)?(Z|[+-])" + clock + ")";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = octet + R"((\.)" + octet + "){3}";
  const std::string ipv6 = ipv6_pattern(ipv4);
  const std::string ipv4_interface = ipv4 + R"((/(3[0-2]|[12]?\d))?)";
  const std::string ipv6_interface = ipv6 + R"((/(12[0-8]|1[01]\d|[1-9]?\d))?)";
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?";
  const std::string host = label + R"((\.)" + label + ")*";
  const std::string atom = R"([\w!#$%&'*+/=?^`{|}~-]+)";
  const std::string email = atom + R"((\.)" + atom + ")*@" + host;
  const std::string pointer = "(/([^/~]|~[01])*)*";

  const std::string uri = uri_pattern(ipv6, "", false);
  const std::string_view iri_letters =  // RFC 3987's, in the first three planes.
      R"(\xA0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\u{10000}-\u{1FFFD}\u{20000}-\u{2FFFD})";

  // RFC 6570.
  const std::string name = R"((\w|%[0-9A-Fa-f]{2})+)";
  const std::string variable = name + R"((\.)" + name + R"()*(:[1-9]\d{0,3}|\*)?)";
  const std::string uri_template = R"(([^\x00-\x20"'%<>\\^`{|}\x7f]|%[0-9A-Fa-f]{2}|\{[+#./;?&]?)" +
                                   variable + "(," + variable + R"()*\})*)";
  const std::string base64 = "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?";

  std::map<std::string, std::string, std::less<>> patterns = {
      {"date", date_pattern()},
      {"time", time},
      {"date-time", date_pattern() + "T" + time},
      {"duration", R"(P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?))"},
      {"email", email},
      {"hostname", host},
      {"ipv4", ipv4},
      {"ipv6", ipv6},
      {"uuid", uuid_pattern("[0-9A-Fa-f]", "[0-9A-Fa-f]")},
      {"uri", uri},
      {"url", uri},
      {"uri-reference", uri_pattern(ipv6, "", true)},
      {"iri", uri_pattern(ipv6, iri_letters, false)},
      {"iri-reference", uri_pattern(ipv6, iri_letters, true)},
      {"idn-email", email},  // Any name has an ASCII spelling, by Punycode.
      {"idn-hostname", host},
      {"regex", regex_pattern()},
      {"jwt", R"([\w-]+\.[\w-]+\.[\w-]*)"},
      {"uri-template", uri_template},
      {"json-pointer", pointer},
      {"relative-json-pointer", R"((0|[1-9]\d*)(#|)" + pointer + ")"},
      {"byte", base64},
      {"base64", base64},
      // pydantic's own.
      {"base64url", R"(([\w-]{4})*([\w-]{2}==|[\w-]{3}=)?)"},
      {"fraction", R"(-?\d+(/[1-9]\d*|\.\d+)?)"},
      {"ipvanyaddress", ipv4 + "|" + ipv6},
      {"ipv4interface", ipv4_interface},
      {"ipv6interface", ipv6_interface},
      {"ipvanyinterface", ipv4_interface + "|" + ipv6_interface},
      {"ipv4network", ipv4_network_pattern(octet)},
      {"ipv6network", ipv6_network_pattern()},
      {"ipvanynetwork", ipv4_network_pattern(octet) + "|" + ipv6_network_pattern()},
      {"multi-host-uri", uri},
      {"name-email", email + R"(|[\w'-]+( [\w'-]+)* <)" + email + ">"}};
  for (const char* version : {"1", "3", "4", "5", "6", "7", "8"}) {
    patterns.emplace(std::string("uuid") + version, uuid_pattern(version, "[89ABab]"));
  }
  // OpenAPI and pydantic write these, which say what a string is for and not what it looks like.
  for (const char* use : {"password", "binary", "path", "file-path", "directory-path"}) {
    patterns.emplace(use, ".*");
  }
  return patterns;
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  static const auto kPatterns = make_format_patterns();
  const auto found = kPatterns.find(format);
  return found == kPatterns.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace foveal
