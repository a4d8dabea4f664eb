#pragma once

#include "chat/output/reply.h"
#include "server/api/json_writer.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {

/// Writes -9999 for no probability, since JSON has no infinity.
void write_logprob(JsonWriter& json, float logprob);

/// A token as logprobs name it; valid UTF-8.
std::string logprob_token_name(TokenId id, const Tokenizer& tokenizer, bool as_id);

/// One token's `{token, logprob, bytes, top_logprobs}`.
void write_token_logprobs(JsonWriter& json, const Logprobs& place, const Tokenizer& tokenizer,
                          bool tokens_as_ids);

}  // namespace foveal
