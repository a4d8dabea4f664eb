#include "python/events.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/keywords.h"
#include "cli/usage_error.h"

namespace foveal::python {
namespace {

/// For each place, `[token, logprob, rank, text]` of the chosen token and then of the likeliest.
Json describe_logprobs(const std::vector<Logprobs>& places, const Tokenizer& tokenizer) {
  Json described = Json::array();
  for (const Logprobs& place : places) {
    Json& entries = described.emplace_back(Json::array());
    const auto add = [&](const Logprobs::Entry& entry, int rank) {
      entries.push_back({entry.token, entry.logprob, rank, tokenizer.bytes(entry.token)});
    };
    add(place.chosen, place.rank);
    for (int i = 0; i < std::ssize(place.top); ++i) {
      if (place.top[i].token != place.chosen.token) add(place.top[i], i + 1);
    }
  }
  return described;
}

Json describe_choice(const ChoiceDelta& delta, const Tokenizer& tokenizer) {
  Json choice = {{"index", delta.index}, {"text", delta.text}};
  choice["tokens"] = delta.tokens;
  choice["logprobs"] = describe_logprobs(delta.logprobs, tokenizer);
  if (!delta.pooled.empty()) choice["pooled"] = delta.pooled;
  if (delta.index == 0)
    choice["prompt_logprobs"] = describe_logprobs(delta.prompt_logprobs, tokenizer);
  if (!delta.ending) return choice;
  choice["finish_reason"] = name_of(delta.ending->reason);
  if (const auto* text = std::get_if<std::string>(&delta.ending->stop))
    choice["stop_reason"] = *text;
  if (const auto* token = std::get_if<TokenId>(&delta.ending->stop)) choice["stop_reason"] = *token;
  return choice;
}

Json describe_finish(const PendingEvent& pending) {
  const Usage& usage = *pending.usage;
  Json finish = {{"cached_tokens", usage.cached_tokens},
                 {"created_cache_tokens", usage.created_cache_tokens}};
  if (usage.prediction_tokens) {
    const int64_t accepted = usage.accepted_prediction_tokens;
    finish["prediction"] = {accepted, *usage.prediction_tokens - accepted};
  }
  if (const std::optional<Timings>& timings = usage.timings) {
    const double last =
        std::chrono::duration<double>(pending.finish_time.time_since_epoch()).count();
    const double first = last - timings->generating;
    const double scheduled = first - timings->to_first_token;
    finish["times"] = {scheduled - timings->queued, scheduled, first, last};
  }
  return finish;
}

}  // namespace

Json describe_error(const std::exception_ptr& error) {
  const auto describe = [](const char* message, bool is_callers) {
    return Json{{"message", cli::spell_as_keywords(message)}, {"is_callers", is_callers}};
  };
  try {
    std::rethrow_exception(error);
  } catch (const RequestError& fault) {
    Json described = describe(fault.what(), fault.kind() != RequestError::Kind::kUnavailable);
    described["field"] = fault.field();
    return described;
  } catch (const LoadError& fault) {
    return describe(fault.what(), true);
  } catch (const cli::UsageError& fault) {
    return describe(fault.what(), true);
  } catch (const std::exception& fault) {
    return describe(fault.what(), false);
  }
}

Json describe_event(int64_t id, const PendingEvent& pending, const Tokenizer& tokenizer) {
  Json::object_t event;
  event.reserve(7);  // A growing object copies its members.
  event["id"] = id;
  if (pending.prompt) {
    event["prompt"] = pending.prompt->text;
    event["prompt_tokens"] = pending.prompt->prompt->tokens;
    if (pending.prompt->media_report) event["media"] = Json::parse(*pending.prompt->media_report);
  }
  Json& choices = event["choices"] = Json::array();
  for (const auto& [index, delta] : pending.choices) {
    choices.push_back(describe_choice(delta, tokenizer));
  }
  if (pending.usage) event["finish"] = describe_finish(pending);
  if (pending.error) event["error"] = describe_error(pending.error);
  return event;
}

}  // namespace foveal::python
