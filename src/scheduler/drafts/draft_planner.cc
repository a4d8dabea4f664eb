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

uint64_t synthetic_key(const Sequence& sequence) {
  return random_bits(~sequence.request().params.seed.value_or(0), sequence.chain().size());
}

}  // namespace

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
  return 2 * patient > std::ssize(running) || !choose(running).empty();
}

std::vector<Proposal> DraftPlanner::choose(std::span<Sequence* const> sequences) const {
  const int count = static_cast<int>(sequences.size());
  if (config_.max_drafts == 0 || count >= config_.max_rows) return {};
  const DraftConfig::FixedDepth* fixed = fixed_depth(count);
  const int depth = std::min(config_.max_drafts, fixed != nullptr ? fixed->drafts : kMaxDrafts);
  std::vector<Proposal> proposals;
  proposals.reserve(count);
  std::vector<float> chances;
  for (const Sequence* sequence : sequences) {
    const Proposal& proposal =
        proposals.emplace_back(propose(*sequence, depth, fixed != nullptr ? 0 : kLeastChance));
    chances.insert(chances.end(), proposal.chances.begin(),
                   proposal.chances.begin() + proposal.count);
  }
  std::ranges::sort(chances, std::greater());
  chances.resize(std::min<size_t>(chances.size(), config_.max_rows - count));
  if (fixed == nullptr) chances.resize(count_worthwhile(count, chances));
  if (chances.empty()) return {};

  // Chances fall along a proposal, so the likeliest drafts are a prefix of each.
  const float least = chances.back();
  auto ties = std::ranges::count(chances, least);
  for (Proposal& proposal : proposals) {
    int kept = 0;
    while (kept < proposal.count &&
           (proposal.chances[kept] > least || (proposal.chances[kept] == least && ties-- > 0))) {
      ++kept;
    }
    proposal.count = kept;
  }
  return proposals;
}

/// How many of the drafts with these chances, which are in falling order, to verify.
int DraftPlanner::count_worthwhile(int sequences, std::span<const float> chances) const {
  if (chances.empty()) return 0;
  const double plain_seconds = costs_.seconds(sequences, false);
  double best_rate = kLeastGain * sequences / plain_seconds;
  int best = 0;
  double tokens = sequences;
  for (int count = 1; count <= std::ssize(chances); ++count) {
    tokens += chances[count - 1];
    const int rows = sequences + count;
    if (count < std::ssize(chances) && !std::ranges::binary_search(kVerifyRows, rows)) continue;
    const double rate = tokens / std::max(plain_seconds, costs_.seconds(rows, true));
    if (rate > best_rate) {
      best_rate = rate;
      best = count;
    }
  }
  return best;
}

const DraftConfig::FixedDepth* DraftPlanner::fixed_depth(int sequences) const {
  for (const DraftConfig::FixedDepth& fixed : config_.fixed_depths) {
    if (fixed.from <= sequences && sequences <= fixed.to) return &fixed;
  }
  return nullptr;
}

Proposal DraftPlanner::propose(const Sequence& sequence, int depth, float least_chance) const {
  const int most = std::min(depth, sequence.final_tokens() - sequence.run->pages->length());
  Proposal proposal;
  if (config_.synthetic_rates.empty()) {
    if (sequence.lookup() != nullptr) proposal = sequence.lookup()->propose(most, least_chance);
  } else {
    proposal.count = std::min(most, static_cast<int>(config_.synthetic_rates.size()));
    for (int i = 0; i < proposal.count; ++i) {
      proposal.tokens[i] =
          static_cast<TokenId>(random_bits(synthetic_key(sequence), i + 1) % config_.vocabulary);
      proposal.chances[i] = config_.synthetic_rates[i];
    }
  }
  // A token that ends the output needs no row. Without such drafts, only the last token that a step
  // keeps can end it.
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
