#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/utf8.h"
#include "text/tokenizer/text_stream.h"
#include "text/tokenizer/tokenizer_file.h"

namespace foveal {
namespace {

struct Token {
  std::string_view spelling;  // Empty where the vocabulary skips an id.
  std::string bytes;
  bool special = false;
};

}  // namespace

struct Tokenizer::Parts {
  TokenizerFile file;
  std::vector<Token> tokens;
  std::unordered_map<std::string_view, TokenId> added_ids;
  AddedTokenFinder in_raw_text;
  AddedTokenFinder in_normalized_text;

  explicit Parts(const std::filesystem::path& folder) : file(read_tokenizer_file(folder)) {
    tokens.reserve(file.model.vocabulary().size() + file.added_tokens.size());
    for (const auto& [spelling, id] : file.model.vocabulary()) define(id, spelling);
    // Like the tokenizers library, number the added tokens afresh, whatever ids the file gives.
    auto next_id = static_cast<TokenId>(file.model.vocabulary().size());
    for (const AddedToken& token : file.added_tokens) {
      const TokenId id = file.model.find(token.content).value_or(next_id);
      next_id = std::max(next_id, id + 1);
      add(token, id);
    }
    for (const auto* ids : {&file.prefix, &file.suffix}) {
      for (const TokenId id : *ids) {
        if (id < std::ssize(tokens)) continue;
        throw LoadError(
            "{}: post_processor adds the id {}, but there are only {} tokens; mend it or download "
            "it again",
            (folder / "tokenizer.json").string(), id, tokens.size());
      }
    }
  }

  void define(TokenId id, std::string_view spelling) {
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    tokens[id] = {spelling, file.decoder.bytes_of(spelling, false)};
  }

  void add(const AddedToken& token, TokenId id) {
    define(id, token.content);
    tokens[id].special = token.special;
    added_ids[token.content] = id;
    if (!token.normalized) {
      in_raw_text.add(token, id);
      return;
    }
    pipeline::run(file.normalizer, {token.content}, [&](pipeline::Piece piece) {
      AddedToken normalized = token;
      normalized.content = piece.text;
      in_normalized_text.add(normalized, id);
      tokens[id].bytes = file.decoder.bytes_of(piece.text, false);
    });
  }

  const Token& at(TokenId id) const {
    static const Token nothing;
    return id >= 0 && id < std::ssize(tokens) ? tokens[id] : nothing;
  }
};

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : parts_(std::make_unique<const Parts>(folder)) {}

Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (const size_t valid = utf8::valid_prefix(text); valid < text.size()) {
    throw bad_value("", "the text is not valid UTF-8 at byte {}: {}", valid,
                    quote(text.substr(valid), 16));
  }
  using pipeline::Piece;
  using pipeline::Sink;
  const TokenizerFile& file = parts_->file;
  std::vector<TokenId> ids;
  const std::function<void(TokenId)> on_token = [&](TokenId id) { ids.push_back(id); };
  const Sink merge = [&](Piece word) { file.model.encode(word.text, ids); };
  const Sink split_words = [&](Piece piece) { pipeline::run(file.pre_tokenizer, piece, merge); };
  const Sink split_normalized = [&](Piece piece) {
    parts_->in_normalized_text.split(piece, split_words, on_token);
  };
  const Sink normalize = [&](Piece piece) {
    pipeline::run(file.normalizer, piece, split_normalized);
  };

  if (add_special_tokens) ids = file.prefix;
  parts_->in_raw_text.split({.text = text, .opens_input = true}, normalize, on_token);
  if (add_special_tokens) ids.insert(ids.end(), file.suffix.begin(), file.suffix.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  const TokenDecoder& decoder = parts_->file.decoder;
  const auto is_shown = [&](TokenId id) {
    return !spelling(id).empty() && !(skip_special_tokens && is_special(id));
  };
  auto next = std::ranges::find_if(ids, is_shown);
  std::string text;
  if (next != ids.end()) {
    // Metaspace drops its marks from the first token.
    const std::string opening = decoder.bytes_of(spelling(*next), true);
    if (opening != decoder.bytes_of(spelling(*next), false)) {
      text = to_valid_utf8(opening);
      ++next;
    }
  }
  TextStream stream(*this, skip_special_tokens);
  for (; next != ids.end(); ++next) text += stream.push(*next);
  text += stream.finish();
  decoder.strip_start(text);
  return text;
}

int Tokenizer::size() const { return static_cast<int>(parts_->tokens.size()); }

std::optional<TokenId> Tokenizer::find(std::string_view spelling) const {
  const auto added = parts_->added_ids.find(spelling);
  return added != parts_->added_ids.end() ? added->second : parts_->file.model.find(spelling);
}

std::string_view Tokenizer::spelling(TokenId id) const { return parts_->at(id).spelling; }

std::string_view Tokenizer::bytes(TokenId id) const { return parts_->at(id).bytes; }

bool Tokenizer::is_special(TokenId id) const { return parts_->at(id).special; }

bool Tokenizer::is_fallback_byte(TokenId id) const {
  return parts_->file.decoder.fallback_byte(spelling(id)).has_value();
}

std::optional<TokenId> Tokenizer::end_token() const {
  const std::optional<std::string>& name = parts_->file.end_token;
  return name ? find(*name) : std::nullopt;
}

}  // namespace foveal
