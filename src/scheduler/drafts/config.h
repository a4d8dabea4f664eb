#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace foveal {

/// The most drafts that one sequence verifies in a step. A draft is a guess at a token that has not
/// been sampled yet. A step that has drafts "verifies": it samples after each of them too, and
/// keeps the tokens up to the first that differs from its draft.
inline constexpr int kMaxDrafts = 15;

/// The sizes, in rows, of steps that verify. Each has its own graph and its own measured cost. Past
/// the last, a GPU is bound by arithmetic, and a draft costs as much as a token.
inline constexpr std::array kVerifyRows = {2,  3,  4,  6,  8,   12,  16, 24,
                                           32, 48, 64, 96, 128, 192, 256};

struct DraftConfig {
  /// Steps of `from` to `to` sequences take this many drafts for each, whatever they cost.
  struct FixedDepth {
    int from = 0;
    int to = 0;
    int drafts = 0;
  };

  int max_drafts = 0;  // For each sequence in a step. 0 turns drafts off.
  int max_rows = 0;    // Of a step that verifies: its sequences and their drafts.
  int min_match = 0;   // The lookup drafts only after this many tokens have matched,
  int max_match = 16;  // and compares at most this many to choose between places.
  std::vector<FixedDepth> fixed_depths;
  /// For benchmarks: draft i is kept with this chance, whatever the model samples.
  std::vector<float> synthetic_rates;
  int vocabulary = 0;
  bool has_drafter = false;  // The model has a Drafter, which competes with the lookup.
};

/// Totals over the steps that verified, under vLLM's definitions.
struct DraftStats {
  int64_t drafts = 0;  // Times that a sequence had any.
  int64_t draft_tokens = 0;
  int64_t accepted_tokens = 0;
  std::array<int64_t, kMaxDrafts> accepted_by_position{};

  void count(int drafted, int accepted) {
    ++drafts;
    draft_tokens += drafted;
    accepted_tokens += accepted;
    for (int i = 0; i < accepted; ++i) ++accepted_by_position[i];
  }

  void add(const DraftStats& other) {
    drafts += other.drafts;
    draft_tokens += other.draft_tokens;
    accepted_tokens += other.accepted_tokens;
    for (int i = 0; i < kMaxDrafts; ++i) accepted_by_position[i] += other.accepted_by_position[i];
  }
};

}  // namespace foveal
