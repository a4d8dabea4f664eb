#include "tests/scheduler/simulation.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "scheduler/encoder_pacer.h"

namespace foveal {
namespace {

// Far more than any test needs, so that a livelock fails instead of hanging.
constexpr int kMaxTicks = 100'000;

std::vector<int> values_of(const std::vector<Logprobs>& logprobs) {
  std::vector<int> values(logprobs.size());
  std::ranges::transform(logprobs, values.begin(), &Logprobs::rank);
  return values;
}

bool starts_with(const std::vector<int>& whole, const std::vector<int>& start) {
  return std::ranges::mismatch(whole, start).in2 == start.end();
}

}  // namespace

std::shared_ptr<const MediaItem> picture(int name, int rows, bool bidirectional, int blocks) {
  MediaItem item{.plan = {.placeholder = kPlaceholder, .bidirectional = bidirectional},
                 .key = Sha256().add(name).finish()};
  item.plan.blocks.assign(blocks, {.grid_height = 1, .grid_width = rows / blocks});
  return std::make_shared<MediaItem>(std::move(item));
}

PromptBuilder& PromptBuilder::text(int count, TokenId first) {
  for (int index = 0; index < count; ++index) prompt_.tokens.push_back(first + index);
  return *this;
}

PromptBuilder& PromptBuilder::tokens(const std::vector<TokenId>& tokens) {
  prompt_.tokens.insert(prompt_.tokens.end(), tokens.begin(), tokens.end());
  return *this;
}

PromptBuilder& PromptBuilder::media(const std::shared_ptr<const MediaItem>& item) {
  int row = 0;
  for (const MediaPlan::Block& block : item->plan.blocks) {
    if (row > 0) text(1);
    prompt_.spans.push_back({.start = size(),
                             .length = block.rows(),
                             .item = static_cast<int>(prompt_.media.size()),
                             .first_row = row,
                             .bidirectional = item->plan.bidirectional});
    tokens(std::vector(block.rows(), kPlaceholder));
    row += block.rows();
  }
  prompt_.media.push_back(item);
  return *this;
}

PromptBuilder& PromptBuilder::stable() {
  prompt_.stable_tokens = size();
  return *this;
}

PromptBuilder& PromptBuilder::salt(std::string salt) {
  prompt_.cache_salt = std::move(salt);
  return *this;
}

bool Simulation::Record::is_right() const {
  const bool cut_short =
      received.finish == FinishReason::kCancelled || received.finish == FinishReason::kError;
  if (cut_short && received.tokens.empty()) return true;
  return starts_with(expected.tokens, received.tokens) &&
         starts_with(values_of(expected.logprobs), values_of(received.logprobs)) &&
         received.logprobs.size() == received.tokens.size() &&
         values_of(received.prompt_logprobs) == values_of(expected.prompt_logprobs) &&
         (cut_short || (received.finish == expected.finish && received.tokens == expected.tokens));
}

Simulation::Simulation(const SchedulerConfig& config, int depth)
    : layout_(config.layout),
      depth_(depth),
      scheduler_(Scheduler::create(config)),
      runner_(config) {}

RequestId Simulation::add(std::shared_ptr<const Prompt> prompt, SamplingParams params,
                          std::vector<TokenId> end_tokens) {
  const RequestId id = records_.size() + 1;
  const auto request = std::make_shared<Request>(
      Request{id, std::move(prompt), std::move(params), std::move(end_tokens)});
  RequestUpdate expected = FakeRunner::run_alone(layout_, *request);
  if (edit_) {
    std::vector<TokenId> prediction = expected.tokens;
    edit_(prediction);
    request->lookup_texts.prediction = std::make_shared<IndexedText>(std::move(prediction));
  }
  scheduler_->add(request);
  records_[id] = {.expected = std::move(expected), .request = request};
  return id;
}

bool Simulation::cancel(RequestId id) {
  Record& record = records_.at(id);
  const bool cancelled = scheduler_->cancel(id);
  FOVEAL_CHECK(cancelled == !record.received.finish && record.request.expired());
  if (cancelled) record.received.finish = FinishReason::kCancelled;
  return cancelled;
}

bool Simulation::tick() {
  for (RequestUpdate& update : scheduler_->end_undecodable()) {
    records_.at(update.id).received = std::move(update);
  }
  if (const auto plan = in_flight_.size() < depth_ ? scheduler_->plan() : nullptr) {
    size_t rows = 0;
    for (const SequenceStep& share : plan->sequences) {
      rows += share.tokens.size() + share.drafts.size();
      Record& record = records_.at(share.request->id);
      FOVEAL_CHECK(!record.received.finish);
      if (record.chunks.empty()) record.first_start = share.start;
      record.chunks.push_back(static_cast<int>(share.tokens.size()));
    }
    StepResult& result = in_flight_.emplace_back(runner_.run(*plan));
    if (seconds_) result.seconds = seconds_(static_cast<int>(rows), plan->verifies);
    result.encoder_seconds = EncoderPacer::work_of(*plan);
    if (plan->slice) slices_.push_back(plan->slice->to - plan->slice->from);
    for (size_t i = 0; i < plan->sequences.size(); ++i) {
      const SequenceStep& share = plan->sequences[i];
      const int generated = share.start + std::ssize(share.tokens) - share.request->prompt->size();
      if (share.samples && records_.at(share.request->id).grammar_failure_after == generated) {
        result.sequences[i].grammar_failure =
            GrammarFailure{"no way on", RequestError::Kind::kUnavailable};
      }
    }
    return true;
  }
  if (in_flight_.empty()) {
    if (scheduler_->is_decoding_media()) return true;
    FOVEAL_CHECK(stats().running == 0 && stats().waiting == 0);
    return false;
  }
  const std::vector<RequestUpdate> updates = scheduler_->complete(std::move(in_flight_.front()));
  for (const RequestUpdate& update : updates) receive(update);
  for (const RequestUpdate& update : updates) {
    const Record& record = records_.at(update.id);
    FOVEAL_CHECK(record.received.finish.has_value() == record.request.expired());
  }
  in_flight_.pop_front();
  return true;
}

void Simulation::drain() {
  for (int ticks = 0; tick(); ++ticks) FOVEAL_CHECK(ticks < kMaxTicks);
  for (const auto& [id, record] : records_) {
    FOVEAL_CHECK(record.received.finish.has_value());
    FOVEAL_CHECK(record.is_right());
  }
  FOVEAL_CHECK(stats().held_pages == 0 && stats().held_encoder_rows == 0);
}

const Simulation::Record& Simulation::run(const PromptBuilder& prompt, SamplingParams params) {
  const RequestId id = add(prompt, std::move(params));
  drain();
  return record(id);
}

void Simulation::receive(const RequestUpdate& update) {
  Record& record = records_.at(update.id);
  RequestUpdate& all = record.received;
  FOVEAL_CHECK(!all.finish && update.cached_tokens == record.first_start);
  if (all.tokens.empty()) {
    all = update;
    return;
  }
  FOVEAL_CHECK(update.prompt_logprobs.empty());
  all.tokens.insert(all.tokens.end(), update.tokens.begin(), update.tokens.end());
  all.logprobs.insert(all.logprobs.end(), update.logprobs.begin(), update.logprobs.end());
  all.finish = update.finish;
  all.error = update.error;
  all.refusal = update.refusal;
}

}  // namespace foveal
