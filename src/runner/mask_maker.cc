#include "runner/mask_maker.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <utility>

#include "base/error.h"
#include "base/system.h"

namespace foveal {
namespace {

constexpr int kMostMaskWorkers = 8;

// Every sequence waits for the slowest mask, and an ambiguous grammar gets slower with each token.
// These limit a grammar's pace over many tokens,
constexpr std::chrono::milliseconds kAllowancePerMask{50};
constexpr std::chrono::seconds kMostOverrun{1};
// and these the time of one mask, which at worst tries the whole vocabulary.
constexpr std::chrono::microseconds kAllowancePerCandidate{1};
constexpr std::chrono::milliseconds kAllowancePerReplayedToken{1};
constexpr std::chrono::milliseconds kMostDelay{100};

GrammarFailure slow_grammar() {
  return {
      "the output's grammar takes too long to follow, and other requests would wait for it; "
      "make it less ambiguous"};
}

GrammarFailure no_mask_worker() {
  return {
      "no grammar can be followed until the server is rid of some that took too long; try "
      "again later",
      RequestError::Kind::kUnavailable};
}

}  // namespace

struct MaskMaker::Row {
  /// Takes `tokens`, and makes the mask that follows them.
  void advance(const Request& own_request, std::span<const TokenId> tokens);

  std::weak_ptr<const Request> request;
  // These are declared before the constraint, which must not outlive them.
  std::shared_ptr<const Constraint::Vocabulary> vocabulary;
  std::shared_ptr<const Grammar> grammar;
  std::unique_ptr<Constraint> constraint;
  std::chrono::nanoseconds overrun{};  // By how much its masks exceeded their allowance.
  Mask mask;
};

void MaskMaker::Row::advance(const Request& own_request, std::span<const TokenId> tokens) {
  mask.applies = false;
  // Fail at once on a barred grammar, or each choice of the request would hold up a step in turn.
  if (grammar && grammar->is_barred()) {
    mask.grammar_failure = slow_grammar();
    return;
  }
  try {
    const std::chrono::nanoseconds start = thread_time();
    if (!constraint) {
      mask.words.resize(ceil_div(vocabulary->size, 32));
      constraint = std::make_unique<Constraint>(own_request, *vocabulary);
    }
    for (const TokenId token : tokens) constraint->take(token);
    const Constraint::Verdict verdict = constraint->fill(mask.words);
    overrun += thread_time() - start - kAllowancePerMask;
    overrun -= std::ssize(tokens) * kAllowancePerReplayedToken;
    overrun = std::max(overrun, std::chrono::nanoseconds::zero());
    mask.applies = verdict == Constraint::Verdict::kMasked;
    if (verdict == Constraint::Verdict::kGrammarFailure &&
        TokenBans::is_needed(own_request.params)) {
      mask.grammar_failure = GrammarFailure{fmt::format(
          "after {} tokens, bad_words or no_repeat_ngram_size bans every token that the request's "
          "other settings allow; ban less, or allow more",
          constraint->taken())};
    } else if (verdict == Constraint::Verdict::kGrammarFailure) {
      mask.grammar_failure = GrammarFailure{fmt::format(
          "after {} tokens the output's grammar allows no further token; check that it can be "
          "completed, and that allowed_token_ids and stop_token_ids leave it the tokens it needs",
          constraint->taken())};
    } else if (grammar && overrun > kMostOverrun) {
      grammar->bar();
      mask.grammar_failure = slow_grammar();
    }
  } catch (const std::exception& error) {
    mask.grammar_failure =
        GrammarFailure{"the output's grammar cannot be followed: " + quote(error.what())};
  }
}

MaskMaker::MaskMaker(Backend& backend, const TokenId* latest_tokens, int rows,
                     Constraint::Vocabulary vocabulary, int spare_threads)
    : backend_(backend),
      latest_on_device_(latest_tokens),
      vocabulary_(std::make_shared<const Constraint::Vocabulary>(std::move(vocabulary))),
      rows_(rows),
      latest_(backend.allocate_host(rows * sizeof(TokenId))),
      downloaded_(backend.make_event()),
      workers_("foveal-masks", std::clamp(usable_cores() / 2 + 1, 1, kMostMaskWorkers),
               spare_threads) {}

void MaskMaker::make(std::span<const SequenceStep* const> sequences,
                     std::span<const TokenId> drafts) {
  if (sequences.empty()) return;
  made_any_ = true;
  const auto is_pending = [](const SequenceStep* one) {
    return one->tokens.back() == kPendingToken;
  };
  if (std::ranges::any_of(sequences, is_pending)) downloaded_->wait();

  std::vector<TimedWorkers::Task> tasks;
  tasks.reserve(sequences.size());
  for (size_t i = 0; i < sequences.size(); ++i) {
    const SequenceStep* sequence = sequences[i];
    std::shared_ptr<Row>& row = rows_[sequence->row];
    if (sequence->restored_output) {
      row = std::make_shared<Row>(Row{.request = sequence->request,
                                      .vocabulary = vocabulary_,
                                      .grammar = sequence->request->params.grammar});
    }
    FOVEAL_CHECK(row != nullptr);
    if (row->mask.grammar_failure) continue;
    tasks.push_back(task_for(*sequence, drafts.empty() ? std::nullopt : std::optional(drafts[i])));
  }
  workers_.run(std::move(tasks));
}

TimedWorkers::Task MaskMaker::task_for(const SequenceStep& sequence, std::optional<TokenId> draft) {
  std::vector<TokenId> tokens;
  if (draft) {
    tokens = {*draft};
  } else if (sequence.restored_output) {
    tokens = *sequence.restored_output;
  } else if (sequence.tokens.back() == kPendingToken) {
    tokens = {reinterpret_cast<const TokenId*>(latest_.get())[sequence.row]};
  } else {
    tokens = {sequence.tokens.back()};
  }
  const std::chrono::nanoseconds most_time =
      std::max<std::chrono::nanoseconds>(kAllowancePerMask,
                                         vocabulary_->size * kAllowancePerCandidate) +
      std::ssize(tokens) * kAllowancePerReplayedToken + kMostDelay;

  std::shared_ptr<Row>& row = rows_[sequence.row];
  const auto fail = [&row](TimedWorkers::Failure failure) {
    const bool abandoned = failure == TimedWorkers::Failure::kAbandoned;
    if (abandoned && row->grammar) row->grammar->bar();
    row = std::make_shared<Row>(
        Row{.request = row->request,
            .mask = {.grammar_failure = abandoned ? slow_grammar() : no_mask_worker()}});
  };
  return {.work = [row, request = sequence.request,
                   tokens = std::move(tokens)] { row->advance(*request, tokens); },
          .most_time = most_time,
          .on_failure = fail};
}

const MaskMaker::Mask& MaskMaker::mask_of(const SequenceStep& sequence) const {
  return rows_[sequence.row]->mask;
}

void MaskMaker::end_step() {
  if (std::exchange(made_any_, false)) {
    backend_.download(latest_.get(), latest_on_device_, rows_.size() * sizeof(TokenId));
    downloaded_->record();
  }
  for (std::shared_ptr<Row>& row : rows_) {
    if (row && row->request.expired()) row.reset();
  }
}

}  // namespace foveal
