#include "scheduler/drafts/draft_planner.h"

#include <algorithm>
#include <functional>

#include "base/random.h"

namespace foveal {
namespace {

/// A draft that is less likely is never worth a row.
constexpr float kLeastChance = 0.08f;

/// Drafts must promise this much more speed than a plain step, since both sides are estimates.
constexpr double kLeastGain = 1.05;

/// After an accepted draft, a miss is likely to be brief. For this many tokens, waiting for each
/// one finds the next match a step sooner.
constexpr int kPatientTokens = 3;

constexpr float kUsualDrafterChance = 0.75f;
constexpr float kLearningRate = 1.0f / 16;  // For each draft.
constexpr float kDrift = 1.0f / 2048;       // For each step.

int most_drafts(const Sequence& sequence, int depth) {
  return std::min(depth, sequence.final_tokens() - sequence.run->pages->length());
}

uint64_t synthetic_key(const Sequence& sequence) {
  return random_bits(~sequence.request().params.seed.value_or(0), sequence.chain().size());
}

/// Any token will do that does not end the output. Random ones spread over an MoE's experts.
TokenId synthetic_draft(const Sequence& sequence, int position, int vocabulary) {
  const auto token =
      static_cast<TokenId>(random_bits(synthetic_key(sequence), position + 1) % vocabulary);
  return sequence.ends_output(token) ? sequence.chain()[sequence.chain().size() - 1] : token;
}

}  // namespace

DraftPlanner::DraftPlanner(const DraftConfig& config) : config_(config) {
  drafter_chances_.fill(kUsualDrafterChance);
}

bool DraftPlanner::should_wait(std::span<Sequence* const> running) const {
  if (config_.max_drafts == 0 || running.empty() || std::ssize(running) >= config_.max_rows) {
    return false;
  }
  if (!std::ranges::all_of(running, [](const Sequence* one) { return one->run->has_sampled; })) {
    return false;
  }
  if (const auto* fixed = fixed_depth(static_cast<int>(running.size()))) return fixed->drafts > 0;
  const auto patient = std::ranges::count_if(running, [](const Sequence* sequence) {
    return sequence->tokens_since_accepted_draft() < kPatientTokens;
  });
  return 2 * patient > std::ssize(running) || !choose(running).proposals.empty();
}

DraftPlanner::Choice DraftPlanner::choose(std::span<Sequence* const> sequences) const {
  const int count = static_cast<int>(sequences.size());
  if (config_.max_drafts == 0 || count == 0 || count >= config_.max_rows) return {};
  const DraftConfig::FixedDepth* fixed = fixed_depth(count);
  const bool is_fixed = fixed != nullptr;
  const int depth = std::min(config_.max_drafts, is_fixed ? fixed->drafts : kMaxDrafts);
  Choice best = config_.has_drafter ? ask_drafter(sequences, depth, is_fixed) : Choice();
  if (!config_.has_drafter || (!is_fixed && config_.synthetic_rates.empty())) {
    Choice found = look_up(sequences, depth, is_fixed);
    if (found.tokens_per_second >= best.tokens_per_second) best = std::move(found);
  }
  const bool pays = best.tokens_per_second > kLeastGain * count / costs_.seconds(count, false);
  return is_fixed || pays ? best : Choice();
}

DraftPlanner::Choice DraftPlanner::look_up(std::span<Sequence* const> sequences, int depth,
                                           bool is_fixed) const {
  const int count = static_cast<int>(sequences.size());
  Choice choice;
  choice.proposals.reserve(count);
  std::vector<float> chances;
  for (const Sequence* sequence : sequences) {
    const Proposal& proposal =
        choice.proposals.emplace_back(propose(*sequence, depth, is_fixed ? 0 : kLeastChance));
    chances.insert(chances.end(), proposal.chances.begin(),
                   proposal.chances.begin() + proposal.count);
  }
  if (chances.empty()) return {};
  std::ranges::sort(chances, std::greater());
  chances.resize(std::min<size_t>(chances.size(), config_.max_rows - count));
  if (!is_fixed) {
    const auto [drafts, rate] = best_count(count, chances);
    chances.resize(drafts);
    choice.tokens_per_second = rate;
  }

  // Chances fall along a proposal, so the likeliest drafts are a prefix of each.
  const float least = chances.back();
  auto ties = std::ranges::count(chances, least);
  for (Proposal& proposal : choice.proposals) {
    int kept = 0;
    while (kept < proposal.count &&
           (proposal.chances[kept] > least || (proposal.chances[kept] == least && ties-- > 0))) {
      ++kept;
    }
    proposal.count = kept;
  }
  return choice;
}

/// How many of the drafts with these chances, which are in falling order, give the most tokens a
/// second; and that rate.
std::pair<int, double> DraftPlanner::best_count(int sequences,
                                                std::span<const float> chances) const {
  std::pair<int, double> best;
  double tokens = sequences;
  for (int count = 1; count <= std::ssize(chances); ++count) {
    tokens += chances[count - 1];
    const int rows = sequences + count;
    if (count < std::ssize(chances) && !std::ranges::binary_search(kVerifyRows, rows)) continue;
    const double rate = tokens / verify_seconds(sequences, rows);
    if (rate > best.second) best = {count, rate};
  }
  return best;
}

DraftPlanner::Choice DraftPlanner::ask_drafter(std::span<Sequence* const> sequences, int depth,
                                               bool is_fixed) const {
  const int count = static_cast<int>(sequences.size());
  Choice choice{.by_drafter = true};
  int best_depth = 0;
  double chance = 1;
  double tokens = 1;
  for (int passes = 1; passes <= std::min(depth, config_.max_rows / count - 1); ++passes) {
    chance *= drafter_chances_[passes - 1];
    tokens += chance;
    const double rate =
        count * tokens / (verify_seconds(count, count * (1 + passes)) + passes * pass_seconds_);
    if (!is_fixed && (rate <= choice.tokens_per_second || chance < kLeastChance)) continue;
    choice.tokens_per_second = rate;
    best_depth = passes;
  }
  if (best_depth == 0) return {};
  for (const Sequence* sequence : sequences) {
    Proposal& proposal = choice.proposals.emplace_back();
    proposal.count = most_drafts(*sequence, best_depth);
    for (int i = 0; i < proposal.count; ++i) {
      proposal.tokens[i] = config_.synthetic_rates.empty()
                               ? kPendingToken
                               : synthetic_draft(*sequence, i, config_.vocabulary);
    }
  }
  return choice;
}

double DraftPlanner::verify_seconds(int sequences, int rows) const {
  return std::max(costs_.seconds(sequences, false), costs_.seconds(rows, true));
}

void DraftPlanner::record(int rows, bool verifies, int drafter_passes, const StepResult& result) {
  costs_.record(rows, verifies, result.seconds - result.drafter_seconds);
  if (!config_.has_drafter) return;
  for (float& chance : drafter_chances_) chance += (kUsualDrafterChance - chance) * kDrift;
  pass_seconds_ *= 1 - kDrift;
  if (drafter_passes > 0)
    pass_seconds_ += (result.drafter_seconds / drafter_passes - pass_seconds_) / 4;
}

void DraftPlanner::record_acceptance(int drafted, int accepted) {
  for (int i = 0; i < std::min(drafted, accepted + 1); ++i) {
    drafter_chances_[i] += ((i < accepted ? 1.0f : 0.0f) - drafter_chances_[i]) * kLearningRate;
  }
}

const DraftConfig::FixedDepth* DraftPlanner::fixed_depth(int sequences) const {
  for (const DraftConfig::FixedDepth& fixed : config_.fixed_depths) {
    if (fixed.from <= sequences && sequences <= fixed.to) return &fixed;
  }
  return nullptr;
}

Proposal DraftPlanner::propose(const Sequence& sequence, int depth, float least_chance) const {
  const int most = most_drafts(sequence, depth);
  Proposal proposal;
  if (config_.synthetic_rates.empty()) {
    if (sequence.lookup() != nullptr) proposal = sequence.lookup()->propose(most, least_chance);
  } else {
    proposal.count = std::min(most, static_cast<int>(config_.synthetic_rates.size()));
    for (int i = 0; i < proposal.count; ++i) {
      proposal.tokens[i] = synthetic_draft(sequence, i, config_.vocabulary);
      proposal.chances[i] = config_.synthetic_rates[i];
    }
  }
  // A token that ends the output needs no row.
  for (int i = 0; i < proposal.count; ++i) {
    if (proposal.chances[i] < least_chance || sequence.ends_output(proposal.tokens[i])) {
      proposal.count = i;
    }
  }
  return proposal;
}

std::optional<int> DraftPlanner::synthetic_acceptance(const Sequence& sequence) const {
  if (config_.synthetic_rates.empty()) return std::nullopt;
  const float draw = random_uniform(synthetic_key(sequence), 0);
  return static_cast<int>(
      std::ranges::count_if(config_.synthetic_rates, [&](float rate) { return draw < rate; }));
}

}  // namespace foveal
