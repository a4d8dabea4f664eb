#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "scheduler/request.h"

namespace foveal {

struct PreparedPrompt {
  std::shared_ptr<const Prompt> prompt;
  std::string text;      // If asked for. Media is not expanded in it.
  int video_tokens = 0;  // How many of its placeholder tokens are videos' rather than images'.
  std::vector<std::string> media_fields;  // Where the request has each of `prompt->media`.
  /// With `text`: the tokens that the tokenizer put before and after it, such as BOS.
  int added_before = 0;
  int added_after = 0;
  std::shared_ptr<const std::string> media_report;  // If asked for: a JSON list.
};

/// Why a choice ended.
struct Ending {
  enum class Reason { kStop, kLength, kAbort, kRepetition, kToolCalls };

  Reason reason = Reason::kStop;
  std::variant<std::monostate, std::string, TokenId> stop;  // Nothing for the model's end token.
};

/// As OpenAI's `finish_reason`.
std::string_view name_of(Ending::Reason reason);

/// A piece of a tool call. The first piece of each has its id and name.
struct ToolCall {
  int index = 0;  // Among its choice's calls. A call's pieces all come before the next call's.
  std::string id;
  std::string name;
  std::string arguments;  // The pieces add up to JSON text.
};

/// What one choice gained. A whole choice is the sum of its deltas.
struct ChoiceDelta {
  int index = 0;          // Among all choices: the first prompt's n, then the second's, and so on.
  int prompt = 0;         // The prompt that it continues.
  std::string reasoning;  // Within a delta the order is reasoning, text, calls.
  std::string text;
  std::vector<ToolCall> tool_calls;  // Pieces; once deltas are appended, one for each call.
  std::vector<TokenId> tokens;
  int reasoning_tokens = 0;               // Of those.
  int cached_tokens = 0;                  // Prompt tokens that the cache served.
  std::vector<Logprobs> logprobs;         // One for each token, if asked for.
  std::vector<Logprobs> prompt_logprobs;  // In the first delta: all prompt tokens but the first.
  std::vector<float> pooled;              // Of a pooling request: its embedding, or its one score.
  std::optional<Ending> ending;           // In the last delta.

  void append(ChoiceDelta next);
};

/// Where a request's time went, in seconds.
struct Timings {
  double queued = 0;                       // From admission to its first step.
  double to_first_token = 0;               // From its first step.
  double generating = 0;                   // From the first token to the last.
  std::optional<double> to_first_content;  // From its first step to text that is not reasoning.
};

/// Each prompt counts once, however many choices continue it.
struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t created_cache_tokens = 0;  // Of the prompt: computed, and left in the cache.
  int64_t image_tokens = 0;
  int64_t video_tokens = 0;
  int64_t completion_tokens = 0;
  int64_t reasoning_tokens = 0;  // Of those.
  /// Of a request with a prediction: its tokens, for every choice, and those that the choices have.
  std::optional<int64_t> prediction_tokens;
  int64_t accepted_prediction_tokens = 0;
  std::optional<Timings> timings;  // Of a request with one choice, if it has a token.
};

/// Receives one request's events: `on_start`, deltas, then `on_finish`; or `on_error` at any point,
/// and nothing after. Calls never overlap. Their thread serves every request, so keep them brief.
class ReplyListener {
 public:
  virtual ~ReplyListener() = default;

  /// The request was accepted.
  virtual void on_start(std::vector<PreparedPrompt> prompts) = 0;
  virtual void on_delta(ChoiceDelta delta) = 0;
  virtual void on_finish(const Usage& usage) = 0;

  /// Anything but a RequestError is a fault of the server.
  virtual void on_error(std::exception_ptr error) = 0;
};

/// Everything that a request produced.
struct Reply {
  std::vector<PreparedPrompt> prompts;
  std::vector<ChoiceDelta> choices;
  Usage usage;

  void add(ChoiceDelta delta);
};

}  // namespace foveal
