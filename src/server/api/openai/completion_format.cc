// The replies of /v1/completions.

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/utf8.h"
#include "server/api/openai/reply_format.h"
#include "text/tokenizer/text_stream.h"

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
    TokenId token;
    const Logprobs* logprobs;
    std::string unfinished;  // The start of a character, which the tokens before it left.
    std::string name;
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
    // As in vLLM, a prompt that is returned as ids is not repeated as text.
    const bool echoes = options().echo && !options().return_token_ids && !progress.opened;
    json.key("text").text(echoes ? prompt.text + delta.text : delta.text).key("logprobs");
    if (options().logprobs) {
      write_logprobs(json, places_of(delta, echoes ? &prompt : nullptr), progress);
    } else {
      json.null();
    }
    write_ending(json, delta);
    write_token_ids(json, "token_ids", delta.tokens);
    if (!progress.opened) write_token_ids(json, "prompt_token_ids", prompt.prompt->tokens);
  }

  std::vector<Place> places_of(const ChoiceDelta& delta, const PreparedPrompt* echoed) const {
    std::vector<Place> places;
    const auto add = [&](const std::vector<Logprobs>& list) {
      for (const Logprobs& place : list) places.push_back({place.chosen.token, &place});
    };
    if (echoed) {
      places.push_back({echoed->prompt->tokens.front(), nullptr});
      add(delta.prompt_logprobs);
      // The text lacks what the tokenizer added, such as BOS, and the offsets must fit the text.
      const int size = static_cast<int>(places.size());
      places.resize(std::min(size, echoed->prompt->size() - echoed->added_after));
      places.erase(places.begin(), places.begin() + std::min(size, echoed->added_before));
    }
    add(delta.logprobs);
    return places;
  }

  /// A token is named by the characters that it completes, so that names and offsets fit the text.
  /// `unfinished` holds the bytes left over before it, and then those left over after it.
  std::string name_after(std::string& unfinished, TokenId token) const {
    if (options().return_tokens_as_token_ids) return token_name(token);
    const std::string bytes = unfinished.append(tokenizer().bytes(token));
    const size_t whole = bytes.size() - utf8::unfinished_suffix(bytes);
    unfinished.erase(0, whole);
    return to_valid_utf8(std::string_view(bytes).substr(0, whole));
  }

  void write_logprobs(JsonWriter& json, std::vector<Place> places, Progress& progress) const {
    for (Place& place : places) {
      place.unfinished = progress.unfinished;
      place.name = name_after(progress.unfinished, place.token);
    }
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
      place.logprobs ? write_top(json, place) : void(json.null());
    }
    json.end_list().end_object();
  }

  /// The chosen token comes first, as in vLLM. Tokens that complete no character all have an
  /// empty name. Keys must be unique, so the chosen or else the likeliest gives its value.
  void write_top(JsonWriter& json, const Place& place) const {
    const Logprobs& logprobs = *place.logprobs;
    const std::string& chosen = place.name;
    std::unordered_set<std::string> names = {chosen};
    std::vector<std::pair<const std::string*, float>> others;
    for (const Logprobs::Entry& entry : logprobs.top) {
      std::string unfinished = place.unfinished;
      const auto [name, is_new] = names.insert(name_after(unfinished, entry.token));
      if (is_new) others.emplace_back(&*name, entry.logprob);
    }
    write_logprob(json.begin_object().key(chosen), logprobs.chosen.logprob);
    for (const auto& [name, logprob] : others) write_logprob(json.key(*name), logprob);
    json.end_object();
  }
};

}  // namespace

std::unique_ptr<ReplyFormat> make_completion_format(ReplyOptions options,
                                                    const Tokenizer& tokenizer) {
  return std::make_unique<CompletionFormat>(std::move(options), tokenizer);
}

}  // namespace foveal
