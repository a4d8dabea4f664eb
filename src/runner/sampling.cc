#include "runner/sampling.h"

#include <algorithm>
#include <limits>

namespace foveal {
namespace {

constexpr int kMasksPerCall = 64;
constexpr int kUsualTopLogprobs = 20;

int top_logprobs_of(const Request& request, const LogitRow& logit_row) {
  return (logit_row.scores_prompt ? request.params.prompt_logprobs : request.params.logprobs)
      .value_or(-1);
}

bool lists_tokens(const Request& request, const LogitRow& logit_row) {
  return !logit_row.scores_prompt && request.params.logprobs &&
         !request.params.logprob_token_ids.empty();
}

/// The request's own biases; and, unless it `may_stop`, a ban on every token that would stop it.
void add_biases(std::vector<TokenBias>& biases, const Request& request, bool may_stop) {
  const SamplingParams& params = request.params;
  std::vector<TokenId> banned;
  if (!may_stop) {
    banned = request.end_tokens;
    banned.insert(banned.end(), params.stop_token_ids.begin(), params.stop_token_ids.end());
    std::ranges::sort(banned);
    banned.erase(std::unique(banned.begin(), banned.end()), banned.end());
  }
  for (const auto& [token, bias] : params.logit_bias) {
    if (!std::ranges::binary_search(banned, token)) biases.push_back({token, bias});
  }
  for (const TokenId token : banned) {
    biases.push_back({token, -std::numeric_limits<float>::infinity()});
  }
}

SampleRow row_for(const SamplingParams& params) {
  return {.seed = params.seed.value_or(0),
          .repetition_penalty = params.repetition_penalty,
          .frequency_penalty = params.frequency_penalty,
          .presence_penalty = params.presence_penalty,
          .temperature = params.temperature,
          .min_p = params.min_p,
          .top_k = params.top_k,
          .top_p = params.top_p};
}

bool samples_in_rounds(const SamplingParams& params) {
  return Constraint::is_needed(params) || row_for(params).penalizes();
}

/// Under synthetic acceptance, how many drafts are kept; otherwise -1.
int forced_drafts_of(const SequenceStep& sequence) {
  return Constraint::is_needed(sequence.request->params) ? -1 : sequence.forced_drafts.value_or(-1);
}

StepOutput::Row answer_for(const SequenceStep& sequence, const LogitRow& logit_row) {
  StepOutput::Row answer{.sequence = logit_row.sequence,
                         .scores_prompt = logit_row.scores_prompt,
                         .draft = logit_row.draft};
  if (logit_row.draft == 0) return answer;
  const int forced = forced_drafts_of(sequence);
  if (forced < 0 || logit_row.draft <= forced)
    answer.follows = sequence.drafts[logit_row.draft - 1];
  return answer;
}

}  // namespace

std::vector<LogitRow> list_picks(const StepPlan& plan) {
  std::vector<LogitRow> sampled_rows;
  int first_row = 0;
  for (int i = 0; i < std::ssize(plan.sequences); ++i) {
    const SequenceStep& sequence = plan.sequences[i];
    const int count = static_cast<int>(sequence.tokens.size());
    for (int n = 0; n < sequence.score_count; ++n) {
      const int token = sequence.score_first + n;
      sampled_rows.push_back({i, token, first_row + token, /*scores_prompt=*/true});
    }
    if (sequence.samples) sampled_rows.push_back({i, count - 1, first_row + count - 1});
    first_row += count;
    for (int draft = 1; draft <= std::ssize(sequence.drafts); ++draft) {
      sampled_rows.push_back({.sequence = i,
                              .token = count - 1 + draft,
                              .row = first_row++,
                              .draft = draft,
                              .round = samples_in_rounds(sequence.request->params) ? draft : 0});
    }
  }
  if (plan.verifies) std::ranges::stable_sort(sampled_rows, {}, &LogitRow::round);
  return sampled_rows;
}

Sampling::Sampling(Backend& backend, const PassLimits& limits, const Config& config)
    : vocabulary_(config.vocabulary.size),
      mask_words_(ceil_div(vocabulary_, 32)),
      top_capacity_(std::max(vocabulary_, limits.logit_rows * kUsualTopLogprobs)),
      report_(config.report),
      sampler_(backend.make<Sampler>({.vocabulary = vocabulary_,
                                      .state_rows = limits.sequences,
                                      .max_rows = limits.logit_rows})),
      masks_(backend, sampler_->latest_tokens(), limits.sequences, config.vocabulary),
      arguments_(backend, Workspace::bytes_for({limits.logit_rows * sizeof(SampleRow),
                                                vocabulary_ * sizeof(TokenBias),
                                                kMasksPerCall * mask_words_ * sizeof(uint32_t),
                                                limits.logit_rows * sizeof(SampleResult),
                                                top_capacity_ * sizeof(TokenLogprob)})) {}

void Sampling::start_rows(const StepPlan& plan) {
  for (const SequenceStep& sequence : plan.sequences) {
    const Request& request = *sequence.request;
    if (sequence.restored_output && row_for(request.params).penalizes()) {
      sampler_->start_row(sequence.row, request.prompt->tokens, *sequence.restored_output);
    }
  }
}

void Sampling::run(const StepPlan& plan, std::span<const LogitRow> sampled_rows, Matrix logits,
                   StepOutput& step_output) {
  for (int done = 0; done < std::ssize(sampled_rows);) {
    const auto round =
        std::ranges::equal_range(sampled_rows, sampled_rows[done].round, {}, &LogitRow::round);
    const int count = static_cast<int>(round.size());
    if (!run_round(plan, round, logits.row_range(done, count), step_output)) return;
    done += count;
  }
}

/// Returns false, having done nothing, if every sequence of the round has had a wrong draft.
bool Sampling::run_round(const StepPlan& plan, std::span<const LogitRow> sampled_rows,
                         Matrix logits, StepOutput& step_output) {
  const int round = sampled_rows.front().round;
  if (round > 0) step_output.catch_up();
  std::vector<bool> wanted(plan.sequences.size());
  std::vector<const SequenceStep*> constrained;
  std::vector<TokenId> drafts;
  for (const LogitRow& logit_row : sampled_rows) {
    const SequenceStep& sequence = plan.sequences[logit_row.sequence];
    if (round > 0 && !step_output.counts(answer_for(sequence, logit_row))) continue;
    wanted[logit_row.sequence] = true;
    if (!logit_row.scores_prompt && Constraint::is_needed(sequence.request->params)) {
      constrained.push_back(&sequence);
      if (round > 0) drafts.push_back(step_output.last_token(logit_row.sequence));
    }
  }
  masks_.make(constrained, drafts);
  for (const SequenceStep* sequence : constrained) {
    const std::optional<GrammarFailure>& grammar_failure =
        masks_.mask_of(*sequence).grammar_failure;
    if (!grammar_failure) continue;
    // After a draft, the tokens before it are still good. The failure stays for the next step.
    const size_t index = sequence - plan.sequences.data();
    if (round == 0) step_output.fail(index, *grammar_failure);
    wanted[index] = round == 0;
  }
  if (std::ranges::count(wanted, true) == 0) return false;

  for (int done = 0; done < std::ssize(sampled_rows);) {
    Call call;
    for (const LogitRow& logit_row : sampled_rows.subspan(done)) {
      const SequenceStep& sequence = plan.sequences[logit_row.sequence];
      if (!call.rows.empty() && !has_room(call, *sequence.request, logit_row)) break;
      if (wanted[logit_row.sequence]) {
        add(call, sequence, logit_row);
      } else {  // A call's rows are consecutive, so this one stays, but does nothing.
        call.rows.push_back({.scored_token = 0});
        call.answers.push_back({.sequence = logit_row.sequence, .draft = logit_row.draft});
      }
    }
    const int count = static_cast<int>(call.rows.size());
    enqueue(call, logits.row_range(done, count), step_output);
    done += count;
  }
  return true;
}

void Sampling::propose(const StepPlan& plan, int position, Matrix logits, StepOutput& step_output) {
  Call call;
  for (int i = 0; i < std::ssize(plan.sequences); ++i) {
    const SequenceStep& sequence = plan.sequences[i];
    if (position >= std::ssize(sequence.drafts)) continue;
    // Penalties would count the draft as output.
    SampleRow& row = call.rows.emplace_back(row_for(sequence.request->params));
    row.repetition_penalty = 1;
    row.frequency_penalty = row.presence_penalty = 0;
    row.index = sequence.start + 1 + position;
    row.state_row = sequence.row;
    call.answers.push_back({.sequence = i, .proposes = true});
  }
  enqueue(call, logits.row_range(0, static_cast<int>(call.rows.size())), step_output);
}

/// Listed tokens' logprobs follow from the logits. Processed ones are known only to the sampler,
/// which then has to report every token.
int Sampling::top_count(const Request& request, const LogitRow& logit_row) const {
  if (!lists_tokens(request, logit_row)) return top_logprobs_of(request, logit_row);
  return report_.processed ? vocabulary_ : 0;
}

bool Sampling::has_room(const Call& call, const Request& request, const LogitRow& logit_row) const {
  const SamplingParams& params = request.params;
  const int64_t most_biases = std::ssize(params.logit_bias) + std::ssize(params.stop_token_ids) +
                              std::ssize(request.end_tokens);
  const int64_t top_stride = std::max(call.top_stride, top_count(request, logit_row));
  if (lists_tokens(request, logit_row) && call.listing_rows == StepOutput::kKeptRows) return false;
  return std::ssize(call.biases) + most_biases <= vocabulary_ &&
         std::ssize(call.masks) < kMasksPerCall * mask_words_ &&
         (std::ssize(call.rows) + 1) * top_stride <= top_capacity_;
}

void Sampling::add(Call& call, const SequenceStep& sequence, const LogitRow& logit_row) const {
  const Request& request = *sequence.request;
  const int index = sequence.start + logit_row.token + 1;
  SampleRow row;
  if (logit_row.scores_prompt) {
    row.scored_token = request.prompt->tokens.at(index);
  } else if (logit_row.draft < std::min<int>(forced_drafts_of(sequence), sequence.drafts.size())) {
    row.scored_token = sequence.drafts[logit_row.draft];
  } else {
    row = row_for(request.params);
    // A row that may follow a wrong draft leaves no trace.
    if (logit_row.round == logit_row.draft) row.state_row = sequence.row;
  }
  row.index = index;
  if (row.scored_token < 0) add_limits(call, sequence, row);
  row.top_logprobs = top_count(request, logit_row);
  call.top_stride = std::max(call.top_stride, row.top_logprobs);
  call.rows.push_back(row);
  StepOutput::Row& answer = call.answers.emplace_back(answer_for(sequence, logit_row));
  answer.top_logprobs = row.top_logprobs;
  if (!lists_tokens(request, logit_row)) return;
  answer.listed = request.params.logprob_token_ids;
  ++call.listing_rows;
}

void Sampling::add_limits(Call& call, const SequenceStep& sequence, SampleRow& row) const {
  const Request& request = *sequence.request;
  const SamplingParams& params = request.params;
  const bool masked = Constraint::is_needed(params) && masks_.mask_of(sequence).applies;
  row.first_bias = static_cast<int32_t>(call.biases.size());
  add_biases(call.biases, request,
             masked || row.index - request.prompt->size() >= params.min_tokens);
  row.bias_count = static_cast<int32_t>(call.biases.size()) - row.first_bias;
  if (!masked && params.allowed_token_ids.empty()) return;

  const size_t first_word = call.masks.size();
  row.mask = static_cast<int32_t>(first_word / mask_words_);
  if (masked) {
    const std::vector<uint32_t>& words = masks_.mask_of(sequence).words;
    call.masks.insert(call.masks.end(), words.begin(), words.end());
    return;
  }
  call.masks.resize(first_word + mask_words_);
  for (const TokenId token : params.allowed_token_ids) {
    call.masks[first_word + token / 32] |= 1u << (token % 32);
  }
}

void Sampling::enqueue(Call& call, Matrix logits, StepOutput& step_output) {
  const Workspace::Scope scope(arguments_);
  const Sampler::Call on_device{
      .logits = logits,
      .rows = arguments_.upload<SampleRow>(call.rows),
      .biases = arguments_.upload<TokenBias>(call.biases).device,
      .masks = arguments_.upload<uint32_t>(call.masks).device,
      .results = arguments_.array<SampleResult>(call.rows.size()),
      .top = arguments_.array<TokenLogprob>(call.rows.size() * call.top_stride),
      .top_stride = call.top_stride,
      .report = report_};
  if (!report_.processed) step_output.keep_logits(logits, call.answers);
  sampler_->run(on_device);
  step_output.add(on_device, call.answers);
}

}  // namespace foveal
