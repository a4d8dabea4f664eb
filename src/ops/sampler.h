#pragma once

#include <cstdint>
#include <span>

#include "base/random.h"
#include "base/types.h"
#include "ops/matrix.h"
#include "ops/op.h"

namespace foveal {

/// Added to one token's logit. Minus infinity bans it.
struct TokenBias {
  TokenId token;
  float bias;
};

/// How to treat one row of logits. The steps, in order:
///  1. If any logit is NaN or infinite, the result is marked not finite and its token is 0.
///  2. Logprobs and ranks are taken from the logits as they came, unless the call's Report
///     says otherwise.
///  3. The mask, then the biases.
///  4. Penalties. For a token in the prompt or the output, a positive logit is divided by
///     `repetition_penalty` and a negative one multiplied. Then one that occurs c > 0 times in the
///     output loses c × frequency_penalty + presence_penalty.
///  5. At temperature 0, the largest logit wins. Otherwise logits are divided by the temperature.
///  6. min_p drops tokens less likely than min_p × the likeliest.
///  7. top_k drops tokens below the k-th largest logit; ties with it stay.
///  8. top_p keeps a token if the remaining tokens with strictly larger logits hold less than top_p
///     of the remaining probability.
///  9. The largest of logit - log(-log(noise(token))) wins, which draws from the softmax.
/// The lowest id wins any tie, even if every token is banned.
struct SampleRow {
  uint64_t seed = 0;
  int32_t index = 0;  // The index in its sequence of the token being chosen.
  /// The row of the sampler's state that records the chosen token. With `scored_token` it is -1.
  int32_t state_row = -1;
  /// If not negative, nothing is chosen: steps 3 to 9 are skipped and this token is reported.
  TokenId scored_token = -1;
  int32_t top_logprobs = -1;  // -1: no logprobs. Otherwise the token's, and this many likeliest.
  int32_t mask = -1;          // If not negative, which of the masks applies.
  int32_t first_bias = 0;     // A range of the biases, in which no token appears twice.
  int32_t bias_count = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  float temperature = 0;
  float min_p = 0;
  int32_t top_k = 0;  // 0: off.
  float top_p = 1;

  FOVEAL_HOST_DEVICE bool penalizes() const {
    return repetition_penalty != 1 || frequency_penalty != 0 || presence_penalty != 0;
  }
  FOVEAL_HOST_DEVICE float noise(TokenId token) const {
    return random_uniform(random_bits(seed, index), token);
  }
};

struct TokenLogprob {
  TokenId token;
  float logprob;
};

struct SampleResult {
  TokenId token;
  float logprob;   // This and the rank are set only if the row asked for logprobs.
  int32_t rank;    // 1 + the number of strictly larger logits.
  int32_t finite;  // 0 if the row's logits were not all finite.
};

/// Chooses tokens on the device. It keeps, for each running sequence, the latest token and the
/// counts that penalties need, so a step can be enqueued before the last one's tokens are known.
class Sampler : public Op {
 public:
  struct Spec {
    int vocabulary = 0;
    int state_rows = 0;
    int max_rows = 0;  // The most rows of logits in one call.

    using Interface = Sampler;
    bool operator==(const Spec&) const = default;
    std::vector<Weight> weights() const { return {}; }
    std::string describe() const { return concat("sampler over ", vocabulary, " tokens"); }
  };
  struct Idle;

  /// What a call gives as logprobs.
  struct Report {
    /// They come from the logits after step 8, or after step 4 at temperature 0. Tokens dropped by
    /// then have minus infinity, and so do unfilled places in `top`, whose token is arbitrary.
    bool processed = false;
    bool logits = false;  // The logits themselves, not normalized.
  };

  struct Call {
    Matrix logits;  // float32, [rows, vocabulary]. The op may overwrite it.
    Mirrored<SampleRow> rows;
    const TokenBias* biases = nullptr;  // On the device, like all that follows.
    /// [masks][ceil(vocabulary / 32)]. Token t is allowed if bit t % 32 of word t / 32 is set.
    const uint32_t* masks = nullptr;
    SampleResult* results = nullptr;  // [rows]
    TokenLogprob* top = nullptr;      // [rows][top_stride], likeliest first, then by lowest id.
    int top_stride = 0;               // No row asks for more. At most the vocabulary.
    Report report{};
  };

  /// [state_rows], on the device: the token that each row last took.
  virtual const TokenId* latest_tokens() const = 0;

  /// Resets a state row's token counts to those of `prompt` and `output`, which are host memory.
  /// Only rows with penalties need it, and `run` updates only their counts. Counts stop at 32,767.
  virtual void start_row(int state_row, std::span<const TokenId> prompt,
                         std::span<const TokenId> output) = 0;

  virtual void run(const Call& call) = 0;
};

struct Sampler::Idle final : Sampler {
  const TokenId* latest_tokens() const override { return nullptr; }
  void start_row(int, std::span<const TokenId>, std::span<const TokenId>) override {}
  void run(const Call&) override {}
};

}  // namespace foveal
