#include "scheduler/sequence.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

std::vector<MediaRun> media_runs(const Prompt& prompt) {
  std::vector<MediaRun> runs;
  runs.reserve(prompt.spans.size());
  for (const MediaSpan& span : prompt.spans) {
    runs.push_back({.start = span.start,
                    .length = span.length,
                    .first_row = span.first_row,
                    .key = prompt.media[span.item]->key,
                    .bidirectional = span.bidirectional});
  }
  return runs;
}

bool contains(const std::vector<TokenId>& tokens, TokenId token) {
  return std::ranges::find(tokens, token) != tokens.end();
}

}  // namespace

int most_cached_tokens(const Prompt& prompt, int max_tokens) {
  return prompt.size() + std::max(0, max_tokens - 1);
}

std::span<const MediaSpan> spans_past(const Prompt& prompt, int index) {
  return {std::ranges::upper_bound(prompt.spans, index, {}, &MediaSpan::end), prompt.spans.end()};
}

TokenChain chain_of(const Prompt& prompt, int block_tokens) {
  return {prompt.tokens, media_runs(prompt), prompt.cache_salt, block_tokens};
}

Sequence::Sequence(std::shared_ptr<const Request> request, uint64_t arrival, TokenChain chain,
                   const DraftConfig& drafts)
    : request_(std::move(request)), arrival_(arrival), chain_(std::move(chain)), drafts_(&drafts) {}

int Sequence::ready_tokens() const {
  return std::min(chain_.size() + (run ? run->samples_in_flight : 0), final_tokens());
}

int Sequence::cache_limit() const {
  return unscored_tokens() > 0 ? scored_tokens_ : chain_.size() - 1;
}

bool Sequence::note_cached_tokens(int tokens) {
  if (cached_tokens_) return false;
  cached_tokens_ = tokens;
  return true;
}

SequenceStep Sequence::plan_step(int end) {
  const int start = run->pages->length();
  run->pages->grow(end);
  const bool has_output = request_->params.max_tokens > 0 || request_->params.pools;
  SequenceStep step{.request = request_,
                    .row = run->row,
                    .start = start,
                    .pages = run->pages->tables(),
                    .samples = end == ready_tokens() && has_output};
  step.tokens.resize(end - start, kPendingToken);
  const int known = std::min(end, chain_.size());
  for (int index = start; index < known; ++index) step.tokens[index - start] = chain_[index];

  if (step.samples && !std::exchange(run->has_sampled, true)) {
    step.restored_output = chain_.output();
  }
  const int first_scorer = std::max(start, scored_tokens_);
  const int scorers = std::min(end, scored_tokens_ + unscored_tokens()) - first_scorer;
  if (scorers > 0) {
    step.score_first = first_scorer - start;
    step.score_count = scorers;
  }
  ++run->steps_in_flight;
  if (step.samples) ++run->samples_in_flight;
  return step;
}

void Sequence::take_result(SequenceResult result, int end, std::vector<RequestUpdate>& updates) {
  --run->steps_in_flight;
  scored_tokens_ += static_cast<int>(result.scores.size());
  std::ranges::move(result.scores, std::back_inserter(scores_));
  if (end < chain_.size()) return;

  const auto add_update = [&]() -> RequestUpdate& {
    return updates.emplace_back(RequestUpdate{.id = request_->id,
                                              .prompt_logprobs = std::exchange(scores_, {}),
                                              .cached_tokens = cached_tokens(),
                                              .preemptions = preemptions});
  };
  if (request_->params.max_tokens == 0) {
    add_update().finish = FinishReason::kLength;
    updates.back().pooled = std::move(result.pooled);
    if (request_->params.pools) run->pages->publish(end);
    return;
  }

  FOVEAL_CHECK(!result.tokens.empty());
  --run->samples_in_flight;
  const int earlier_tokens = chain_.size();
  for (size_t i = 0; i < result.tokens.size(); ++i) {
    RequestUpdate& update = add_update();
    update.tokens = {result.tokens[i]};
    if (!result.logprobs.empty()) update.logprobs.push_back(std::move(result.logprobs[i]));
    update.is_predicted = take_token(result.tokens[i]);
    update.finish = finish_after(result.tokens[i]);
    if (update.finish) break;
  }
  const int kept_drafts = chain_.size() - earlier_tokens - 1;
  if (kept_drafts > 0) accepted_draft_end_ = chain_.size();
  run->pages->keep_drafts(kept_drafts);
  run->pages->publish(end + kept_drafts);
}

/// Returns whether it is one more token of the request's prediction.
bool Sequence::take_token(TokenId token) {
  chain_.push_back(token);
  if (drafts_->max_drafts == 0) return false;
  if (!lookup_) lookup_ = std::make_unique<Lookup>(request_->lookup_texts, *drafts_);
  return lookup_->take(token);
}

bool Sequence::ends_output(TokenId token) const {
  return contains(request_->end_tokens, token) || contains(request_->params.stop_token_ids, token);
}

int Sequence::unscored_tokens() const {
  return request_->params.prompt_logprobs ? prompt().size() - 1 - scored_tokens_ : 0;
}

std::optional<FinishReason> Sequence::finish_after(TokenId token) const {
  if (contains(request_->end_tokens, token)) return FinishReason::kEndToken;
  if (contains(request_->params.stop_token_ids, token)) return FinishReason::kStopToken;
  if (chain_.size() > final_tokens()) return FinishReason::kLength;
  return std::nullopt;
}

}  // namespace foveal
