#include "runner/mask_maker.h"

#include <algorithm>
#include <atomic>
#include <ctime>
#include <latch>
#include <utility>

#include "base/error.h"
#include "base/system.h"

namespace foveal {
namespace {

constexpr int kMostHelpers = 7;
constexpr int kMasksPerHelper = 2;  // Fewer are done before a thread has woken.

/// Every sequence waits for the slowest mask, and an ambiguous grammar gets slower with each token.
constexpr std::chrono::seconds kMostOverrun{1};
constexpr std::chrono::milliseconds kMatchingAllowancePerToken{50};

std::chrono::nanoseconds thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

MaskMaker::MaskMaker(Backend& backend, const TokenId* latest_tokens, int rows,
                     Constraint::Vocabulary vocabulary)
    : backend_(backend),
      latest_on_device_(latest_tokens),
      vocabulary_(std::move(vocabulary)),
      rows_(rows),
      latest_(backend.allocate_host(rows * sizeof(TokenId))),
      downloaded_(backend.make_event()),
      helper_count_(std::clamp(usable_cores() / 2, 1, kMostHelpers)),
      helpers_("foveal-masks", helper_count_) {}

void MaskMaker::make(std::span<const SequenceStep* const> sequences) {
  if (sequences.empty()) return;
  made_any_ = true;
  const auto is_pending = [](const SequenceStep* one) {
    return one->tokens.back() == kPendingToken;
  };
  if (std::ranges::any_of(sequences, is_pending)) downloaded_->wait();

  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < sequences.size(); i = next++) make_one(*sequences[i]);
  };
  const int helpers = std::min<int>(helper_count_, (std::ssize(sequences) - 1) / kMasksPerHelper);
  // Shared, since a helper may still be inside `count_down` when the wait ends.
  const auto done = std::make_shared<std::latch>(helpers);
  for (int i = 0; i < helpers; ++i) {
    helpers_.post([&work, done] {
      work();
      done->count_down();
    });
  }
  work();
  done->wait();
}

void MaskMaker::make_one(const SequenceStep& sequence) {
  Row& row = rows_[sequence.row];
  if (!sequence.restored_output && !row.mask.dead_end.empty()) return;
  try {
    const std::chrono::nanoseconds start = thread_time();
    advance(row, sequence);
    const Constraint::Verdict verdict = row.constraint->fill(row.mask.words);
    const int tokens = sequence.restored_output ? row.constraint->taken() + 1 : 1;
    row.overrun += thread_time() - start - tokens * kMatchingAllowancePerToken;
    row.overrun = std::max(row.overrun, std::chrono::nanoseconds::zero());
    row.mask.applies = verdict == Constraint::Verdict::kMasked;
    if (verdict == Constraint::Verdict::kDeadEnd) {
      row.mask.dead_end = fmt::format(
          "after {} tokens the output's grammar allows no further token; check that it can be "
          "completed, and that allowed_token_ids and stop_token_ids leave it the tokens it needs",
          row.constraint->taken());
    } else if (row.overrun > kMostOverrun) {
      row.mask.dead_end = fmt::format(
          "the output's grammar takes over {} ms a token to follow; make it less ambiguous",
          kMatchingAllowancePerToken.count());
    }
  } catch (const std::exception& error) {
    row.mask.applies = false;
    row.mask.dead_end = "the output's grammar cannot be followed: " + quote(error.what());
  }
}

void MaskMaker::advance(Row& row, const SequenceStep& sequence) const {
  if (!sequence.restored_output) {
    const TokenId token = sequence.tokens.back();
    const auto* latest = reinterpret_cast<const TokenId*>(latest_.get());
    row.constraint->take(token == kPendingToken ? latest[sequence.row] : token);
    return;
  }
  row.constraint.reset();
  row = {.request = sequence.request, .grammar = sequence.request->params.grammar};
  row.mask.words.resize(ceil_div(vocabulary_.size, 32));
  row.constraint = std::make_unique<Constraint>(*sequence.request, vocabulary_);
  for (const TokenId token : *sequence.restored_output) row.constraint->take(token);
}

void MaskMaker::end_step() {
  if (std::exchange(made_any_, false)) {
    backend_.download(latest_.get(), latest_on_device_, rows_.size() * sizeof(TokenId));
    downloaded_->record();
  }
  for (Row& row : rows_) {
    if (!row.constraint || !row.request.expired()) continue;
    row.constraint.reset();
    row = {};
  }
}

}  // namespace foveal
