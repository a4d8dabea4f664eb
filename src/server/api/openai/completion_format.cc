// The replies of /v1/completions.

#include <unordered_set>
#include <utility>

#include "base/utf8.h"
#include "server/api/openai/reply_format.h"

namespace foveal {
namespace {

class CompletionFormat : public ReplyFormat {
 public:
  CompletionFormat(ReplyOptions options, const Tokenizer& tokenizer)
      : ReplyFormat({"cmpl-", "text_completion", "text_completion"}, std::move(options),
                    tokenizer) {}

 private:
  /// A token in the logprobs; a prompt's first has none.
  struct Place {
    std::string name;
    const Logprobs* logprobs;
  };

  void write_choice(JsonWriter& json, const ChoiceDelta& choice,
                    const PreparedPrompt& prompt) const override {
    Progress progress;
    write_delta(json, choice, prompt, progress);
    write_prompt_logprobs(json, choice);
  }

  void write_extras(JsonWriter& /*json*/, const Reply& /*reply*/) const override {}

  void write_events(std::string& out, ChoiceDelta delta, const PreparedPrompt& prompt,
                    Progress& progress) const override {
    JsonWriter json = begin_event(out, delta.index);
    write_delta(json, delta, prompt, progress);
    end_event(out, json.end_object().end_list(), prompt, progress);
  }

  void write_delta(JsonWriter& json, const ChoiceDelta& delta, const PreparedPrompt& prompt,
                   Progress& progress) const {
    const bool echoes = options().echo && !progress.opened;
    json.key("text").text(echoes ? prompt.text + delta.text : delta.text).key("logprobs");
    if (options().logprobs) {
      write_logprobs(json, places_of(delta, echoes ? prompt.prompt.get() : nullptr), progress);
    } else {
      json.null();
    }
    write_ending(json, delta);
    write_token_ids(json, "token_ids", delta.tokens);
    if (!progress.opened) write_token_ids(json, "prompt_token_ids", prompt.prompt->tokens);
  }

  std::vector<Place> places_of(const ChoiceDelta& delta, const Prompt* echoed) const {
    std::vector<Place> places;
    const auto add = [&](const std::vector<Logprobs>& list) {
      for (const Logprobs& place : list) places.push_back({token_name(place.chosen.token), &place});
    };
    if (echoed) {
      places.push_back({token_name(echoed->tokens.front()), nullptr});
      add(delta.prompt_logprobs);
    }
    add(delta.logprobs);
    return places;
  }

  void write_logprobs(JsonWriter& json, const std::vector<Place>& places,
                      Progress& progress) const {
    json.begin_object().key("text_offset").begin_list();
    for (const Place& place : places) {
      json.integer(progress.text_offset);
      progress.text_offset += static_cast<int64_t>(utf8::count_characters(place.name));
    }
    json.end_list().key("token_logprobs").begin_list();
    for (const Place& place : places) {
      place.logprobs ? write_logprob(json, place.logprobs->chosen.logprob) : void(json.null());
    }
    json.end_list().key("tokens").begin_list();
    for (const Place& place : places) json.text(place.name);
    json.end_list().key("top_logprobs").begin_list();
    for (const Place& place : places) {
      place.logprobs ? write_top(json, *place.logprobs) : void(json.null());
    }
    json.end_list().end_object();
  }

  /// Tokens that are only part of a character all decode to one name. Keys must be unique, so the
  /// likeliest of them keeps it.
  void write_top(JsonWriter& json, const Logprobs& logprobs) const {
    std::unordered_set<std::string> names;
    const auto write_entry = [&](const Logprobs::Entry& entry) {
      const auto [name, is_new] = names.insert(token_name(entry.token));
      if (is_new) write_logprob(json.key(*name), entry.logprob);
    };
    json.begin_object();
    for (const Logprobs::Entry& entry : logprobs.top) write_entry(entry);
    write_entry(logprobs.chosen);
    json.end_object();
  }
};

}  // namespace

std::unique_ptr<ReplyFormat> make_completion_format(ReplyOptions options,
                                                    const Tokenizer& tokenizer) {
  return std::make_unique<CompletionFormat>(std::move(options), tokenizer);
}

}  // namespace foveal
