#pragma once

#include <string>

#include "chat/options.h"
#include "chat/render/prompt_tokens.h"
#include "chat/request/request.h"
#include "engine/engine.h"

namespace foveal {

// From a caller's GenerationParams to the engine's SamplingParams. Errors are RequestErrors that
// use the caller's names for fields.

/// Checks all that does not depend on the prompts' content, and puts `params.sampling` in the
/// engine's terms.
void normalize(GenerationParams& params, const PromptRequest& request, const Engine& engine,
               const ChatOptions& options);

/// How long a prompt may be if it is to be continued.
PromptLimit prompt_limit(const GenerationParams& params, const PromptRequest& request,
                         const ModelInfo& model);

/// How long a prompt may be if it is only turned into tokens, or back.
PromptLimit tokenize_limit(const ModelInfo& model);

/// `max_tokens`, shrunk to what a prompt of this length leaves. Throws if it is past the context.
int output_limit(const GenerationParams& params, int prompt_tokens, const ModelInfo& model);

/// Engine::validate, with a fault of the prompt blamed on `prompt_field`.
void validate(const Engine& engine, const Prompt& prompt, const SamplingParams& sampling,
              const FieldNames& names, const std::string& prompt_field);

}  // namespace foveal
