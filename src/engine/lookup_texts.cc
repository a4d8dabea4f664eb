#include "engine/lookup_texts.h"

#include <utility>

namespace foveal {
namespace {

std::shared_ptr<const IndexedText> index_of(std::vector<TokenId> tokens, const ModelInfo& model) {
  if (tokens.empty()) return nullptr;
  // A tokenizer may know ids that the model cannot embed.
  for (TokenId& token : tokens) {
    if (token >= model.vocabulary) token = IndexedText::kGap;
  }
  return std::make_shared<const IndexedText>(std::move(tokens));
}

std::vector<TokenId> without_placeholders(const Prompt& prompt) {
  std::vector<TokenId> tokens;
  auto next = prompt.tokens.begin();
  for (const MediaSpan& span : prompt.spans) {
    tokens.insert(tokens.end(), next, prompt.tokens.begin() + span.start);
    tokens.push_back(IndexedText::kGap);
    next = prompt.tokens.begin() + span.end();
  }
  tokens.insert(tokens.end(), next, prompt.tokens.end());
  return tokens;
}

/// A model joins a page's lines into paragraphs, so each run of white space becomes one space.
std::string text_of_pages(const Prompt& prompt) {
  std::string text;
  for (const auto& item : prompt.media) {
    if (text.size() + item->text_layer.size() > kMaxLookupBytes) break;
    bool starts_word = true;
    for (const char byte : item->text_layer) {
      const bool blank = byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
      if (std::exchange(starts_word, blank) && !blank) text += ' ';
      if (!blank) text += byte;
    }
  }
  return text;
}

}  // namespace

std::vector<LookupTexts> index_lookup_texts(std::span<const Engine::Submission> submissions,
                                            const ModelInfo& model) {
  std::vector<LookupTexts> all(submissions.size());
  if (model.max_drafts == 0) return all;
  for (size_t i = 0; i < all.size(); ++i) {
    const Prompt& prompt = *submissions[i].prompt;
    const auto& prediction = submissions[i].params.prediction;
    LookupTexts& texts = all[i];
    if (i > 0) texts = all[i - 1];
    if (i == 0 || submissions[i].prompt != submissions[i - 1].prompt) {
      texts.prompt = index_of(without_placeholders(prompt), model);
      const std::string pages = text_of_pages(prompt);
      texts.pages =
          pages.empty() ? nullptr : index_of(model.tokenizer->encode(pages, false), model);
    }
    if (i == 0 || prediction != submissions[i - 1].params.prediction) {
      texts.prediction = prediction ? index_of(*prediction, model) : nullptr;
    }
  }
  return all;
}

}  // namespace foveal
