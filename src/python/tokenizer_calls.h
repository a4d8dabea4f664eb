#pragma once

#include "base/json.h"
#include "chat/request/field.h"
#include "engine/engine.h"
#include "python/call_reader.h"

// What python/foveal/tokenizers.py asks for. Errors are RequestErrors.
namespace foveal::python {

/// Its folder, every token's spelling, the special ids, and the named tokens such as `eos_token`.
Json describe_tokenizer(const ModelInfo& model);

Json encode(const Tokenizer& tokenizer, const Field& arguments);
Json decode(const Tokenizer& tokenizer, const Field& arguments);

/// Gives the template its `variables` as they are, as transformers does.
Json render(const ModelInfo& model, CallReader& reader, const Field& arguments);

}  // namespace foveal::python
