#include "scheduler/scheduler.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "cache/prefix_cache.h"
#include "cache/sequence_pages.h"
#include "scheduler/drafts/draft_planner.h"
#include "scheduler/media_feeder.h"
#include "scheduler/prefill_pacer.h"
#include "scheduler/sequence.h"
#include "scheduler/snapshot_points.h"
#include "scheduler/waiting_queue.h"

namespace foveal {
namespace {

constexpr const char* kNonFiniteMessage =
    "the model produced non-finite logits (NaN or infinity) for this request; if it runs in "
    "float16, try --dtype bfloat16";

/// Continuous batching with one token budget per step for prefill and decode. Running sequences
/// take from it first, by priority and then admission order; then waiting ones, by priority and
/// then arrival. The first running sequence is never preempted, so there is always progress.
class BudgetScheduler final : public Scheduler {
 public:
  explicit BudgetScheduler(const SchedulerConfig& config);

  void add(std::shared_ptr<const Request> request) override;
  bool cancel(RequestId id) override;
  std::shared_ptr<const StepPlan> plan() override;
  std::vector<RequestUpdate> complete(StepResult result) override;
  bool is_decoding_media() const override { return media_.is_decoding(); }
  std::vector<RequestUpdate> end_undecodable() override;
  bool reset_caches() override;
  SchedulerStats stats() const override;

 private:
  /// A step while it is being planned.
  struct Step {
    StepPlan plan;
    std::vector<Sequence*> members;
    int budget = 0;
  };

  /// One sequence's part of a step in flight. It has no pointer, as the sequence may end first.
  struct Share {
    RequestId id = 0;
    uint64_t arrival = 0;
    int end = 0;
    int scores = 0;
    int drafts = 0;
  };

  struct StepInFlight {
    std::vector<Share> shares;
    int decode_rows = 0;
    int prompt_tokens = 0;
    double encoder_work = 0;
    bool verifies = false;
    int drafter_passes = 0;
  };

  enum class Outcome { kAdvanced, kAwaitsItem, kStalled, kShortOfPages };

  bool advance_running(Step& step);
  Outcome advance(Sequence& sequence, Step& step);
  bool may_admit() const;
  void admit_waiting(Step& step);
  bool admit(Sequence& sequence, const PrefixCache::Hit& hit, Step& step);
  PrefixCache::Hit find_hit(const Sequence& sequence) const;
  PrefixCache::Hit find_hit_within(const Sequence& sequence, int limit) const;
  int chunk_end(const Sequence& sequence, int start, const std::vector<int>& snapshots,
                int budget) const;
  int longest_chunk_end(const Sequence& sequence, int start) const;
  int pages_wanted(const Sequence& sequence, int length) const;
  int available_pages() const { return cache_.pool().available(); }
  void add_chunk(Sequence& sequence, MediaFeeder::Chunk chunk, Step& step);
  void add_drafts(Step& step);
  void close(Step& step);

  void take_result(Sequence& sequence, const Share& share, SequenceResult result,
                   std::vector<RequestUpdate>& updates);
  void preempt_last();
  void end_run(Sequence& sequence, bool non_finite);
  void end(Sequence& sequence, bool non_finite);

