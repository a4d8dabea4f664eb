#include "chat/pooling/pooling_prompts.h"

#include <utf8proc.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/utf8.h"
#include "engine/validation.h"
#include "text/jinja/unicode.h"

namespace foveal {
namespace {

constexpr std::string_view kOpensTurn = "<|im_start|>";
constexpr std::string_view kClosesTurn = "<|im_end|>";
constexpr std::string_view kEmbeddingInstruction = "Represent the user's input.";
constexpr std::string_view kJudgeOpening =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: ";

/// What follows kJudgeOpening in a reranker's prompt.
struct JudgePrompt {
  std::string_view default_instruction;
  std::string_view before_query;
  std::string_view before_document;
  std::string_view closing;
};

constexpr JudgePrompt kTextJudge = {
    "Given a web search query, retrieve relevant passages that answer the query",
    "\n<Query>: ", "\n<Document>: ", "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"};
constexpr JudgePrompt kVisionJudge = {
    "Given a search query, retrieve relevant candidates that answer the query.",
    "<Query>:", "\n<Document>:", "<|im_end|>\n<|im_start|>assistant\n"};

std::shared_ptr<const Renderer> make_joiner(const ModelInfo& model, ChatOptions options) {
  if (!model.pooling) return nullptr;
  options.chat_template_content_format = ContentFormat::kOpenAi;
  const std::string source = fmt::format(
      "{{% for message in messages %}}{{% for part in message.content %}}"
      "{{% if part.type == 'image' %}}{}{{% elif part.type == 'video' %}}{}"
      "{{% else %}}{{{{ part.text }}}}{{% endif %}}{{% endfor %}}{{% endfor %}}",
      model.media ? model.media->image_text() : "", model.media ? model.media->video_text() : "");
  return std::make_shared<const Renderer>(model, options, source);
}

/// Templates written for vLLM may take the instruction as a variable, and not as a system message.
bool shows_instruction_variable(const ChatTemplate& score_template) {
  constexpr std::string_view kSought = "TextOfTheTriedInstruction";
  Json variables = {{"instruction", kSought}};
  for (const char* role : {"query", "document"}) {
    variables["messages"].push_back({{"role", role}, {"content", "other"}});
  }
  try {
    return score_template.render(variables, false).text.find(kSought) != std::string::npos;
  } catch (const RequestError&) {
    return false;
  }
}

bool is_in_template(std::string_view text) { return text.starts_with(kOpensTurn); }

void mark_text_to_cut(Message& message) {
  for (Part& part : message.parts) part.may_be_cut = part.kind == Part::Kind::kText;
}

/// Keeps the last end of a turn, and what follows it, from truncation.
void spare_closing(std::vector<Part>& parts) {
  if (parts.empty() || parts.back().kind != Part::Kind::kText) return;
  Part closing = parts.back();
  const size_t start = closing.content.rfind(kClosesTurn);
  if (start == std::string_view::npos) return;
  parts.back().content = closing.content.substr(0, start);
  closing.content.remove_prefix(start);
  closing.may_be_cut = false;
  parts.push_back(std::move(closing));
}

/// As Qwen3-VL-Embedding's own code writes an instruction.
std::string as_sentence(std::string_view instruction) {
  std::string text(jinja::strip(instruction));
  if (text.empty()) return text;
  const auto code = static_cast<utf8proc_int32_t>(utf8::last_character(text).code);
  if (utf8proc_category_string(code)[0] != 'P') text += '.';
  return text;
}

/// A plain prompt's media go where its text has their placeholders. If it has none, they go first:
/// videos, then images.
std::vector<Part> parts_of_plain(const PlainPrompt& prompt, const ModelInfo& model) {
  std::string_view text = std::get<std::string_view>(prompt.content);
  std::vector<Part> media = prompt.media;
  std::ranges::stable_partition(media,
                                [](const Part& part) { return part.kind == Part::Kind::kVideo; });
  const auto placeholder_of = [&](const Part& part) {
    return shown_kind(part, model) == Part::Kind::kImage ? model.media->image_text()
                                                         : model.media->video_text();
  };
  const bool has_places = !media.empty() && model.media &&
                          (text.find(model.media->image_marker()) != std::string_view::npos ||
                           text.find(placeholder_of(media.front())) != std::string_view::npos);
  std::vector<Part> parts;
  while (has_places && !media.empty()) {
    const auto place_of = [&](const Part& part) { return text.find(placeholder_of(part)); };
    const auto next = std::ranges::min_element(media, {}, place_of);
    const size_t place = place_of(*next);
    if (place == std::string_view::npos) {
      throw bad_value(prompt.field, "has no placeholder for {}; write {} once for each, or none",
                      next->field, placeholder_of(*next));
    }
    if (place > 0) parts.push_back({.content = text.substr(0, place)});
    text.remove_prefix(place + placeholder_of(*next).size());
    parts.push_back(*next);
    media.erase(next);
  }
  if (has_places && text.find(model.media->image_marker()) != std::string_view::npos) {
    throw bad_value(prompt.field, "has more placeholders than images; write one for each, or none");
  }
  parts.insert(parts.end(), media.begin(), media.end());
  parts.push_back({.content = text});
  return parts;
}

}  // namespace

PoolingPrompts::PoolingPrompts(const ModelInfo& model, const ChatOptions& options)
    : model_(&model), joiner_(make_joiner(model, options)) {}

std::optional<PartTruncation> PoolingPrompts::compose(PromptRequest& request,
                                                      GenerationParams& params) const {
  using enum PoolingParams::Task;
  const PoolingParams& pooling = *params.pooling;
  const std::optional<PoolingInfo>& info = model_->pooling;
  if (!info || info->is_reranker() == (pooling.task == kEmbed)) throw wrong_task(*model_);
  if (pooling.dimensions) info->check_dimensions(*pooling.dimensions);
  params.sampling.pools = true;
  params.max_tokens = 0;
  request.add_special_tokens = pooling.add_special_tokens.value_or(pooling.task == kEmbed);
  if (pooling.task == kEmbed) compose_embedding(request, pooling);
  if (pooling.task == kScore) compose_score(request, pooling);
  if (pooling.task == kClassify) take_as_sent(request, pooling);

  if (!request.conversation || !request.truncate_prompt_tokens) return std::nullopt;
  const int asked = *std::exchange(request.truncate_prompt_tokens, std::nullopt);
  const int most = model_->max_model_len;
  PartTruncation truncation(*model_->tokenizer,
                            asked == PromptRequest::kToFit ? most : std::min(asked, most),
                            request.truncate_right, request.truncate_field);
  truncation.cut_roughly(*request.conversation);
  return truncation;
}

void PoolingPrompts::compose_embedding(PromptRequest& request, const PoolingParams& params) const {
  using enum PoolingInfo::Style;
  const PoolingInfo& info = *model_->pooling;
  const bool has_messages = request.conversation.has_value();
  if (!has_messages) {
    const auto* text = std::get_if<std::string_view>(&request.plain_prompts.at(0).content);
    if (!text || is_in_template(*text)) return take_as_sent(request, params);
    make_users_message(request);
  }
  Conversation& conversation = *request.conversation;
  std::vector<Message>& messages = conversation.messages;
  for (Message& message : messages) {
    if (message.role == "user") mark_text_to_cut(message);
  }
  const bool has_system = messages.front().role == "system";
  if (params.instruction && (has_system || info.style == kPlain)) {
    throw bad_value("instruction", "{}",
                    has_system
                        ? "cannot be sent beside a system message; send one of them"
                        : "has no known place in this model's prompt; write it in the input");
  }
  if (info.style == kQwen3VlEmbedding) return compose_chat_embedding(request, params);
  if (info.style == kPlain && has_messages) {  // The chat template's, as in vLLM.
    conversation.add_generation_prompt = conversation.add_generation_prompt.value_or(false);
    request.add_special_tokens = params.add_special_tokens.value_or(false);
    return;
  }
  if (messages.size() != (has_system ? 2 : 1) || messages.back().role != "user") {
    throw bad_value(conversation.field,
                    "must be one user message, which a system message may precede, since this "
                    "model was not trained on chats");
  }
  if (conversation.add_generation_prompt == true) {
    throw bad_value("add_generation_prompt", "must be false, since this model's prompt is no chat");
  }
  for (const Part& part : messages.front().parts) {
    if (part.kind != Part::Kind::kText) joiner_->check_media({&part, 1});
  }
  const std::string instruction =
      has_system ? messages.front().text() : std::string(params.instruction.value_or(""));
  std::vector<Part> parts = std::move(messages.back().parts);
  parts.insert(parts.begin(),
               Part{.content = instruction.empty() ? info.default_prompt
                                                   : request.keep(fmt::format(
                                                         "Instruct: {}\nQuery:", instruction))});
  join(request, std::move(parts));
}

void PoolingPrompts::compose_chat_embedding(PromptRequest& request,
                                            const PoolingParams& params) const {
  Conversation& conversation = *request.conversation;
  std::vector<Message>& messages = conversation.messages;
  if (messages.front().role != "system") {
    std::string_view text = request.keep(as_sentence(params.instruction.value_or("")));
    if (text.empty()) text = model_->pooling->default_prompt;
    if (text.empty()) text = kEmbeddingInstruction;
    messages.insert(
        messages.begin(),
        Message{.role = "system", .field = "instruction", .parts = {Part{.content = text}}});
  }
  // The model reads its vector inside the assistant's turn, which vLLM's users open themselves.
  if (messages.back().role == "assistant" && !conversation.add_generation_prompt) {
    conversation.continue_final_message = conversation.continue_final_message.value_or(true);
  }
}

void PoolingPrompts::compose_score(PromptRequest& request, const PoolingParams& params) const {
  const PoolingInfo& info = *model_->pooling;
  std::vector<Message>& messages = request.conversation->messages;
  const Message& query = messages.at(0);
  Message& document = messages.at(1);
  mark_text_to_cut(document);
  std::vector<Part> parts = query.parts;
  const std::string_view instruction = params.instruction.value_or("");

  if (parts.at(0).kind == Part::Kind::kText && is_in_template(parts[0].content)) {
    if (params.instruction) {
      throw bad_value("instruction", "cannot be added to a query that is already in the template");
    }
    parts.insert(parts.end(), document.parts.begin(), document.parts.end());
    spare_closing(parts);
  } else if (request.renderer || info.style == PoolingInfo::Style::kScoreTemplate) {
    const std::string_view text = instruction.empty() ? info.default_prompt : instruction;
    if (text.empty()) return;
    if (!request.renderer && shows_instruction_variable(*model_->chat_template)) {
      const Json*& kwargs = request.conversation->chat_template_kwargs;
      Json with_instruction = kwargs ? *kwargs : Json::object();
      with_instruction["instruction"] = text;
      kwargs = &request.keep(std::move(with_instruction));
      return;
    }
    messages.insert(
        messages.begin(),
        Message{.role = "system", .field = "instruction", .parts = {Part{.content = text}}});
    return;
  } else {
    const JudgePrompt& judge =
        info.style == PoolingInfo::Style::kQwen3VlReranker ? kVisionJudge : kTextJudge;
    const std::string& opening = request.keep(fmt::format(
        "{}{}{}", kJudgeOpening, instruction.empty() ? judge.default_instruction : instruction,
        judge.before_query));
    parts.insert(parts.begin(), Part{.content = opening});
    parts.push_back({.content = judge.before_document});
    parts.insert(parts.end(), document.parts.begin(), document.parts.end());
    parts.push_back({.content = judge.closing});
  }
  join(request, std::move(parts));
}

void PoolingPrompts::take_as_sent(PromptRequest& request, const PoolingParams& params) const {
  const PlainPrompt& prompt = request.plain_prompts.at(0);
  if (params.instruction) {
    throw bad_value("instruction",
                    "cannot be added to token ids, or to text that is already in the template");
  }
  const auto* text = std::get_if<std::string_view>(&prompt.content);
  if (!text) return;
  if (!is_in_template(*text) && model_->pooling->style != PoolingInfo::Style::kScoreTemplate) {
    throw bad_value(prompt.field,
                    "must be the reranker's whole prompt, from {} on; to have that built, score a "
                    "query and a document",
                    kOpensTurn);
  }
  if (!request.truncate_prompt_tokens || !prompt.media.empty()) return;
  // Truncation spares all up to the line that opens the last turn before the reply.
  const size_t turn = text->rfind(kOpensTurn, text->rfind(kClosesTurn));
  const size_t start = turn == std::string_view::npos ? 0 : text->find('\n', turn) + 1;
  std::vector<Part> parts = {{.content = text->substr(0, start)},
                             {.content = text->substr(start), .may_be_cut = true}};
  spare_closing(parts);
  make_users_message(request);
  join(request, std::move(parts));
}

/// Turns the request's plain text into a conversation of one message.
void PoolingPrompts::make_users_message(PromptRequest& request) const {
  const PlainPrompt prompt = std::move(request.plain_prompts.at(0));
  request.plain_prompts.clear();
  joiner_->check_media(prompt.media);
  request.conversation = {.messages = {Message{.role = "user",
                                               .field = prompt.field,
                                               .parts = parts_of_plain(prompt, *model_),
                                               .has_list = true}},
                          .field = prompt.field,
                          .mm_processor_kwargs = prompt.mm_processor_kwargs};
}

/// Makes `parts` the whole prompt.
void PoolingPrompts::join(PromptRequest& request, std::vector<Part> parts) const {
  Conversation& conversation = *request.conversation;
  conversation.messages = {Message{
      .role = "user", .field = conversation.field, .parts = std::move(parts), .has_list = true}};
  conversation.continue_final_message = false;
  request.renderer = joiner_;
}

}  // namespace foveal
