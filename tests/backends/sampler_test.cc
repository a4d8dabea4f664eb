#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tests/backends/harness.h"

namespace foveal {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kVocabularies[] = {5, 33, 1000, 4099, 151'936};

/// A call to a sampler, on the host.
struct Request {
  Table logits;
  std::vector<SampleRow> rows;
  std::vector<TokenBias> biases;
  std::vector<uint32_t> masks;
  Layout layout = Layout::kContiguous;
  Sampler::Report report{};
};

struct Reply {
  std::vector<SampleResult> results;
  std::vector<TokenLogprob> top;
  int top_stride = 0;

  std::vector<TokenId> tokens() const {
    std::vector<TokenId> tokens;
    tokens.reserve(results.size());
    for (const SampleResult& result : results) tokens.push_back(result.token);
    return tokens;
  }
};

std::unique_ptr<Sampler> make_sampler(Backend& backend, int vocabulary, int rows) {
  auto sampler =
      backend.make<Sampler>({.vocabulary = vocabulary, .state_rows = rows, .max_rows = rows});
  backend.finish_loading();
  return sampler;
}

Reply call(Backend& backend, Sampler& sampler, const Request& request) {
  int top_stride = 0;
  for (const SampleRow& row : request.rows) top_stride = std::max(top_stride, row.top_logprobs);
  const DeviceMatrix logits(backend, DType::kFloat32, request.logits, request.layout);
  const DeviceArray rows(backend, request.rows);
  const DeviceArray biases(backend, request.biases);
  const DeviceArray masks(backend, request.masks);
  const DeviceArray<SampleResult> results(backend, request.rows.size());
  const DeviceArray<TokenLogprob> top(backend, request.rows.size() * top_stride);
  sampler.run({.logits = logits.view(),
               .rows = {request.rows, rows.data()},
               .biases = biases.data(),
               .masks = masks.data(),
               .results = results.data(),
               .top = top.data(),
               .top_stride = top_stride,
               .report = request.report});
  logits.read();  // For its guards.
  return {results.read(), top.read(), top_stride};
}

/// Calls a new sampler. Row i has state row i, and a history that its seed fixes.
Reply sample(Backend& backend, Request request) {
  const int vocabulary = request.logits.cols;
  const auto sampler = make_sampler(backend, vocabulary, request.logits.rows);
  for (int i = 0; i < request.logits.rows; ++i) {
    SampleRow& row = request.rows[i];
    if (row.scored_token < 0) row.state_row = i;
    if (!row.penalizes()) continue;
    std::vector<TokenId> history(std::min(vocabulary, 5000));
    for (size_t j = 0; j < history.size(); ++j) history[j] = random_bits(row.seed, j) % vocabulary;
    const size_t prompt = history.size() / 3;
    sampler->start_row(i, std::span(history).first(prompt), std::span(history).subspan(prompt));
  }
  return call(backend, *sampler, request);
}

/// `rows`, each with the same logits.
Request request_for(const std::vector<float>& logits, const std::vector<SampleRow>& rows) {
  Request request{.logits = {static_cast<int>(rows.size()), static_cast<int>(logits.size())},
                  .rows = rows};
  for (size_t i = 0; i < rows.size(); ++i) {
    request.logits.values.insert(request.logits.values.end(), logits.begin(), logits.end());
  }
  return request;
}

/// `count` draws with the settings of `row`.
std::vector<SampleRow> draws(SampleRow row, int count) {
  std::vector<SampleRow> rows;
  for (int i = 0; i < count; ++i) {
    row.seed = random_bits(7, i / 4);
    row.index = i % 4;
    rows.push_back(row);
  }
  return rows;
}

std::string describe(const SampleRow& row) {
  return fmt::format(
      "temperature={} min_p={} top_k={} top_p={} mask={} biases={} penalties={}/{}/{} scored={} "
      "top_logprobs={}",
      row.temperature, row.min_p, row.top_k, row.top_p, row.mask, row.bias_count,
      row.repetition_penalty, row.frequency_penalty, row.presence_penalty, row.scored_token,
      row.top_logprobs);
}

/// Whether the reference too chooses `token` once its logit, or a threshold, moves by a hair.
bool is_near_tie(Backend& reference, Request request, int index, TokenId token) {
  if (token < 0 || token >= request.logits.cols) return false;
  constexpr float kHair = 2e-5f;
  const SampleRow row = request.rows[index];
  request.logits = request.logits.row_range(index, 1);
  request.logits.values[token] += kHair;
  return std::ranges::any_of(std::array{1 - kHair, 1.0f, 1 + kHair}, [&](float factor) {
    request.rows = {row};
    request.rows[0].min_p *= factor;
    if (row.top_p < 1) request.rows[0].top_p *= factor;
    return sample(reference, request).results[0].token == token;
  });
}

void expect_same_logprobs(const Reply& got, const Reply& want, int index, int top_count) {
  // A float32 sum of exponentials, and a difference of values of up to about 50.
  constexpr double kNoise = 3e-5;
  EXPECT_NEAR(got.results[index].logprob, want.results[index].logprob, kNoise);
  EXPECT_EQ(got.results[index].rank, want.results[index].rank);
  const TokenLogprob* got_top = got.top.data() + index * got.top_stride;
  const TokenLogprob* want_top = want.top.data() + index * want.top_stride;
  for (int place = 0; place < top_count; ++place) {
    if (want_top[place].logprob == -kInfinity) {
      ASSERT_EQ(got_top[place].logprob, -kInfinity) << "in place " << place;
      continue;
    }
    ASSERT_EQ(got_top[place].token, want_top[place].token) << "in place " << place;
    ASSERT_NEAR(got_top[place].logprob, want_top[place].logprob, kNoise) << "in place " << place;
  }
}

enum class NearTies { kExcused, kExact };

void check(Backend& tested, Backend& reference, const Request& request, NearTies near_ties) {
  const Reply got = sample(tested, request);
  const Reply want = sample(reference, request);
  for (int i = 0; i < request.logits.rows; ++i) {
    const SampleRow& row = request.rows[i];
    SCOPED_TRACE(fmt::format("vocabulary={} {} row {}: {}", request.logits.cols, request.layout, i,
                             describe(row)));
    const TokenId token = got.results[i].token;
    ASSERT_EQ(got.results[i].finite, want.results[i].finite);
    if (token != want.results[i].token) {
      ASSERT_TRUE(near_ties == NearTies::kExcused && is_near_tie(reference, request, i, token))
          << "got token " << token << ", want " << want.results[i].token;
    } else if (row.top_logprobs >= 0 && want.results[i].finite != 0) {
      expect_same_logprobs(got, want, i, row.top_logprobs);
    }
  }
}

/// Bell-shaped logits, different for each of `rows`; two masks; and biases on three tokens.
Request random_request(int vocabulary, std::vector<SampleRow> rows) {
  const int count = std::ssize(rows);
  Request request{.logits = random_table(1, count, vocabulary, DType::kFloat32, 2, 5),
                  .rows = std::move(rows),
                  .biases = {{0, 0}, {vocabulary - 1, 9.5f}, {1, -kInfinity}, {vocabulary / 2, 8}}};
  const Table more = random_table(2, count, vocabulary, DType::kFloat32, 0, 5);
  float* logits = request.logits.values.data();
  const float* addends = more.values.data();
  for (int i = 0; i < count * vocabulary; ++i) logits[i] += addends[i];
  for (int word = 0; word < 2 * ceil_div(vocabulary, 32); ++word) {
    request.masks.push_back((random_bits(3, word) & random_bits(4, word)) | 4);
  }
  for (int i = 0; i < count; ++i) {
    request.rows[i].seed = random_bits(5, i);
    request.rows[i].index = i * 37;
  }
  return request;
}

TEST_P(Ops, SamplerFollowsEveryStepOfItsContract) {
  const std::vector<SampleRow> settings = {
      {},
      {.mask = 1},
      {.first_bias = 1, .bias_count = 3},
      {.repetition_penalty = 1.8f},
      {.frequency_penalty = -1.5f, .presence_penalty = 0.5f},
      {.temperature = 1},
      {.temperature = 0.001f},
      {.temperature = 3, .min_p = 0.6f},
      {.temperature = 5, .top_k = 3},
      {.temperature = 5, .top_k = 700},
      {.temperature = 2, .top_k = 1'000'000},
      {.temperature = 2, .top_p = 0.3f},
      {.temperature = 0.7f, .top_p = 0.95f},
      {.temperature = 1, .top_p = 1e-6f},
      {.temperature = 4, .top_k = 20, .top_p = 0.4f},
      {.temperature = 4, .min_p = 0.5f, .top_p = 0.4f},
      {.top_logprobs = 3,
       .mask = 0,
       .first_bias = 2,
       .bias_count = 2,
       .repetition_penalty = 1.3f,
       .frequency_penalty = 0.4f,
       .presence_penalty = -0.7f,
       .temperature = 1.5f,
       .min_p = 0.01f,
       .top_k = 40,
       .top_p = 0.8f},
  };
  int turn = 0;
  for (const int vocabulary : kVocabularies) {
    std::vector<SampleRow> rows;
    for (int repeat = 0; repeat < (vocabulary < 5000 ? 6 : 1); ++repeat) {
      rows.insert(rows.end(), settings.begin(), settings.end());
    }
    Request request = random_request(vocabulary, rows);
    request.layout = kLayouts[(++turn + 1) % 3];
    check(tested(), reference(), request, NearTies::kExcused);
  }
}

TEST_P(Ops, SamplerReportsLogprobsOfTheLogitsAsTheyCame) {
  for (const int vocabulary : kVocabularies) {
    check(tested(), reference(),
          random_request(vocabulary, {{.top_logprobs = 0, .mask = 0},
                                      {.top_logprobs = 5, .first_bias = 1, .bias_count = 3},
                                      {.scored_token = vocabulary - 2, .top_logprobs = 1},
                                      {.scored_token = 0, .top_logprobs = 0, .mask = 1},
                                      {.top_logprobs = std::min(vocabulary, 20), .temperature = 2},
                                      {}}),
          NearTies::kExcused);
    check(tested(), reference(),
          random_request(vocabulary,
                         {{.top_logprobs = vocabulary}, {.top_logprobs = vocabulary / 3}}),
          NearTies::kExact);
  }
}

TEST_P(Ops, SamplerReportsLogitsAndProcessedValues) {
  for (const int vocabulary : {33, 4099, 151'936}) {
    Request request = random_request(
        vocabulary, {{.top_logprobs = 3},
                     {.top_logprobs = 20, .mask = 0, .first_bias = 1, .bias_count = 3},
                     {.top_logprobs = 4, .frequency_penalty = 1.5f},
                     {.scored_token = 2, .top_logprobs = 2, .mask = 1, .temperature = 2},
                     {.top_logprobs = 0, .temperature = 2},
                     {.top_logprobs = 9, .temperature = 2, .top_k = 5},
                     {.top_logprobs = 9, .temperature = 0.5f, .min_p = 0.3f},
                     {.top_logprobs = 30, .temperature = 0.5f, .top_p = 0.2f},
                     {.top_logprobs = 30, .mask = 1, .temperature = 1, .top_k = 20, .top_p = 0.7f},
                     {.temperature = 1}});
    for (const Sampler::Report report : {Sampler::Report{.logits = true},
                                         {.processed = true},
                                         {.processed = true, .logits = true}}) {
      SCOPED_TRACE(fmt::format("processed={} logits={}", report.processed, report.logits));
      request.report = report;
      check(tested(), reference(), request, NearTies::kExcused);
    }
  }
}

TEST_P(Ops, SamplerReportsWhatIsLeftAfterProcessing) {
  Request request = request_for({1, 4, 0, 2}, {{.top_logprobs = 3, .temperature = 2, .top_k = 2}});
  const auto reported = [&](Sampler::Report report) {
    request.report = report;
    const Reply reply = sample(tested(), request);
    return std::vector{reply.top[0].logprob, reply.top[1].logprob, reply.top[2].logprob};
  };
  EXPECT_EQ(reported({.logits = true}), (std::vector<float>{4, 2, 1}));
  EXPECT_EQ(reported({.processed = true, .logits = true}), (std::vector<float>{2, 1, -kInfinity}));
  EXPECT_NEAR(reported({.processed = true})[0], -std::log(1 + std::exp(-1.0)), 1e-5);
}

TEST_P(Ops, SamplerKeepsTiesTogetherAndBreaksThemByLowestId) {
  for (const int vocabulary : {40, 9001}) {
    // Eight levels, of which the highest is zero of either sign.
    std::vector<float> logits(vocabulary);
    for (int token = 0; token < vocabulary; ++token) {
      const int level = (token * 5 + 3) % 8;
      logits[token] = level == 0 && token % 16 >= 8 ? 0.0f : -0.25f * level;
    }
    std::vector<SampleRow> rows = {{.top_logprobs = vocabulary / 5},
                                   {.scored_token = 6, .top_logprobs = 2}};
    for (const SampleRow& row : {SampleRow{.temperature = 1, .top_k = 1},
                                 {.temperature = 1, .top_k = vocabulary / 8 + 2},
                                 {.temperature = 1, .top_p = 0.01f},
                                 {.temperature = 1, .top_p = 0.3f},
                                 {.temperature = 1, .min_p = 1}}) {
      for (const SampleRow& draw : draws(row, 8)) rows.push_back(draw);
    }
    check(tested(), reference(), request_for(logits, rows), NearTies::kExact);
  }
}

TEST_P(Ops, SamplerChoosesTheOnlyTokenLeftOrElseTheFirst) {
  Request request =
      random_request(70, {{.mask = 0},
                          {.mask = 0, .temperature = 1, .min_p = 0.1f, .top_k = 5, .top_p = 0.5f},
                          {.mask = 1, .temperature = 1, .top_k = 5, .top_p = 0.9f},
                          {.mask = 1, .temperature = 1},
                          {.mask = 1, .bias_count = 1, .temperature = 1}});
  request.masks = {0, 0, 0, 0, 0, 0xffffffe0};  // Bits past the vocabulary mean nothing.
  request.biases = {{69, -kInfinity}};
  EXPECT_EQ(sample(tested(), request).tokens(), (std::vector{0, 0, 69, 69, 0}));
}

TEST_P(Ops, SamplerMarksRowsThatAreNotFinite) {
  for (const int vocabulary : {5, 20'011}) {
    Request request = random_request(vocabulary, {{},
                                                  {.top_logprobs = 2, .temperature = 1},
                                                  {.temperature = 1, .top_k = 2, .top_p = 0.5f},
                                                  {.top_logprobs = 2, .temperature = 1},
                                                  {.mask = 0}});
    request.logits.row(0)[vocabulary - 1] = std::nanf("");
    request.logits.row(1)[vocabulary / 2] = kInfinity;
    request.logits.row(2)[1] = -kInfinity;
    std::fill_n(request.logits.row(4), vocabulary, -std::nanf(""));
    check(tested(), reference(), request, NearTies::kExact);
  }
}

TEST_P(Ops, SamplerCarriesCountsAndLatestTokensAcrossCalls) {
  const std::vector<float> logits = {1, 4, -0.5f, 3.25f, 2.5f, -1};
  const auto sampler = make_sampler(tested(), 6, 4);
  sampler->start_row(3, std::vector{0, 2}, std::vector{4, 4, 4});
  sampler->start_row(3, std::vector{1}, {});
  sampler->start_row(0, {}, std::vector{3});
  sampler->start_row(2, std::vector{1}, {});
  const Request request = request_for(logits, {{.state_row = 3, .frequency_penalty = 1},
                                               {.state_row = 0, .presence_penalty = 2},
                                               {.scored_token = 5, .top_logprobs = 0},
                                               {.state_row = 2, .repetition_penalty = 8}});
  const std::vector<TokenId> steps[] = {{1, 1, 5, 3}, {3, 4, 5, 4}, {1, 1, 5, 0}, {4, 1, 5, 1}};
  for (const std::vector<TokenId>& want : steps) {
    EXPECT_EQ(call(tested(), *sampler, request).tokens(), want);
    call(tested(), *sampler, request_for(logits, {}));
    TokenId latest[4];
    read_back(tested(), latest, sampler->latest_tokens(), sizeof latest);
    EXPECT_EQ((std::vector{latest[3], latest[0], 5, latest[2]}), want);
  }
}

TEST_P(Ops, SamplerStopsCountingAtItsLimit) {
  const auto sampler = make_sampler(tested(), 5, 1);
  // Token 2 falls below token 1 at a count of 32,768, and token 3 only while its count is right.
  std::vector<TokenId> output(70'000, 2);
  output.resize(140'000, 3);
  sampler->start_row(0, {}, output);
  const Request request =
      request_for({0, 1, 32'768.5f, 32'767.5f, 0}, {{.state_row = 0, .frequency_penalty = 1}});
  for (int step = 0; step < 3; ++step) {
    EXPECT_EQ(call(tested(), *sampler, request).tokens(), std::vector{2}) << "at step " << step;
  }
}

TEST_P(Ops, SamplerDrawsFollowTheSoftmax) {
  constexpr int kDraws = 4000;
  constexpr float kTemperature = 0.8f;
  constexpr double kChiSquareLimit = 31.26;  // Exceeded once in 1,000 at 11 degrees of freedom.
  const Table logits = random_table(1, 1, 12, DType::kFloat32, 0, 1.5f);
  const std::vector<SampleRow> rows = draws({.temperature = kTemperature}, kDraws);
  std::vector<int> counts(logits.cols);
  for (auto first = rows.begin(); first != rows.end(); first += 250) {
    const Reply reply = sample(tested(), request_for(logits.values, {first, first + 250}));
    for (const TokenId token : reply.tokens()) ++counts.at(token);
  }
  double total = 0;
  for (const float logit : logits.values) total += std::exp(logit / kTemperature);
  double chi_square = 0;
  for (int token = 0; token < logits.cols; ++token) {
    const double expected = kDraws * std::exp(logits.values[token] / kTemperature) / total;
    chi_square += std::pow(counts[token] - expected, 2) / expected;
  }
  EXPECT_LT(chi_square, kChiSquareLimit);
}

}  // namespace
}  // namespace foveal
