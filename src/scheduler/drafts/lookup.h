#pragma once

#include <array>
#include <memory>
#include <vector>

#include "scheduler/drafts/config.h"
#include "scheduler/drafts/indexed_text.h"

namespace foveal {

/// The texts, other than its own output, in which a request looks for drafts. Any may be null.
struct LookupTexts {
  std::shared_ptr<const IndexedText> prediction;  // What the caller expects the output to be.
  std::shared_ptr<const IndexedText> pages;       // The text layers of the prompt's PDF pages.
  std::shared_ptr<const IndexedText> prompt;
};

/// One sequence's drafts.
struct Proposal {
  int count = 0;
  std::array<TokenId, kMaxDrafts> tokens{};
  std::array<float, kMaxDrafts> chances{};  // That this draft and all before it are accepted.
};

/// Keeps an output's place in one text that it may be copying, and learns how often the text's next
/// token is the output's. Every token teaches it that, drafted or not, so a text that misleads is
/// found out without the cost of verifying.
class TextFollower {
 public:
  /// If the text is `expected`, the output probably follows it from its start.
  TextFollower(const IndexedText& text, bool expected);

  /// Moves on by the last token of `output`, which may be the text itself. Returns that token's
  /// place in the text if it continues there from the tokens before it, or else -1.
  int follow(const IndexedText& output, int max_match);

  int matched() const { return matched_; }
  /// That the first draft is accepted.
  float chance() const;
  Proposal propose(const IndexedText& output, int most) const;

 private:
  /// How often a guess was right, in one kind of situation. Old guesses fade.
  struct Odds {
    float hits = 0;
    float tries = 0;
  };

  static constexpr int kMatchClasses = 8;

  const Odds& odds(int matched) const;
  int match_length(const IndexedText& output, int place, int max_match) const;
  void search(const IndexedText& output, int max_match);

  const IndexedText* text_;
  int next_;         // The place of the token that is expected next; -1 if there is none.
  int matched_ = 0;  // How many tokens before it are the output's last.
  /// Where the output left the text after its last good match; -1 if it had none. An output that
  /// changes a word or inserts markup comes back close to here, so there one token is evidence.
  int anchor_;
  bool at_anchor_ = true;                                // The match began right at the anchor.
  int misses_ = 0;                                       // Tokens since the anchor was set.
  std::array<std::array<Odds, kMatchClasses>, 2> odds_;  // By `at_anchor_` and match length.
};

/// Drafts by n-gram lookup: it finds the output's last tokens in a text, and proposes what follows
/// them there.
class Lookup {
 public:
  /// `texts` and `config` must outlive it.
  Lookup(const LookupTexts& texts, const DraftConfig& config);
  Lookup(const Lookup&) = delete;
  Lookup& operator=(const Lookup&) = delete;

  /// Takes the next token of the output. Returns whether that is a token of the prediction which
  /// the output has not had before.
  bool take(TokenId token);

  /// At most `most` drafts from the most reliable text, if the first has at least `least_chance`.
  Proposal propose(int most, float least_chance) const;

 private:
  const DraftConfig& config_;
  IndexedText output_;
  std::vector<TextFollower> followers_;  // The prediction's is the first, if there is one.
  std::vector<bool> predicted_;          // For each token of the prediction.
};

}  // namespace foveal
