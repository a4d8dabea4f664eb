#include "server/api/openai/reply_format.h"

#include <ctime>
#include <utility>

namespace foveal {
namespace {

constexpr size_t kUsualEventBytes = 320;

void write_media_tokens(JsonWriter& json, const Usage& usage) {
  if (usage.image_tokens + usage.video_tokens == 0) {
    json.null();
    return;
  }
  json.begin_object();
  if (usage.image_tokens > 0) json.key("image").integer(usage.image_tokens);
  if (usage.video_tokens > 0) json.key("video").integer(usage.video_tokens);
  json.end_object();
}

}  // namespace

ReplyFormat::ReplyFormat(const Names& names, ReplyOptions options, const Tokenizer& tokenizer)
    : options_(std::move(options)), tokenizer_(&tokenizer) {
  const std::time_t created = std::time(nullptr);
  const auto write_head = [&](std::string& out, std::string_view object) {
    JsonWriter json(out);
    json.key("id").text(std::string(names.id_prefix) + options_.request_id);
    json.key("object").text(object).key("created").integer(created);
    json.key("model").text(options_.model);
  };
  write_head(reply_head_, names.object);
  write_head(chunk_head_, names.chunk_object);
}

std::string ReplyFormat::whole(const Reply& reply) const {
  std::string out;
  JsonWriter json(out);
  json.begin_object().raw(reply_head_).key("choices").begin_list();
  for (const ChoiceDelta& choice : reply.choices) {
    json.begin_object().key("index").integer(choice.index);
    write_choice(json, choice, reply.prompts[choice.prompt]);
    json.end_object();
  }
  json.end_list().key("service_tier").null().key("system_fingerprint").null();
  write_usage(json, reply.usage, true);
  write_extras(json, reply);
  write_metrics(json.key("kv_transfer_params").null(), reply.usage);
  write_media_report(json, reply.prompts.front().media_report);
  json.end_object();
  return out;
}

std::string ReplyFormat::events(ChoiceDelta delta, const PreparedPrompt& prompt) {
  if (delta.index >= std::ssize(progress_)) progress_.resize(delta.index + 1);
  Progress& progress = progress_[delta.index];
  progress.tokens += std::ssize(delta.tokens);
  progress.reasoning_tokens += delta.reasoning_tokens;
  std::string out;
  out.reserve(kUsualEventBytes);
  write_events(out, std::move(delta), prompt, progress);
  progress.opened = true;
  return out;
}

std::string ReplyFormat::usage_event(const Usage& usage) const {
  if (!options_.include_usage) return {};
  std::string out = "data: ";
  JsonWriter json(out);
  json.begin_object().raw(chunk_head_).key("choices").begin_list().end_list();
  write_usage(json, usage, true);
  if (options_.metrics) write_metrics(json, usage);
  json.end_object();
  return out + "\n\n";
}

JsonWriter ReplyFormat::begin_event(std::string& out, int choice) const {
  out += "data: ";
  JsonWriter json(out);
  json.begin_object().raw(chunk_head_).key("choices").begin_list();
  json.begin_object().key("index").integer(choice);
  return json;
}

void ReplyFormat::end_event(std::string& out, JsonWriter& json, const PreparedPrompt& prompt,
                            const Progress& progress) const {
  if (options_.continuous_usage_stats) {
    write_usage(json,
                {.prompt_tokens = prompt.prompt->size(),
                 .completion_tokens = progress.tokens,
                 .reasoning_tokens = progress.reasoning_tokens},
                false);
  }
  json.end_object();
  out += "\n\n";
}

std::string ReplyFormat::token_name(TokenId id) const {
  return logprob_token_name(id, *tokenizer_, options_.return_tokens_as_token_ids);
}

void ReplyFormat::write_ending(JsonWriter& json, const ChoiceDelta& delta) {
  if (!delta.ending) {
    json.key("finish_reason").null();
    return;
  }
  json.key("finish_reason").text(name_of(delta.ending->reason)).key("stop_reason");
  if (const auto* text = std::get_if<std::string>(&delta.ending->stop)) {
    json.text(*text);
  } else if (const auto* id = std::get_if<TokenId>(&delta.ending->stop)) {
    json.integer(*id);
  } else {
    json.null();
  }
}

/// Unless ids were asked for, a whole reply says null and a chunk says nothing.
void ReplyFormat::write_token_ids(JsonWriter& json, std::string_view key,
                                  const std::vector<TokenId>& ids) const {
  if (options_.return_token_ids) {
    json.key(key).token_ids(ids);
  } else if (!options_.stream) {
    json.key(key).null();
  }
}

void ReplyFormat::write_prompt_logprobs(JsonWriter& json, const ChoiceDelta& choice) const {
  json.key("prompt_logprobs");
  if (!options_.prompt_logprobs) {
    json.null();
    return;
  }
  const auto write_entry = [&](const Logprobs::Entry& entry, int64_t rank) {
    json.key(std::to_string(entry.token)).begin_object();
    write_logprob(json.key("logprob"), entry.logprob);
    json.key("rank").integer(rank).key("decoded_token").text(tokenizer_->bytes(entry.token));
    json.end_object();
  };
  json.begin_list().null();  // Nothing predicts the first token.
  for (const Logprobs& place : choice.prompt_logprobs) {
    json.begin_object();
    write_entry(place.chosen, place.rank);
    for (int i = 0; i < std::ssize(place.top); ++i) {
      if (place.top[i].token != place.chosen.token) write_entry(place.top[i], i + 1);
    }
    json.end_object();
  }
  json.end_list();
}

void ReplyFormat::write_usage(JsonWriter& json, const Usage& usage, bool is_final) const {
  json.key("usage").begin_object().key("prompt_tokens").integer(usage.prompt_tokens);
  json.key("total_tokens").integer(usage.prompt_tokens + usage.completion_tokens);
  json.key("completion_tokens").integer(usage.completion_tokens);
  if (is_final) {
    json.key("prompt_tokens_details");
    if (options_.prompt_tokens_details) {
      json.begin_object().key("cached_tokens").integer(usage.cached_tokens);
      json.key("created_cache_tokens").integer(usage.created_cache_tokens);
      json.key("multimodal_tokens");
      write_media_tokens(json, usage);
      json.end_object();
    } else {
      json.null();
    }
  }
  if (is_final || options_.is_parsed) {
    json.key("completion_tokens_details").begin_object();
    json.key("reasoning_tokens").integer(usage.reasoning_tokens);
    if (usage.prediction_tokens) {
      const int64_t accepted = usage.accepted_prediction_tokens;
      json.key("accepted_prediction_tokens").integer(accepted);
      json.key("rejected_prediction_tokens").integer(*usage.prediction_tokens - accepted);
    }
    json.end_object();
  }
  json.end_object();
}

void ReplyFormat::write_metrics(JsonWriter& json, const Usage& usage) const {
  json.key("metrics");
  options_.metrics ? write_timings(json, usage, options_.stream) : void(json.null());
}

}  // namespace foveal