  SchedulerConfig config_;
  PrefixCache cache_;
  MediaFeeder media_;
  DraftPlanner drafts_{config_.drafts};
  PrefillPacer pacer_{config_.paced_step_seconds};
  int most_chunk_tokens_ = 0;  // In the step being planned. 0: no limit.
  std::unordered_map<RequestId, Sequence> sequences_;
  WaitingQueue waiting_;
  std::vector<Sequence*> running_;
  std::vector<int> free_rows_;
  std::deque<StepInFlight> in_flight_;
  uint64_t arrivals_ = 0;
  RequestId last_added_ = 0;
  /// Set when pages run short: skips admission until a request ends, prefills or jumps the queue.
  bool admission_paused_ = false;
  SchedulerStats totals_;
};

BudgetScheduler::BudgetScheduler(const SchedulerConfig& config)
    : config_(config),
      cache_(config.layout, config.pages, config.prefix_caching),
      media_(config.encoder_rows, config.max_step_tokens,
             EncoderPacer(config.encoder_slice_seconds)),
      waiting_(cache_, media_.cache()) {
  FOVEAL_CHECK(config.max_sequences > 0 && config.max_step_tokens > 0);
  FOVEAL_CHECK(config.snapshot_interval_tokens > 0);
  for (int row = config.max_sequences - 1; row >= 0; --row) free_rows_.push_back(row);
}

void BudgetScheduler::add(std::shared_ptr<const Request> request) {
  check_can_finish(config_, *request->prompt, request->params.max_tokens);
  const RequestId id = request->id;
  // The n choices of a prompt are added one after another; let them share its tokens and digests.
  const auto previous = sequences_.find(last_added_);
  TokenChain chain =
      previous != sequences_.end() && previous->second.request().prompt == request->prompt
          ? previous->second.chain().fork()
          : chain_of(*request->prompt, config_.layout.block_tokens);
  const auto [place, added] =
      sequences_.try_emplace(id, std::move(request), arrivals_++, std::move(chain), config_.drafts);
  FOVEAL_CHECK(added);
  last_added_ = id;
  waiting_.add(place->second);
  if (waiting_.front() == &place->second) admission_paused_ = false;
}

bool BudgetScheduler::cancel(RequestId id) {
  const auto place = sequences_.find(id);
  if (place == sequences_.end()) return false;
  end(place->second, false);
  return true;
}

std::shared_ptr<const StepPlan> BudgetScheduler::plan() {
  FOVEAL_CHECK(in_flight_.size() < 2);
  if (!in_flight_.empty() &&
      (in_flight_.front().verifies || (!may_admit() && drafts_.should_wait(running_)))) {
    return nullptr;
  }
  const auto streams = static_cast<int>(std::ranges::count_if(running_, [](const Sequence* one) {
    return one->run->has_sampled && !one->request().params.pools;
  }));
  const int prompts = static_cast<int>(sequences_.size()) - streams;
  most_chunk_tokens_ = config_.max_chunk_tokens > 0 ? config_.max_chunk_tokens
                                                    : pacer_.chunk_tokens(streams, prompts);
  media_.open_step(PrefillPacer::protects(streams, prompts));
  Step step{.budget = config_.max_step_tokens};
  const int64_t preemptions = totals_.preemptions;
  if (advance_running(step)) admit_waiting(step);
  if (in_flight_.empty() && !media_.is_slicing()) add_drafts(step);
  close(step);
  if (!step.members.empty()) return std::make_shared<const StepPlan>(std::move(step.plan));
  // A preemption may have freed the encoder rows that an earlier sequence stalled on.
  return totals_.preemptions > preemptions ? plan() : nullptr;
}

/// Returns whether every running sequence that was ready advanced; only then may more be admitted.
bool BudgetScheduler::advance_running(Step& step) {
  step.plan.sequences.reserve(running_.size());
  bool all_advanced = true;
  size_t skipped_victims = 0;
  // Loop by index: preemption removes sequences from the back of the list.
  for (size_t index = 0; index + skipped_victims < running_.size(); ++index) {
    Sequence& sequence = *running_[index];
    if (sequence.run->pages->length() == sequence.ready_tokens()) continue;
    Outcome outcome = advance(sequence, step);
    while (outcome == Outcome::kShortOfPages && sequence.run) {
      // Don't preempt a sequence with a step in flight. Skip it this step: once that result
      // arrives, its pages are in the prefix cache, and it can resume from them.
      if (running_.back()->run->steps_in_flight > 0) {
        skipped_victims = 1;
        break;
      }
      preempt_last();
      if (sequence.run) outcome = advance(sequence, step);
    }
    all_advanced &= outcome == Outcome::kAdvanced || outcome == Outcome::kAwaitsItem;
  }
  return all_advanced;
}

BudgetScheduler::Outcome BudgetScheduler::advance(Sequence& sequence, Step& step) {
  const int start = sequence.run->pages->length();
  const int end = chunk_end(sequence, start, sequence.run->snapshot_points, step.budget);
  if (SequencePages::pages_to_grow(config_.layout, start, end, end - start) > available_pages()) {
    return Outcome::kShortOfPages;
  }
  if (end == start) return Outcome::kStalled;
  MediaFeeder::Chunk chunk = media_.feed(sequence, start, end);
  if (chunk.end == start) return chunk.awaits_item ? Outcome::kAwaitsItem : Outcome::kStalled;
  add_chunk(sequence, std::move(chunk), step);
  return Outcome::kAdvanced;
}

bool BudgetScheduler::may_admit() const {
  // Keep a device row free for each deferred sequence, or later arrivals could starve it.
  return waiting_.front() && !admission_paused_ && std::ssize(free_rows_) > waiting_.deferred();
}

void BudgetScheduler::admit_waiting(Step& step) {
  const auto can_admit = [&] { return step.budget > 0 && may_admit(); };
  if (!can_admit()) return;
  int reserved = 0;
  for (const Sequence* sequence : running_) {
    reserved += pages_wanted(*sequence, sequence->run->pages->length());
  }
  while (can_admit()) {
    Sequence& sequence = *waiting_.front();
    const PrefixCache::Hit hit = find_hit(sequence);
    if (waiting_.defer(sequence, hit.tokens)) continue;
    const int wanted =
        SequencePages::pages_to_resume(cache_, hit) + pages_wanted(sequence, hit.tokens);
    admission_paused_ = !running_.empty() && reserved + wanted > available_pages();
    if (admission_paused_ || !admit(sequence, hit, step)) return;
    reserved += pages_wanted(sequence, sequence.run->pages->length());
  }
}

/// Returns false, with nothing changed, if the token budget or the encoder allows no first chunk.
bool BudgetScheduler::admit(Sequence& sequence, const PrefixCache::Hit& hit, Step& step) {
  std::vector<int> snapshots = snapshot_points(config_, sequence, hit);
  const int end = chunk_end(sequence, hit.tokens, snapshots, step.budget);
  if (end == hit.tokens) return false;
  MediaFeeder::Chunk chunk = media_.feed(sequence, hit.tokens, end);
  if (chunk.end == hit.tokens) return false;

  waiting_.remove(sequence);
  waiting_.claim(sequence, hit.tokens);
  running_.insert(std::ranges::upper_bound(running_, sequence.priority(), {}, &Sequence::priority),
                  &sequence);
  sequence.run = {.row = free_rows_.back(),
                  .pages = std::make_unique<SequencePages>(cache_, sequence.chain(), hit,
                                                           step.plan.copies_before),
                  .snapshot_points = std::move(snapshots)};
  free_rows_.pop_back();
  if (sequence.note_cached_tokens(hit.tokens) && config_.prefix_caching) {
    totals_.prefix_queried_tokens += sequence.prompt().size();
    totals_.prefix_hit_tokens += hit.tokens;
  }
  add_chunk(sequence, std::move(chunk), step);
  return true;
}

/// A waiting sequence must be able to start at once, or it would hold up the queue. So its hit ends
/// before, not at, a piece of video that has yet to be decoded.
PrefixCache::Hit BudgetScheduler::find_hit(const Sequence& sequence) const {
  PrefixCache::Hit hit = find_hit_within(sequence, sequence.cache_limit());
  while (const std::optional<int> start = media_.undecoded_span_at(sequence.prompt(), hit.tokens)) {
    FOVEAL_CHECK(*start > 0);  // A video's first piece has its pixels.
    hit = find_hit_within(sequence, *start - 1);
  }
  return hit;
}

PrefixCache::Hit BudgetScheduler::find_hit_within(const Sequence& sequence, int limit) const {
  if (!running_.empty()) return cache_.find(sequence.chain(), limit);
  // A lone sequence must run. If the pool cannot hold both the hit and its copy-on-write copies,
  // fall back to whole blocks, and then to no hit.
  const auto fits = [&](const PrefixCache::Hit& hit) {
    const int end = std::min(sequence.ready_tokens(), hit.tokens + config_.max_step_tokens);
    return SequencePages::pages_to_resume(cache_, hit) +
               SequencePages::pages_to_grow(config_.layout, hit.tokens, end, end - hit.tokens) <=
           available_pages();
  };
  PrefixCache::Hit hit = cache_.find(sequence.chain(), limit);
  if (fits(hit)) return hit;
  hit = cache_.find(sequence.chain(), hit.tokens - hit.tokens % config_.layout.block_tokens);
  return fits(hit) ? hit : PrefixCache::Hit();
}

/// Returns the end of the chunk from `start`, before any cut by the encoder; `start` if none fits.
int BudgetScheduler::chunk_end(const Sequence& sequence, int start,
                               const std::vector<int>& snapshots, int budget) const {
  int end = longest_chunk_end(sequence, start);
  if (end - start > budget) {
    end = config_.chunked_prefill ? sequence.chain().last_cut(start + budget) : start;
  }
  const auto snapshot = std::ranges::upper_bound(snapshots, start);
  if (snapshot != snapshots.end() && *snapshot < end &&
      pages_wanted(sequence, start) + config_.layout.state_pages() <= available_pages()) {
    return *snapshot;
  }
  return end;
}

/// Applies the limit on chunks, except to a lone request, whose prefill delays no other.
int BudgetScheduler::longest_chunk_end(const Sequence& sequence, int start) const {
  const int most = most_chunk_tokens_;
  const int ready = sequence.ready_tokens();
  if (most == 0 || ready - start <= most || !config_.chunked_prefill || sequences_.size() == 1) {
    return ready;
  }
  const int cut = sequence.chain().last_cut(start + most);
  return cut > start ? cut : spans_past(sequence.prompt(), start).front().end();
}

/// Returns the pages that a sequence of `length` still needs for its known tokens and one block
/// more. Admission reserves these for every running sequence, so that it causes no preemption.
int BudgetScheduler::pages_wanted(const Sequence& sequence, int length) const {
  const int ready = sequence.ready_tokens();
  const int end = std::min(ready + config_.layout.block_tokens, sequence.final_tokens());
  const int step_tokens = std::clamp(ready - length, 1, config_.max_step_tokens);
  return SequencePages::pages_to_grow(config_.layout, length, end, step_tokens);
}

void BudgetScheduler::add_chunk(Sequence& sequence, MediaFeeder::Chunk chunk, Step& step) {
  SequenceStep& share = step.plan.sequences.emplace_back(sequence.plan_step(chunk.end));
  share.media = std::move(chunk.rows);
  std::vector<EncoderCache::Entry*>& pins = sequence.run->pins;
  pins.insert(pins.end(), chunk.new_pins.begin(), chunk.new_pins.end());
  step.budget -= static_cast<int>(share.tokens.size());
  step.members.push_back(&sequence);
}

/// Drafts get only the pages that every sequence has left over, so they cause no preemption.
void BudgetScheduler::add_drafts(Step& step) {
  if (!std::ranges::all_of(step.plan.sequences, &SequenceStep::decodes)) return;
  const auto [proposals, by_drafter, rate] = drafts_.choose(step.members);
  for (size_t i = 0; i < proposals.size(); ++i) {
    const auto& [count, tokens, chances] = proposals[i];
    SequencePages& pages = *step.members[i]->run->pages;
    const int wanted = SequencePages::pages_to_grow(config_.layout, pages.length(),
                                                    pages.length() + count, 1 + count);
    if (count == 0 || wanted > available_pages()) continue;
    pages.reserve_drafts(count);
    SequenceStep& share = step.plan.sequences[i];
    if (wanted > 0) share.pages = pages.tables();
    share.drafts.assign(tokens.begin(), tokens.begin() + count);
    share.forced_drafts = drafts_.synthetic_acceptance(*step.members[i]);
    step.budget -= count;
    step.plan.verifies = true;
    if (by_drafter) step.plan.drafter_passes = std::max(step.plan.drafter_passes, count);
  }
}

void BudgetScheduler::close(Step& step) {
  StepPlan& plan = step.plan;
  media_.close_step(plan);
  totals_.encoded_items += std::ssize(plan.encodes) + (plan.slice && plan.slice->is_last() ? 1 : 0);
  if (step.members.empty()) return;

  const int tokens = config_.max_step_tokens - step.budget;
  const auto& bounds = SchedulerStats::kStepTokenBounds;
  ++totals_.steps[std::ranges::lower_bound(bounds, tokens) - bounds.begin()];
  totals_.step_tokens += tokens;

  // Snapshots are optional, so they get only the pages left after every sequence has taken its own.
  for (Sequence* sequence : step.members) {
    const Sequence::Run& run = *sequence->run;
    if (std::ranges::binary_search(run.snapshot_points, run.pages->length()) &&
        config_.layout.state_pages() <= available_pages()) {
      run.pages->snapshot(plan.copies_after);
    }
  }
  for (Sequence* sequence : step.members) {
    sequence->run->pages->close_step();
    media_.advance(*sequence);
  }

  std::ranges::stable_partition(plan.sequences,
                                [](const SequenceStep& share) { return share.tokens.size() == 1; });
  StepInFlight& flight =
      in_flight_.emplace_back(StepInFlight{.encoder_work = EncoderPacer::work_of(plan),
                                           .verifies = plan.verifies,
                                           .drafter_passes = plan.drafter_passes});
  std::vector<Share>& shares = flight.shares;
  shares.reserve(plan.sequences.size());
  for (const SequenceStep& share : plan.sequences) {
    (share.decodes() ? flight.decode_rows : flight.prompt_tokens) +=
        static_cast<int>(share.tokens.size() + share.drafts.size());
    shares.push_back({.id = share.request->id,
                      .arrival = sequences_.at(share.request->id).arrival(),
                      .end = share.start + static_cast<int>(share.tokens.size()),
                      .scores = share.score_count,
                      .drafts = static_cast<int>(share.drafts.size())});
  }
}

std::vector<RequestUpdate> BudgetScheduler::complete(StepResult result) {
  FOVEAL_CHECK(!in_flight_.empty() && in_flight_.front().shares.size() == result.sequences.size());
  const StepInFlight flight = std::move(in_flight_.front());
  const std::vector<Share>& shares = flight.shares;
  in_flight_.pop_front();
  if (flight.encoder_work > 0) {
    media_.pacer().record(flight.encoder_work, result.encoder_seconds);
  } else if (flight.prompt_tokens == 0) {
    drafts_.record(flight.decode_rows, flight.verifies, flight.drafter_passes, result);
  } else if (flight.decode_rows > 0) {
    pacer_.record(flight.prompt_tokens, result.seconds);
  }
  std::vector<RequestUpdate> updates;
  updates.reserve(shares.size());
  for (size_t index = 0; index < shares.size(); ++index) {
    const Share& share = shares[index];
    const auto place = sequences_.find(share.id);
    if (place == sequences_.end() || place->second.arrival() != share.arrival) continue;
    const int accepted = static_cast<int>(result.sequences[index].tokens.size()) - 1;
    if (share.drafts > 0) totals_.drafts.count(share.drafts, accepted);
    if (flight.drafter_passes > 0) drafts_.record_acceptance(share.drafts, accepted);
    const size_t earlier = updates.size();
    take_result(place->second, share, std::move(result.sequences[index]), updates);
    if (updates.size() == earlier || !updates.back().finish) continue;
    end(place->second, updates.back().finish == FinishReason::kError && !updates.back().refusal);
  }
  return updates;
}

void BudgetScheduler::take_result(Sequence& sequence, const Share& share, SequenceResult result,
                                  std::vector<RequestUpdate>& updates) {
  if (!result.finite || result.grammar_failure) {
    updates.push_back(
        {.id = share.id,
         .cached_tokens = sequence.cached_tokens(),
         .finish = FinishReason::kError,
         .error = result.finite ? result.grammar_failure->why : kNonFiniteMessage,
         .refusal = result.finite ? std::optional(result.grammar_failure->kind) : std::nullopt,
         .is_corrupted = !result.finite});
    return;
  }
  FOVEAL_CHECK(std::ssize(result.scores) == share.scores);
  const bool sampled = !result.tokens.empty() || !result.pooled.empty();
  sequence.take_result(std::move(result), share.end, updates);
  if (sampled && !std::exchange(sequence.run->published, true)) {
    media_.publish(sequence);
    waiting_.end_claim(sequence);
    admission_paused_ = false;
  }
}

std::vector<RequestUpdate> BudgetScheduler::end_undecodable() {
  std::vector<RequestUpdate> updates;
  for (const auto& [id, item, error] : media_.take_failures()) {
    if (!cancel(id)) continue;
    updates.push_back({.id = id,
                       .finish = FinishReason::kError,
                       .error = error.what(),
                       .refusal = error.kind(),
                       .failed_item = item});
  }
  return updates;
}

void BudgetScheduler::preempt_last() {
  FOVEAL_CHECK(running_.size() > 1);
  Sequence& victim = *running_.back();
  end_run(victim, false);
  waiting_.add(victim);
  admission_paused_ = true;
  ++victim.preemptions;
  ++totals_.preemptions;
}

void BudgetScheduler::end_run(Sequence& sequence, bool non_finite) {
  media_.release(sequence);
  if (non_finite) {
    sequence.run->pages->discard();
    media_.forget(sequence);
  } else {
    sequence.run->pages->release();
  }
  waiting_.end_claim(sequence);
  free_rows_.push_back(sequence.run->row);
  std::erase(running_, &sequence);
  sequence.run.reset();
}

void BudgetScheduler::end(Sequence& sequence, bool non_finite) {
  if (sequence.run) {
    end_run(sequence, non_finite);
  } else {
    waiting_.remove(sequence);
    media_.release(sequence);
  }
  admission_paused_ = false;
  const RequestId id = sequence.request().id;
  sequences_.erase(id);
}

bool BudgetScheduler::reset_caches() {
  if (!running_.empty()) return false;
  cache_ = PrefixCache(config_.layout, config_.pages, config_.prefix_caching);
  media_ = MediaFeeder(config_.encoder_rows, config_.max_step_tokens, media_.pacer());
  return true;
}

SchedulerStats BudgetScheduler::stats() const {
  SchedulerStats stats = totals_;
  stats.running = static_cast<int>(running_.size());
  stats.waiting = waiting_.size();
  stats.deferred = waiting_.deferred();
  stats.held_pages = cache_.pool().held();
  stats.held_share = static_cast<double>(stats.held_pages) / (config_.pages - 1);
  stats.held_encoder_rows = media_.cache().pinned_rows();
  return stats;
}

}  // namespace

std::unique_ptr<Scheduler> Scheduler::create(const SchedulerConfig& config) {
  return std::make_unique<BudgetScheduler>(config);
}

}  // namespace foveal
