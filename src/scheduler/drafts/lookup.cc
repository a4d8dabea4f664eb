#include "scheduler/drafts/lookup.h"

#include <algorithm>

namespace foveal {
namespace {

/// The tokens past the anchor that are searched for a match of any length, and the first of them,
/// at which a match counts as continuing from it.
constexpr int kNearTokens = 32;
constexpr int kAnchorTokens = 4;

/// The other places that one search tries, which bounds its time on repetitive text.
constexpr int kMostPlaces = 24;

/// The chance that the next token matches too, before an output has shown its own. Rows are for
/// matches elsewhere and at the anchor; columns are those of `match_class`.
constexpr float kUsualChances[2][8] = {{0.05f, 0.15f, 0.25f, 0.4f, 0.55f, 0.65f, 0.8f, 0.9f},
                                       {0.25f, 0.55f, 0.7f, 0.8f, 0.85f, 0.9f, 0.92f, 0.95f}};
constexpr float kUsualChanceWeight = 4;  // In guesses.
constexpr float kFading = 0.97f;

int match_class(int matched) {
  if (matched < 4) return matched;
  return matched < 6 ? 4 : matched < 8 ? 5 : matched < 16 ? 6 : 7;
}

}  // namespace

TextFollower::TextFollower(const IndexedText& text, bool expected)
    : text_(&text), next_(expected ? 0 : -1), anchor_(next_) {
  for (size_t row = 0; row < odds_.size(); ++row) {
    for (int column = 0; column < kMatchClasses; ++column) {
      odds_[row][column] = {kUsualChanceWeight * kUsualChances[row][column], kUsualChanceWeight};
    }
  }
}

int TextFollower::follow(const IndexedText& output, int max_match) {
  const bool guessed = next_ >= 0 && next_ < text_->size();
  const bool hit = guessed && (*text_)[next_] == output[output.size() - 1];
  if (guessed) {
    Odds& own = odds_[at_anchor_][match_class(matched_)];
    own = {own.hits * kFading + (hit ? 1.0f : 0.0f), own.tries * kFading + 1};
  }
  ++misses_;
  if (hit) {
    at_anchor_ |= matched_ == 0;
    ++next_;
    ++matched_;
  } else {
    search(output, max_match);
  }
  if (matched_ >= (at_anchor_ ? 2 : 4)) {
    anchor_ = next_;
    misses_ = 0;
  }
  return hit || matched_ >= (at_anchor_ ? 1 : 2) ? next_ - 1 : -1;
}

int TextFollower::match_length(const IndexedText& output, int place, int max_match) const {
  const int most = std::min({max_match, place + 1, output.size()});
  int length = 0;
  while (length < most && (*text_)[place - length] == output[output.size() - 1 - length]) ++length;
  return length;
}

void TextFollower::search(const IndexedText& output, int max_match) {
  // With no match, guess that one token was replaced, and after that, that tokens were inserted.
  at_anchor_ = misses_ == 1;
  next_ = anchor_ < 0 ? -1 : anchor_ + (at_anchor_ ? 1 : 0);
  matched_ = 0;

  const int end = text_->size() - 1;  // A match must be followed by something.
  int best = 0;
  const auto consider = [&](int place, int least, int bonus, bool at_anchor) {
    const int length = match_length(output, place, max_match);
    if (length < std::min(least, max_match) || 2 * length + bonus <= best) return;
    best = 2 * length + bonus;
    next_ = place + 1;
    matched_ = length;
    at_anchor_ = at_anchor;
  };
  for (int place = anchor_; place >= 0 && place < std::min(end, anchor_ + kNearTokens); ++place) {
    const bool at_anchor = place < anchor_ + kAnchorTokens;
    consider(place, 1, at_anchor ? 3 : 1, at_anchor);
  }
  if (output.size() < 2) return;
  int place = text_->last_place(output[output.size() - 2], output[output.size() - 1]);
  for (int tries = 0; place >= 0 && tries < kMostPlaces; ++tries) {
    if (place < end) consider(place, 2, 0, false);
    place = text_->place_before(place);
  }
}

const TextFollower::Odds& TextFollower::odds(int matched) const {
  return odds_[at_anchor_ || (matched_ == 0 && matched > 0)][match_class(matched)];
}

float TextFollower::chance() const {
  if (next_ < 0 || next_ >= text_->size() || (*text_)[next_] == IndexedText::kGap) return 0;
  return odds(matched_).hits / odds(matched_).tries;
}

Proposal TextFollower::propose(const IndexedText& output, int most) const {
  Proposal proposal;
  float chance = 1;
  for (int& i = proposal.count; i < most; ++i) {
    const int past_end = next_ + i - text_->size();
    if (past_end >= 0 && text_ != &output) break;
    // An output that repeats itself goes on into its own drafts.
    proposal.tokens[i] = past_end < 0 ? (*text_)[next_ + i] : proposal.tokens[past_end];
    if (proposal.tokens[i] == IndexedText::kGap) break;
    const Odds& own = odds(matched_ + i);
    proposal.chances[i] = chance *= own.hits / own.tries;
  }
  return proposal;
}

Lookup::Lookup(const LookupTexts& texts, const DraftConfig& config) : config_(config) {
  if (texts.prediction) {
    followers_.emplace_back(*texts.prediction, true);
    predicted_.resize(texts.prediction->size());
  }
  if (texts.pages) followers_.emplace_back(*texts.pages, true);
  if (texts.prompt) followers_.emplace_back(*texts.prompt, false);
  followers_.emplace_back(output_, false);
}

bool Lookup::take(TokenId token) {
  output_.push_back(token);
  bool is_predicted = false;
  for (TextFollower& follower : followers_) {
    const int place = follower.follow(output_, config_.max_match);
    if (&follower != followers_.data() || predicted_.empty() || place < 0) continue;
    is_predicted = !predicted_[place];
    predicted_[place] = true;
  }
  return is_predicted;
}

Proposal Lookup::propose(int most, float least_chance) const {
  const TextFollower* best = nullptr;
  for (const TextFollower& follower : followers_) {
    if (follower.matched() < config_.min_match || follower.chance() <= least_chance) continue;
    best = &follower;
    least_chance = follower.chance();
  }
  return best != nullptr ? best->propose(output_, most) : Proposal();
}

}  // namespace foveal
