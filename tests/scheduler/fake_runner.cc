#include "tests/scheduler/fake_runner.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "base/random.h"

namespace foveal {
namespace {

constexpr uint64_t kNaN = ~uint64_t{0};
constexpr uint64_t kGarbage = 0xdead;

uint64_t mix(uint64_t first, uint64_t second) {
  return first == kNaN || second == kNaN ? kNaN : random_bits(random_bits(first, 0), second);
}

uint64_t encoder_output(const MediaItem& item, int row) { return mix(DigestHash()(item.key), row); }

/// Carries enough of the hash that a wrong value cannot pass by chance, as a token could.
Logprobs logprobs_of(uint64_t hidden) { return {.rank = static_cast<int>(hidden >> 33)}; }

int end_of(const SequenceStep& share) {
  return share.start + static_cast<int>(share.tokens.size() + share.drafts.size());
}

bool is_recurrent(const CacheGroup& group) { return group.kind == CacheKind::kRecurrent; }

int first_visible(const CacheGroup& group, int index) {
  return group.kind == CacheKind::kWindow ? std::max(0, index - group.window_tokens + 1) : 0;
}

const MediaSpan* span_at(const Prompt& prompt, int index) {
  for (const MediaSpan& span : prompt.spans) {
    if (span.start <= index && index < span.end()) return &span;
  }
  return nullptr;
}

bool splits_bidirectional_span(const Prompt& prompt, int length) {
  const MediaSpan* span = span_at(prompt, length);
  return span && span->bidirectional && span->start < length;
}

bool has_repeats(std::vector<int32_t> values) {
  std::ranges::sort(values);
  return std::ranges::adjacent_find(values) != values.end();
}

}  // namespace

FakeRunner::FakeRunner(const SchedulerConfig& config)
    : config_(config),
      pages_(config.pages, std::vector(config.layout.block_tokens, kGarbage)),
      states_(config.pages),
      encoder_rows_(config.encoder_rows, kGarbage),
      rows_(config.max_sequences) {}

RequestUpdate FakeRunner::run_alone(const CacheLayout& layout, const Request& request) {
  const Prompt& prompt = *request.prompt;
  const int blocks = ceil_div(prompt.size() + request.params.max_tokens, layout.block_tokens);
  SequenceStep share{.request = std::make_shared<Request>(request)};
  int pages = 1;
  for (const CacheGroup& group : layout.groups) {
    auto& table = share.pages.emplace_back(is_recurrent(group) ? group.state_pages : blocks);
    std::iota(table.begin(), table.end(), pages);
    pages += static_cast<int>(table.size());
  }
  FakeRunner runner({.layout = layout, .pages = pages, .max_sequences = 1});

  RequestUpdate all{.id = request.id};
  uint64_t hidden = 0;
  for (int index = 0; index < prompt.size(); ++index) {
    if (index > 0 && request.params.prompt_logprobs) {
      all.prompt_logprobs.push_back(logprobs_of(hidden));
    }
    const MediaSpan* span = span_at(prompt, index);
    hidden = runner.compute(
        share, index,
        span ? encoder_output(*prompt.media[span->item], span->first_row + index - span->start)
             : prompt.tokens[index]);
  }
  all.finish = FinishReason::kLength;
  for (int count = 0; count < request.params.max_tokens; ++count) {
    SequenceResult result;
    runner.sample(share, hidden, result);
    const TokenId token = all.tokens.emplace_back(result.tokens[0]);
    all.logprobs.push_back(result.logprobs[0]);
    if (std::ranges::count(request.params.stop_token_ids, token) > 0) {
      all.finish = FinishReason::kStopToken;
    }
    if (std::ranges::count(request.end_tokens, token) > 0) all.finish = FinishReason::kEndToken;
    if (all.finish != FinishReason::kLength) break;
    hidden = runner.compute(share, prompt.size() + count, token);
  }
  return all;
}

StepResult FakeRunner::run(const StepPlan& plan) {
  for (const SequenceStep& share : plan.sequences) check_share(share);
  check_step(plan);
  copy(plan.copies_before);
  run_encoder(plan);
  for (const SequenceStep& share : plan.sequences) poison_new_pages(share);
  StepResult result;
  for (const SequenceStep& share : plan.sequences) result.sequences.push_back(forward(share));
  copy(plan.copies_after);
  return result;
}

void FakeRunner::check_step(const StepPlan& plan) const {
  FOVEAL_CHECK(!plan.sequences.empty());
  FOVEAL_CHECK(std::ranges::is_partitioned(
      plan.sequences, [](const SequenceStep& share) { return share.tokens.size() == 1; }));
  int tokens = 0;
  std::vector<int32_t> rows;
  std::vector<int> users(config_.pages);
  std::vector<PageId> written;
  for (const SequenceStep& share : plan.sequences) {
    tokens += end_of(share) - share.start;
    FOVEAL_CHECK(plan.verifies ? share.tokens.size() == 1 && share.tokens[0] != kPendingToken &&
                                     share.samples && !share.restored_output
                               : share.drafts.empty());
    rows.push_back(share.row);
    for (size_t group = 0; group < share.pages.size(); ++group) {
      const std::vector<PageId>& table = share.pages[group];
      for (const PageId page : table) ++users.at(page);
      const bool whole = is_recurrent(config_.layout.groups[group]);
      const int first = whole ? 0 : share.start / config_.layout.block_tokens;
      written.insert(written.end(), table.begin() + first, table.end());
    }
  }
  FOVEAL_CHECK(tokens <= config_.max_step_tokens && !has_repeats(rows));
  FOVEAL_CHECK(!plan.verifies || tokens <= config_.drafts.max_rows);
  for (const PageId page : written) FOVEAL_CHECK(page != kScratchPage && users[page] == 1);

  std::vector<int32_t> encoded;
  for (const EncodeJob& job : plan.encodes) {
    encoded.insert(encoded.end(), job.rows.begin(), job.rows.end());
  }
  FOVEAL_CHECK(!has_repeats(encoded));
  FOVEAL_CHECK(plan.encodes.size() == 1 || std::ssize(encoded) <= config_.max_step_tokens);
}

void FakeRunner::check_share(const SequenceStep& share) const {
  const Prompt& prompt = *share.request->prompt;
  const int max_tokens = share.request->params.max_tokens;
  const int end = end_of(share);
  FOVEAL_CHECK(!share.tokens.empty() && share.row >= 0 && share.row < config_.max_sequences);
  FOVEAL_CHECK(std::count(share.tokens.begin(), share.tokens.end() - 1, kPendingToken) == 0);
  FOVEAL_CHECK(share.samples ? end >= prompt.size() && end < prompt.size() + max_tokens
                             : end <= prompt.size() + max_tokens && !share.restored_output);
  FOVEAL_CHECK(!splits_bidirectional_span(prompt, share.start));
  FOVEAL_CHECK(!splits_bidirectional_span(prompt, end));
  FOVEAL_CHECK(std::ssize(share.drafts) <= config_.drafts.max_drafts);
  FOVEAL_CHECK(share.score_first + share.score_count <= std::ssize(share.tokens));

  const CacheLayout& layout = config_.layout;
  FOVEAL_CHECK(share.pages.size() == layout.groups.size());
  for (size_t index = 0; index < layout.groups.size(); ++index) {
    const CacheGroup& group = layout.groups[index];
    const std::vector<PageId>& table = share.pages[index];
    FOVEAL_CHECK(std::ssize(table) ==
                 (is_recurrent(group) ? group.state_pages : ceil_div(end, layout.block_tokens)));
    const int unseen_blocks = first_visible(group, share.start) / layout.block_tokens;
    for (int block = 0; block < std::ssize(table); ++block) {
      FOVEAL_CHECK((table[block] == kScratchPage) == (block < unseen_blocks));
    }
  }
}

void FakeRunner::copy(const std::vector<PageCopy>& copies) {
  // A device makes them all at once, so none may write what another reads or writes.
  std::set<PageId> targets;
  for (const PageCopy& copy : copies) FOVEAL_CHECK(targets.insert(copy.to).second);
  for (const PageCopy& copy : copies) {
    FOVEAL_CHECK(!targets.contains(copy.from));
    pages_.at(copy.to) = pages_.at(copy.from);
    states_.at(copy.to) = states_.at(copy.from);
  }
}

void FakeRunner::run_encoder(const StepPlan& plan) {
  if (const std::optional<EncodeSlice>& slice = plan.slice) {
    FOVEAL_CHECK(slice->from < slice->to && slice->to <= 1);
    FOVEAL_CHECK(slice->from == 0 ||
                 (slice->job.item.get() == sliced_item_ && slice->from == sliced_share_));
    sliced_item_ = slice->job.item.get();
    sliced_share_ = slice->to;
    if (slice->is_last()) encode(slice->job);
  }
  for (const EncodeJob& job : plan.encodes) {
    sliced_item_ = nullptr;
    encode(job);
  }
}

void FakeRunner::encode(const EncodeJob& job) {
  FOVEAL_CHECK(std::ssize(job.rows) == job.item->plan.rows() && !job.item->awaits_decoding());
  const bool non_finite = non_finite_items_.contains(job.item);
  for (int row = 0; row < std::ssize(job.rows); ++row) {
    encoder_rows_.at(job.rows[row]) = non_finite ? kNaN : encoder_output(*job.item, row);
  }
}

void FakeRunner::poison_new_pages(const SequenceStep& share) {
  for (size_t group = 0; group < share.pages.size(); ++group) {
    if (is_recurrent(config_.layout.groups[group]) && share.start > 0) continue;
    const std::vector<PageId>& table = share.pages[group];
    for (size_t block = ceil_div(share.start, config_.layout.block_tokens); block < table.size();
         ++block) {
      std::ranges::fill(pages_[table[block]], kGarbage);
      states_[table[block]].clear();
    }
  }
}

SequenceResult FakeRunner::forward(const SequenceStep& share) {
  Row& row = rows_[share.row];
  std::vector<uint64_t> embeddings(share.tokens.begin(), share.tokens.end());
  if (share.tokens.back() == kPendingToken) {
    FOVEAL_CHECK(row.owner == share.request->id);
    embeddings.back() = row.latest;
  }
  for (const SequenceStep::MediaRow& media : share.media) {
    embeddings.at(media.token) = encoder_rows_.at(media.encoder_row);
  }

  SequenceResult result;
  uint64_t hidden = 0;
  for (int offset = 0; offset < std::ssize(embeddings); ++offset) {
    hidden = compute(share, share.start + offset, embeddings[offset]);
    if (offset >= share.score_first && offset < share.score_first + share.score_count) {
      result.scores.push_back(logprobs_of(hidden));
      result.finite &= hidden != kNaN;
    }
  }
  if (share.restored_output) row = {.owner = share.request->id, .output = *share.restored_output};
  if (share.samples) {
    FOVEAL_CHECK(row.owner == share.request->id);
    sample(share, hidden, result);
  }
  for (int i = 0; i < std::ssize(share.drafts); ++i) {
    hidden = compute(share, share.start + 1 + i, share.drafts[i], true);
    if (result.finite && std::ssize(result.tokens) == 1 + i && row.latest == share.drafts[i]) {
      sample(share, hidden, result);
    }
  }
  return result;
}

uint64_t FakeRunner::compute(const SequenceStep& share, int index, uint64_t embedding,
                             bool is_draft) {
  const CacheLayout& layout = config_.layout;
  const auto non_finite = non_finite_from_.find(share.request->id);
  if (non_finite != non_finite_from_.end() && index >= non_finite->second) embedding = kNaN;
  // A real model does not read the salt; this one does, so that sharing across salts shows.
  uint64_t hidden = mix(embedding, std::hash<std::string>()(share.request->prompt->cache_salt));

  for (size_t group = 0; group < layout.groups.size(); ++group) {
    const std::vector<PageId>& table = share.pages[group];
    if (is_recurrent(layout.groups[group])) {
      for (const PageId page : table) {
        std::map<int, uint64_t>& states = states_[page];
        hidden = mix(hidden, index == 0 ? 0 : states.contains(index) ? states[index] : kGarbage);
        if (!is_draft) states.clear();
        states[index + 1] = hidden;
      }
      continue;
    }
    const auto slot = [&](int token) -> uint64_t& {
      return pages_[table[token / layout.block_tokens]][token % layout.block_tokens];
    };
    for (int seen = first_visible(layout.groups[group], index); seen < index; ++seen) {
      hidden = mix(hidden, slot(seen));
    }
    hidden = slot(index) = mix(hidden, group);
  }
  return hidden;
}

void FakeRunner::sample(const SequenceStep& share, uint64_t hidden, SequenceResult& result) {
  Row& row = rows_[share.row];
  uint64_t bits = mix(hidden, share.request->params.seed.value_or(0));
  for (const TokenId token : row.output) bits = mix(bits, token);
  row.latest = row.output.emplace_back(static_cast<TokenId>(bits % kVocabulary));
  result.tokens.push_back(row.latest);
  result.logprobs.push_back(logprobs_of(bits));
  result.finite &= bits != kNaN;
}

}  // namespace foveal
