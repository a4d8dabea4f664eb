#include "runner/runner.h"

#include <algorithm>
#include <utility>

#include "ops/collective.h"
#include "runner/collective_check.h"

namespace foveal {
namespace {

/// The most sequences that get a graph. Larger steps take long enough to hide their kernel
/// launches.
constexpr int kLargestGraph = 512;

/// Graph sizes are 1, 2, 4, 8, then steps that grow from 8 to 64, so that padding stays a small
/// fraction.
int next_graph_size(int size) {
  if (size < 8) return 2 * size;
  return size + (size < 32 ? 8 : size < 128 ? 16 : size < 256 ? 32 : 64);
}

/// Whether a sequence can run in a decode graph. One new token is not enough: a prompt's chunk can
/// be that short too, and its token may lie in an image.
bool only_decodes(const SequenceStep& sequence) {
  return sequence.tokens.size() == 1 && sequence.samples && sequence.media.empty() &&
         sequence.score_count == 0;
}

std::vector<int32_t> rows_of(std::span<const LogitRow> sampled_rows) {
  std::vector<int32_t> rows;
  for (const LogitRow& logit_row : sampled_rows) rows.push_back(logit_row.row);
  return rows;
}

size_t workspace_bytes_of(const Runner::Config& config) {
  return std::max(config.workspaces.decoder, kCollectiveCheckBytes);
}

}  // namespace

Runner::Runner(Backend& backend, Model model, const Config& config,
               const Sampling::Config& sampling)
    : backend_(backend),
      model_(std::move(model)),
      config_(config),
      collective_(config.rank.collective),
      workspace_(backend, workspace_bytes_of(config)),
      batch_(backend, config.limits, config.layout,
             model_.drafter ? std::optional(model_.drafter->state_slot()) : std::nullopt),
      sampling_(config.rank.index == 0
                    ? std::make_unique<Sampling>(backend, config.limits, sampling)
                    : nullptr),
      step_outputs_{make_step_output(), make_step_output()} {
  if (collective_ != nullptr) {
    sent_tokens_ = backend_.allocate(config.limits.sequences * sizeof(TokenId));
  }
  if (model_.encoder) {
    const DType dtype = backend_.traits().activation_type;
    const int width = model_.encoder->row_width();
    encoder_workspace_.emplace(backend, config.workspaces.encoder);
    encoder_memory_ = backend_.allocate(size_of(dtype) * config.encoder_cache_rows * width);
    encoder_cache_ = {encoder_memory_.get(), dtype, config.encoder_cache_rows, width, width};
    for (PartClock& clock : encoder_clocks_) clock.stopwatch = backend_.make_stopwatch();
  }
  if (model_.drafter) {
    drafts_ = backend_.allocate(sizeof(TokenId) * kMaxDrafts * config.limits.sequences);
    for (PartClock& clock : drafter_clocks_) clock.stopwatch = backend_.make_stopwatch();
  }
  for (int slot = 0; sampling_ && config.limits.pooling && slot < kMostInFlight; ++slot) {
    pooled_outputs_.emplace_back(backend_, config.limits.sequences, model_.head->pooled_width());
  }
  backend_.finish_loading();
}

StepOutput Runner::make_step_output() const {
  return sampling_ ? StepOutput(backend_, config_.limits.tokens + config_.limits.verify_rows,
                                sampling_->top_entries(), sampling_->vocabulary())
                   : StepOutput(backend_, 0, 0, 0);
}

void Runner::connect() {
  if (collective_ == nullptr) return;
  collective_->connect();
  check_collectives(workspace_, config_.rank, workspace_bytes_of(config_));
}

void Runner::start(int pages) {
  reserve_cache(pages);
  if (!backend_.traits().uses_graphs || config_.limits.pooling) return;
  if (collective_ != nullptr && !collective_->can_be_captured()) return;
  const int largest = std::min(config_.limits.sequences, kLargestGraph);
  for (int size = 1; size < largest; size = next_graph_size(size)) capture(size);
  capture(largest);
  const int most_rows = config_.limits.verify_rows;
  for (const int rows : kVerifyRows) {
    if (rows < most_rows) capture_verifying(rows);
  }
  if (most_rows > 0) capture_verifying(most_rows);
  if (!model_.drafter) return;
  const int most_drafting = std::min(largest, most_rows / 2);
  for (int size = 1; size < most_drafting; size *= 2) capture_drafting(size);
  capture_drafting(most_drafting);
}

void Runner::probe() {
  const Workspace::Scope scope(workspace_);
  backend_.fill(workspace_.take(1), 0, 1);
  step_outputs_.front().end();
  step_outputs_.front().wait();
}

void Runner::reserve_cache(int pages) {
  const CacheLayout& layout = config_.layout;
  size_t per_slot = 0;
  for (const CacheSlot& slot : layout.slots) per_slot = std::max(per_slot, slot.places.size());
  std::vector<StatePages::Place> places;
  for (const CacheSlot& slot : layout.slots) {
    for (const CacheSlot::Place& place : slot.places) {
      places.push_back({place.page, static_cast<uint32_t>(place.offset)});
    }
    places.resize(round_up(places.size(), per_slot));
  }
  const size_t bytes = places.size() * sizeof(StatePages::Place);
  places_memory_ = backend_.allocate(bytes);
  backend_.upload(places_memory_.get(), places.data(), bytes);

  cache_memory_ = backend_.allocate(pages * layout.page_bytes);
  cache_ = {.memory = cache_memory_.get(),
            .pages = pages,
            .layout = &layout,
            .places = reinterpret_cast<const StatePages::Place*>(places_memory_.get()),
            .places_per_slot = static_cast<int>(per_slot)};
}

void Runner::capture(int sequences) {
  const Step step = step_of(batch_.upload({}, sequences));
  DecodeGraph& decode = graphs_[sequences];
  decode.graph = backend_.capture([&] {
    const Workspace::Scope scope(workspace_);
    decode.logits = model_.head->run(workspace_, forward_all(model_, step));
  });
}

void Runner::capture_verifying(int rows) {
  const BatchBuffer::Contents contents = batch_.upload_drafts({}, rows, {});
  const Step step = step_of(contents);
  DecodeGraph& decode = verifying_graphs_[rows];
  decode.graph = backend_.capture([&] {
    const Workspace::Scope scope(workspace_);
    decode.logits =
        predict(workspace_, *model_.head, forward_all(model_, step), contents.logit_rows, rows);
  });
}

void Runner::capture_drafting(int sequences) {
  const Step step = step_of(batch_.upload({}, sequences));
  DecodeGraph& decode = drafting_graphs_[sequences];
  decode.graph = backend_.capture([&] {
    const Workspace::Scope scope(workspace_);
    decode.logits = model_.drafter->guess(step, model_.decoder, *model_.head);
  });
}

void Runner::launch(Graph& graph) {
  collective_ != nullptr ? collective_->launch(graph) : graph.launch();
}

const TokenId* Runner::latest_tokens() const {
  return collective_ != nullptr ? reinterpret_cast<const TokenId*>(sent_tokens_.get())
                                : sampling_->latest_tokens();
}

Step Runner::step_of(const BatchBuffer::Contents& contents) {
  Step step{.workspace = workspace_,
            .batch = contents.batch,
            .cache = cache_,
            .tokens = contents.tokens,
            .latest_tokens = contents.batch.verifies
                                 ? reinterpret_cast<const TokenId*>(drafts_.get())
                                 : latest_tokens(),
            .media = contents.media,
            .drafter = contents.drafter};
  step.media.encoded = encoder_cache_;
  return step;
}

void Runner::enqueue(const StepPlan& plan, int slot) {
  StepOutput& step_output = step_outputs_[slot];
  step_output.begin(static_cast<int>(plan.sequences.size()));
  copy_pages(plan.copies_before);
  PartClock& clock = encoder_clocks_[slot];
  clock.was_started = plan.runs_encoder();
  if (clock.was_started) {
    clock.stopwatch->start();
    encode(plan);
    clock.stopwatch->stop();
  }
  if (sampling_) sampling_->start_rows(plan);
  PartClock& drafter_clock = drafter_clocks_[slot];
  drafter_clock.was_started = plan.drafter_passes > 0;
  if (drafter_clock.was_started) {
    drafter_clock.stopwatch->start();
    for (int pass = 0; pass < plan.drafter_passes; ++pass) run_drafter(plan, pass, step_output);
    drafter_clock.stopwatch->stop();
  }
  const std::vector<LogitRow> sampled_rows = list_picks(plan);
  if (!replay(plan, sampled_rows, step_output)) run_passes(plan, sampled_rows, step_output);
  if (sampling_) sampling_->end_step();
  if (collective_ != nullptr) send_tokens();
  copy_pages(plan.copies_after);
  step_output.end();
}

void Runner::encode(const StepPlan& plan) {
  // A pass that is not continued has lost its request.
  if (!plan.slice || plan.slice->from == 0) sliced_.reset();
  if (plan.slice) {
    if (!sliced_) sliced_.emplace(*encoder_workspace_, *model_.encoder, plan.slice->job);
    sliced_->run(*plan.slice, encoder_cache_, config_.rank);
    if (plan.slice->is_last()) sliced_.reset();
  }
  encode_among_ranks(*encoder_workspace_, *model_.encoder, plan.encodes,
                     config_.limits.encoder_rows, encoder_cache_, config_.rank);
}

StepResult Runner::wait(int slot) {
  StepResult result = step_outputs_[slot].wait();
  if (!pooled_outputs_.empty()) pooled_outputs_[slot].move_into(result);
  if (const PartClock& clock = encoder_clocks_[slot]; clock.was_started) {
    result.encoder_seconds = clock.stopwatch->seconds();
    const std::lock_guard lock(times_mutex_);
    encoder_times_.add(result.encoder_seconds);
  }
  if (const PartClock& clock = drafter_clocks_[slot]; clock.was_started) {
    result.drafter_seconds = clock.stopwatch->seconds();
  }
  return result;
}

TimeHistogram Runner::encoder_times() const {
  const std::lock_guard lock(times_mutex_);
  return encoder_times_;
}

/// Makes draft `position`, from 0, of each sequence that has one. It stays on the device.
void Runner::run_drafter(const StepPlan& plan, int position, StepOutput& step_output) {
  std::vector<SequenceStep> steps;
  for (const SequenceStep& sequence : plan.sequences) {
    if (position >= std::ssize(sequence.drafts)) continue;
    steps.push_back({.request = sequence.request,
                     .row = sequence.row,
                     .start = sequence.start + position,
                     .tokens = {position == 0 ? sequence.tokens.back() : kPendingToken},
                     .pages = sequence.pages});
  }
  const Workspace::Scope scope(workspace_);
  const int count = static_cast<int>(steps.size());
  Matrix logits;
  if (const auto found = drafting_graphs_.lower_bound(count); found != drafting_graphs_.end()) {
    batch_.upload(steps, found->first - count, position);
    launch(*found->second.graph);
    logits = found->second.logits;
  } else {
    const Step step = step_of(batch_.upload(steps, 0, position));
    logits = model_.drafter->guess(step, model_.decoder, *model_.head);
  }
  if (sampling_) sampling_->propose(plan, position, logits, step_output);
  if (collective_ != nullptr) send_tokens();
  const size_t bytes = config_.limits.sequences * sizeof(TokenId);
  backend_.copy(drafts_.get() + position * bytes, latest_tokens(), bytes);
}

bool Runner::replay(const StepPlan& plan, std::span<const LogitRow> sampled_rows,
                    StepOutput& step_output) {
  const std::map<int, DecodeGraph>& graphs = plan.verifies ? verifying_graphs_ : graphs_;
  const int count = static_cast<int>(sampled_rows.size());
  const auto found = graphs.lower_bound(count);
  if (found == graphs.end() || !std::ranges::all_of(plan.sequences, only_decodes)) return false;
  const auto& [size, decode] = *found;
  if (plan.verifies) {
    batch_.upload_drafts(plan.sequences, size, rows_of(sampled_rows));
  } else {
    batch_.upload(plan.sequences, size - count);
  }
  launch(*decode.graph);
  sample(plan, sampled_rows, decode.logits, step_output);
  return true;
}

void Runner::run_passes(const StepPlan& plan, std::span<const LogitRow> sampled_rows,
                        StepOutput& step_output) {
  const Workspace::Scope scope(workspace_);
  const Decoder& decoder = model_.decoder;
  const Step step =
      step_of(plan.verifies
                  ? batch_.upload_drafts(plan.sequences, static_cast<int>(sampled_rows.size()), {})
                  : batch_.upload(plan.sequences, 0));
  if (!model_.drafter && std::ssize(sampled_rows) <= config_.limits.logit_rows) {
    const Matrix logits =
        model_.head->run(workspace_, decoder.forward(step, rows_of(sampled_rows)));
    return sample(plan, sampled_rows, logits, step_output);
  }
  const Matrix hidden = forward_all(model_, step);
  while (!sampled_rows.empty()) {
    const auto some =
        sampled_rows.first(std::min<size_t>(sampled_rows.size(), config_.limits.logit_rows));
    sampled_rows = sampled_rows.subspan(some.size());
    const Workspace::Scope logits_scope(workspace_);
    sample(plan, some, predict(workspace_, *model_.head, hidden, rows_of(some)), step_output);
  }
}

void Runner::sample(const StepPlan& plan, std::span<const LogitRow> sampled_rows, Matrix logits,
                    StepOutput& step_output) {
  if (!pooled_outputs_.empty()) {
    return pooled_outputs_[&step_output - step_outputs_.data()].add(sampled_rows, logits);
  }
  if (sampling_) sampling_->run(plan, sampled_rows, logits, step_output);
}

void Runner::send_tokens() {
  collective_->broadcast(sampling_ ? sampling_->latest_tokens() : nullptr, sent_tokens_.get(),
                         config_.limits.sequences * sizeof(TokenId), 0);
}

void Runner::copy_pages(std::span<const PageCopy> copies) {
  const size_t bytes = config_.layout.page_bytes;
  std::vector<Backend::Copy> places;
  places.reserve(copies.size());
  for (const PageCopy& copy : copies) {
    places.push_back(
        {cache_memory_.get() + copy.to * bytes, cache_memory_.get() + copy.from * bytes});
  }
  backend_.copy_pages(places, bytes);
}

}  // namespace foveal
