// tokenizer_probe FOLDER answers each line of standard input with one line. Text travels as hex.
//
//   encode ADD_SPECIAL TEXT   ids
//   decode SKIP_SPECIAL IDS   text
//   stream SKIP_SPECIAL IDS   the pieces, each followed by a comma
//   find 0 TEXT               id or -1
//   facts                     the size and the end token or -1

#include <cstdio>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/text_stream.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {
namespace {

constexpr std::string_view kDigits = "0123456789abcdef";

std::string as_hex(std::string_view bytes) {
  std::string hex;
  for (const unsigned char byte : bytes) hex += {kDigits[byte / 16], kDigits[byte % 16]};
  return hex;
}

std::string take_text(std::istream& line) {
  std::string hex;
  line >> hex;
  std::string text;
  for (size_t i = 0; i < hex.size(); i += 2) {
    text += static_cast<char>(kDigits.find(hex[i]) * 16 + kDigits.find(hex[i + 1]));
  }
  return text;
}

std::vector<TokenId> take_ids(std::istream& line) {
  std::vector<TokenId> ids;
  for (TokenId id = 0; line >> id;) ids.push_back(id);
  return ids;
}

std::string answer(const Tokenizer& tokenizer, std::istringstream line) {
  std::string command;
  bool option = false;
  line >> command >> option;
  std::ostringstream out;
  if (command == "encode") {
    for (const TokenId id : tokenizer.encode(take_text(line), option)) out << id << ' ';
  } else if (command == "decode") {
    out << as_hex(tokenizer.decode(take_ids(line), option));
  } else if (command == "stream") {
    TextStream stream(tokenizer, option);
    for (const TokenId id : take_ids(line)) out << as_hex(stream.push(id)) << ',';
    out << as_hex(stream.finish()) << ',';
  } else if (command == "find") {
    out << tokenizer.find(take_text(line)).value_or(-1);
  } else {
    out << tokenizer.size() << ' ' << tokenizer.end_token().value_or(-1);
  }
  return out.str();
}

}  // namespace
}  // namespace foveal

int main(int /*argc*/, char** argv) {
  try {
    const foveal::Tokenizer tokenizer(argv[1]);
    std::ifstream input("/dev/stdin");
    for (std::string line; std::getline(input, line);) {
      std::puts(foveal::answer(tokenizer, std::istringstream(line)).c_str());
    }
  } catch (const foveal::Error& error) {
    const bool is_load_error = dynamic_cast<const foveal::LoadError*>(&error) != nullptr;
    std::fprintf(stderr, "%s: %s\n", is_load_error ? "LoadError" : "RequestError", error.what());
    return 1;
  }
}
