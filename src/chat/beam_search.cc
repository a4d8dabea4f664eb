#include "chat/beam_search.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace foveal {

BeamSearch::BeamSearch(Engine& engine, WorkerPool& thread, std::vector<Engine::Submission> choices,
                       float length_penalty, std::shared_ptr<const Cancellation> cancellation)
    : engine_(&engine),
      thread_(&thread),
      choices_(std::move(choices)),
      length_penalty_(length_penalty),
      cancellation_(std::move(cancellation)) {}

double BeamSearch::score(double logprob, int length) const {
  return logprob / std::pow(length, length_penalty_);
}

std::vector<const Logprobs*> BeamSearch::path_of(const Beam& beam) const {
  std::vector<const Logprobs*> path(beam.length);
  for (int node = beam.last, i = beam.length; i-- > 0; node = nodes_[node].parent) {
    path[i] = &nodes_[node].token;
  }
  return path;
}

std::optional<FinishReason> BeamSearch::ending_at(TokenId token) const {
  const SamplingParams& params = choices_[0].params;
  if (!params.ignore_eos && std::ranges::count(engine_->info().end_tokens, token) > 0) {
    return FinishReason::kEndToken;
  }
  if (std::ranges::count(params.stop_token_ids, token) > 0) return FinishReason::kStopToken;
  return std::nullopt;
}

Engine::Submission BeamSearch::step_for(size_t beam) {
  const Engine::Submission& choice = choices_[0];
  const bool is_first = running_[beam].length == 0;
  const auto prompt = std::make_shared<Prompt>(*choice.prompt);
  for (const Logprobs* place : path_of(running_[beam])) {
    if (!prompt->positions.empty()) {
      prompt->positions.push_back(choice.prompt->position(prompt->size()));
    }
    prompt->tokens.push_back(place->chosen.token);
  }
  // Twice the width leaves enough running beams even if each beam's best token ends it.
  const int candidates = 2 * static_cast<int>(choices_.size());
  SamplingParams params{.max_tokens = 1,
                        .seed = 0,
                        .logprobs = std::max(candidates, choice.params.logprobs.value_or(0)),
                        .prompt_logprobs = is_first ? choice.params.prompt_logprobs : std::nullopt,
                        .priority = choice.params.priority};
  auto sink = [self = shared_from_this(), beam](RequestUpdate update) {
    self->thread_->post([self, beam, update = std::move(update)]() mutable {
      self->receive(beam, std::move(update));
    });
  };
  return {prompt, std::move(params), std::move(sink), is_first ? choice.replica : first_.replica};
}

void BeamSearch::receive(size_t beam, RequestUpdate update) {
  if (!update.logprobs.empty()) {
    running_[beam].next = std::move(update.logprobs[0]);
    if (running_[beam].length == 0) first_ = update;
    first_.times.now = update.times.now;
  }
  if (!update.finish) return;
  if (update.finish == FinishReason::kError || update.finish == FinishReason::kCancelled) {
    failure_ = std::move(update);
  }
  if (--unanswered_ > 0) return;
  if (failure_) return end_all(*failure_);

  RequestUpdate last{.id = first_.id, .times = first_.times, .replica = first_.replica};
  last.finish = cancellation_->cancelled() ? FinishReason::kCancelled : FinishReason::kError;
  if (last.finish == FinishReason::kCancelled) return end_all(last);
  try {
    extend_beams();
    if (!is_settled()) return submit_step();
  } catch (const std::exception& error) {
    last.error = error.what();
    if (const auto* refusal = dynamic_cast<const RequestError*>(&error)) {
      last.refusal = refusal->kind();
    }
    return end_all(last);
  }
  send_outputs();
}

void BeamSearch::extend_beams() {
  struct Candidate {
    double logprob;
    size_t beam;
    size_t place;  // In that beam's `next.top`.
  };
  const size_t width = choices_.size();
  std::vector<Candidate> candidates;
  for (size_t beam = 0; beam < running_.size(); ++beam) {
    const std::vector<Logprobs::Entry>& top = running_[beam].next.top;
    for (size_t place = 0; place < std::min(top.size(), 2 * width); ++place) {
      candidates.push_back({running_[beam].logprob + top[place].logprob, beam, place});
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::logprob);

  const SamplingParams& params = choices_[0].params;
  std::vector<Beam> longer;
  for (const auto& [logprob, beam, place] : candidates) {
    const Beam& parent = running_[beam];
    const std::vector<Logprobs::Entry>& top = parent.next.top;
    const std::optional<FinishReason> ending = ending_at(top[place].token);
    if (!ending && longer.size() == width) continue;
    const auto shown = std::min<ptrdiff_t>(params.logprobs.value_or(0), std::ssize(top));
    nodes_.push_back({parent.last,
                      {.chosen = top[place],
                       .rank = static_cast<int>(place) + 1,
                       .top = {top.begin(), top.begin() + shown}}});
    (ending ? ended_ : longer)
        .push_back({.last = static_cast<int>(nodes_.size()) - 1,
                    .length = parent.length + 1,
                    .logprob = logprob,
                    .finish = ending.value_or(FinishReason::kLength)});
  }
  running_ = std::move(longer);
  if (!running_.empty() && running_[0].length == params.max_tokens) {
    ended_.insert(ended_.end(), running_.begin(), running_.end());
    running_.clear();
  }
  keep_best_ended();
}

void BeamSearch::keep_best_ended() {
  std::ranges::stable_sort(ended_, std::greater(),
                           [&](const Beam& beam) { return score(beam.logprob, beam.length); });
  ended_.resize(std::min(ended_.size(), choices_.size()));
}

/// Whether no running beam can still displace an ended one. A beam's logprob only falls.
bool BeamSearch::is_settled() const {
  if (running_.empty()) return true;
  if (ended_.size() < choices_.size()) return false;
  const Beam& best = running_[0];
  const int length = length_penalty_ > 0 ? choices_[0].params.max_tokens : best.length + 1;
  return score(best.logprob, length) <= score(ended_.back().logprob, ended_.back().length);
}

void BeamSearch::submit_step() {
  std::vector<Engine::Submission> steps;
  steps.reserve(running_.size());
  for (size_t beam = 0; beam < running_.size(); ++beam) steps.push_back(step_for(beam));
  unanswered_ = steps.size();
  engine_->submit(std::move(steps));
}

void BeamSearch::send_outputs() {
  for (size_t choice = 0; choice < choices_.size(); ++choice) {
    const Beam& beam = ended_.at(choice);
    const std::vector<const Logprobs*> path = path_of(beam);
    for (size_t i = 0; i < path.size(); ++i) {
      RequestUpdate update{.id = first_.id,
                           .tokens = {path[i]->chosen.token},
                           .cached_tokens = first_.cached_tokens,
                           .times = first_.times,
                           .replica = first_.replica};
      if (choices_[choice].params.logprobs) update.logprobs = {*path[i]};
      if (i == 0) update.prompt_logprobs = first_.prompt_logprobs;
      if (i + 1 == path.size()) update.finish = beam.finish;
      choices_[choice].sink(std::move(update));
    }
  }
}

void BeamSearch::end_all(const RequestUpdate& last) {
  for (const Engine::Submission& choice : choices_) choice.sink(last);
}

}  // namespace foveal
