#include "chat/output/output_planner.h"

#include <algorithm>
#include <utility>

#include "base/system.h"
#include "chat/output/grammar_queue.h"
#include "chat/output/parsers/call_planner.h"
#include "chat/output/parsers/parser_names.h"
#include "text/grammar/budget.h"
#include "text/grammar/joint_grammar.h"

namespace foveal {
namespace {

constexpr int kMinGrammarThreads = 4;
constexpr int kMaxGrammarThreads = 8;

int grammar_threads() { return std::clamp(usable_cores(), kMinGrammarThreads, kMaxGrammarThreads); }

size_t hash_of(const GrammarSpec& spec) {
  const std::hash<std::string> hash;
  size_t sum = hash(spec.text) + hash(spec.owner) + static_cast<size_t>(spec.kind);
  for (const std::string& choice : spec.choices) sum = sum * 31 + hash(choice);
  return sum;
}

/// One try at a request's grammars, each with a budget of its own.
struct GrammarAttempt {
  std::shared_ptr<const Grammar> compile(const GrammarSpec& spec, const std::string& field) const {
    GrammarBudget budget(trial, [this] { return cancellation->cancelled(); });
    const GrammarBudget::Scope scope(&budget);
    try {
      return compiler->compile(spec);
    } catch (const RequestError& error) {
      throw error.at(field);
    }
  }

  const GrammarCompiler* compiler;
  const Cancellation* cancellation;
  GrammarQueue::Trial trial;
};

std::shared_ptr<const Grammar> compile_request(const GrammarAttempt& attempt,
                                               const GenerationParams& params,
                                               const OutputPlan& plan) {
  const std::string& field = params.names.structured_output;
  if (!plan.call_grammars) return attempt.compile(*params.structured_output, field);

  const auto& [answer, answer_binds_calls, holds_lax_tools] = *plan.call_grammars;
  // It is compiled alone in any case, so that a fault in it gets its own name.
  const auto own = answer ? attempt.compile(*answer, field) : nullptr;
  try {
    auto calls = attempt.compile(*params.structured_output, "tools");
    return answer_binds_calls ? joint_grammar(own, std::move(calls)) : calls;
  } catch (const RequestError& error) {
    if (!holds_lax_tools || error.kind() != RequestError::Kind::kBadValue) throw;
    const std::string_view why = std::string_view(error.what()).substr(error.field().size() + 2);
    throw bad_value(error.field(),
                    "{} (a forced call is held to its schema, unless its tool says strict: false)",
                    why);
  }
}

}  // namespace

struct OutputPlanner::Parts {
  Parts(const ModelInfo& model, const OutputOptions& options)
      : model(&model),
        options(&options),
        calls(model, options),
        reasoning_tags(ReasoningTags::from(options, *model.tokenizer)),
        reasoning_advice(reasoning_parser_advice(model)),
        may_reason(is_known_to_reason(model)),
        queue(grammar_threads(), grammar_threads() / 2) {
    if (!options.reasoning_parser.empty()) {
      reasoning_format = reasoning_format_named(options.reasoning_parser);
    }
  }

  void check_reasoning_flags(const GenerationParams& params) const {
    const auto refusal = [&](const std::string& field) {
      return bad_value(field, "needs foveal to be started with {}", reasoning_advice);
    };
    if (params.thinking_token_budget && !reasoning_tags) {
      throw refusal(params.names.thinking_token_budget);
    }
    if (!params.include_reasoning && !reasoning_format && may_reason) {
      throw refusal("include_reasoning");
    }
  }

  const ModelInfo* model;
  const OutputOptions* options;
  CallPlanner calls;
  std::optional<ReasoningFormat> reasoning_format;
  std::optional<ReasoningTags> reasoning_tags;
  std::string reasoning_advice;
  bool may_reason;
  GrammarQueue queue;
};

OutputPlanner::OutputPlanner(const ModelInfo& model, const OutputOptions& options)
    : parts_(std::make_unique<Parts>(model, options)) {}

OutputPlanner::~OutputPlanner() = default;

std::shared_ptr<const OutputPlan> OutputPlanner::plan(GenerationParams& params,
                                                      const PromptRequest& request) const {
  const OutputOptions& options = *parts_->options;
  parts_->check_reasoning_flags(params);
  std::optional<GrammarSpec>& spec = params.structured_output;
  const std::string owner =
      fmt::format("{}:{}{}", request.caller.size(), request.caller, request.cache_salt);
  if (spec) {
    spec->owner = owner;
    spec->disable_any_whitespace |= options.disable_any_whitespace;
  }
  // Under such a grammar from the first token on, no tag could ever end the reasoning.
  const bool is_all_answer = options.enable_in_reasoning &&
                             (params.tool_choice.is_forced() || (spec && describes_json(*spec)));

  auto plan = std::make_shared<OutputPlan>();
  ReplySyntax& syntax = plan->syntax;
  syntax.verbatim_answer = spec && !options.enable_in_reasoning;
  if (params.tool_choice.mode != ToolChoice::Mode::kNone) {
    parts_->calls.plan(params, request, *plan);
    if (spec) spec->owner = owner;
  }
  params.sampling.grammar_binds_reasoning = spec && options.enable_in_reasoning;

  if (parts_->reasoning_format) syntax.thinking = parts_->reasoning_format->tags;
  if (parts_->reasoning_format && params.split_reasoning) {
    const bool has_tag = syntax.calls && call_tag_of(*syntax.calls) == syntax.thinking.call;
    const bool may_open_with_tag = has_tag && (plan->call_grammars || !syntax.verbatim_answer);
    syntax.reasoning = true;
    syntax.call_ends_reasoning = parts_->reasoning_format->call_ends_reasoning && may_open_with_tag;
    syntax.answer_tags = parts_->reasoning_format->answer_tags;
  }
  const bool reasoning_matters =
      syntax.reasoning || spec || params.thinking_token_budget || !params.stop.empty();
  if (parts_->reasoning_tags && reasoning_matters && !is_all_answer) {
    plan->reasoning_tags = &*parts_->reasoning_tags;
  }
  plan->reasoning_only = {.reasoning = true, .thinking = syntax.thinking};
  for (const std::string_view marker : syntax.markers()) {
    if (const auto id = parts_->model->tokenizer->find(marker)) plan->marker_tokens.push_back(*id);
  }
  return plan;
}

void OutputPlanner::compile(GenerationParams& params, const OutputPlan& plan,
                            std::shared_ptr<Cancellation> cancellation, Done done) {
  const auto compile = [this, &params, &plan, watched = cancellation.get()](auto trial) {
    params.sampling.grammar =
        compile_request({parts_->model->grammars.get(), watched, trial}, params, plan);
  };
  parts_->queue.post(
      {hash_of(*params.structured_output), std::move(cancellation), compile, std::move(done)});
}

}  // namespace foveal
