#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/api/reply_writer.h"
#include "server/api/shared_fields.h"

// OpenAI's Responses API.

namespace foveal {

/// Lists of items that a request takes from the store. Either may be null.
struct StoredItems {
  std::shared_ptr<const Json> earlier;  // What `previous_response_id` stands for.
  std::shared_ptr<const Json> input;    // `input`, with each reference replaced by its item.
};

/// Whether an item of `input` only names, by its id, an item of an earlier response.
bool is_item_reference(const Field& item);

/// The fields that concern the store are left to the caller. Throws RequestError.
InferenceRequest read_responses_request(Body& body, const ServerSettings& server,
                                        const StoredItems& stored);

/// The settings that every response object repeats, as members of a JSON object. `sampling` is
/// what was read from `body`, with the defaults filled in.
std::string repeated_settings(Body& body, const SamplingParams& sampling);

/// A response as it stands when it begins or ends.
struct ResponseState {
  std::string_view status;  // A literal.
  std::string object;
  std::string output;  // The object's list of items.
};

struct ResponseSettings {
  std::string repeated;  // From `repeated_settings`.
  bool background = false;
  /// Set if the response is stored. It gets each state before the client does.
  std::function<void(ResponseState)> store;
};

std::unique_ptr<ReplyWriter> make_responses_writer(ReplyOptions options, ResponseSettings settings,
                                                   const Tokenizer& tokenizer);

}  // namespace foveal
