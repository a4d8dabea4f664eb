#include "chat/generator.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "chat/beam_search.h"
#include "chat/metrics/traffic_log.h"
#include "chat/output/choice_decoder.h"
#include "chat/output/delta_pacer.h"
#include "chat/pooling/activation.h"

namespace foveal {
namespace {

Timings timings_of(const Metrics::Timeline& timeline, const RequestUpdate::Times& times) {
  using Seconds = std::chrono::duration<double>;
  return {.queued = Seconds(times.first_step - times.admitted).count(),
          .to_first_token = Seconds(timeline.first_token - times.first_step).count(),
          .generating = Seconds(timeline.last_token - timeline.first_token).count()};
}

}  // namespace

/// One request's choices. Once they are submitted, only the output thread calls it.
class Generator::Generation {
 public:
  /// `starts` says, for each prompt, whether its output begins inside reasoning.
  Generation(const Generator& generator, const Admission& admission,
             const std::vector<ReasoningStart>& starts)
      : cancellation_(admission.cancellation),
        engine_(generator.engine_),
        metrics_(generator.metrics_),
        logging_(&generator.options_->logging),
        listener_(admission.listener),
        prompts_(admission.prompts),
        media_fields_(prompts_.at(0).media_fields),
        output_(admission.output),
        stops_(admission.params.stop),
        request_id_(admission.params.request_id),
        request_type_(admission.params.request_type),
        is_streamed_(admission.params.is_streamed),
        reply_size_(admission.reply_size),
        pooling_(admission.params.pooling),
        n_(admission.params.n),
        unfinished_(prompts_.size(), n_),
        unfinished_prompts_(prompts_.size()) {
    if (const auto& prediction = admission.params.sampling.prediction) {
      usage_.prediction_tokens = std::ssize(*prediction) * std::ssize(prompts_) * n_;
    }
    choices_.reserve(prompts_.size() * n_);
    for (size_t i = 0; i < prompts_.size(); ++i) {
      const PreparedPrompt& prepared = prompts_[i];
      for (int j = 0; j < n_; ++j) {
        choices_.push_back({.decoder = ChoiceDecoder(*engine_->info().tokenizer, stops_,
                                                     admission.params, *output_, starts[i]),
                            .pacer = DeltaPacer(admission.params.stream_interval),
                            .timeline = {.arrival = admission.arrival,
                                         .prompt_tokens = prepared.prompt->size(),
                                         .max_tokens = admission.max_tokens[i]}});
      }
      usage_.prompt_tokens += prepared.prompt->size();
      for (const MediaSpan& span : prepared.prompt->spans) usage_.image_tokens += span.length;
      usage_.image_tokens -= prepared.video_tokens;
      usage_.video_tokens += prepared.video_tokens;
    }
  }

  /// Calls the listener's `on_start`, once: the first update may arrive before the task that `run`
  /// posts for this.
  void start() {
    if (!listener_ || std::exchange(started_, true)) return;
    listener_->on_start(std::move(prompts_));
  }

  void update(int index, RequestUpdate update) {
    Choice& choice = choices_[index];
    if (choice.decoder.ended()) return;
    if (!listener_ || update.finish == FinishReason::kError) {
      // Every choice of a failed request ends in the engine, by its own error or by cancellation.
      if (update.finish) metrics_->record_error(update.replica);
      if (update.is_corrupted) metrics_->record_corruption(update.replica);
      if (!listener_) return;
      const std::string field = update.failed_item ? media_fields_.at(*update.failed_item) : "";
      if (update.refusal) throw RequestError(*update.refusal, field, "{}", update.error);
      if (!engine_->failure()) throw Error("{}", update.error);
      throw RequestError(RequestError::Kind::kUnavailable, "", "{}", update.error);
    }
    start();

    const RequestId id = update.id;
    const bool engine_has_finished = update.finish.has_value();
    const RequestUpdate::Times times = update.times;
    choice.timeline.replica = update.replica;
    choice.timeline.preemptions = std::max(choice.timeline.preemptions, update.preemptions);
    if (choice.timeline.tokens == 0) choice.timeline.cached_tokens = update.cached_tokens;
    if (update.is_predicted) ++usage_.accepted_prediction_tokens;
    std::vector<float> pooled = std::move(update.pooled);
    ChoiceDelta delta = choice.decoder.push(std::move(update));
    if (!pooled.empty()) {
      delta.pooled = activate(std::move(pooled), *pooling_, *engine_->info().pooling);
      delta.ending = Ending{.reason = Ending::Reason::kStop};
    }
    delta.index = index;
    delta.prompt = index / n_;
    metrics_->record(choice.timeline, times, delta);
    if (pooling_ && delta.pooled.empty()) {  // Unlike a text, it has no partial result.
      throw RequestError(RequestError::Kind::kUnavailable, "", "the request was cancelled");
    }
    if (output_->syntax.calls) count_parsing(choice, delta);
    if (!to_first_content_ && !delta.text.empty()) {
      to_first_content_ = std::chrono::duration<double>(times.now - times.first_step).count();
    }
    reply_size_.add_output(delta);
    usage_.completion_tokens += std::ssize(delta.tokens);
    usage_.reasoning_tokens += delta.reasoning_tokens;
    if (logging_->enable_log_outputs) log(choice, delta);
    if (delta.ending) {
      if (!engine_has_finished) engine_->cancel(id);
      count_ending(delta, times);
    }
    choice.pacer.push(std::move(delta), *listener_);
    if (unfinished_prompts_ == 0) std::exchange(listener_, nullptr)->on_finish(usage_);
  }

  /// Runs `task`; if it throws, the whole request fails.
  template <class Task>
  void attempt(const Task& task) {
    try {
      task();
    } catch (...) {
      cancellation_->cancel();
      if (listener_) std::exchange(listener_, nullptr)->on_error(std::current_exception());
    }
  }

 private:
  struct Choice {
    ChoiceDecoder decoder;
    DeltaPacer pacer;
    Metrics::Timeline timeline;
    ChoiceDelta logged;
    bool has_call = false;
  };

  void count_parsing(Choice& choice, const ChoiceDelta& delta) const {
    choice.has_call = !delta.tool_calls.empty() || (choice.has_call && !is_streamed_);
    if (!is_streamed_ && !delta.ending) return;
    metrics_->front_end().record_tool_parsing(request_type_, is_streamed_, choice.has_call);
  }

  void log(Choice& choice, const ChoiceDelta& delta) const {
    choice.logged.append({.index = delta.index,
                          .reasoning = delta.reasoning,
                          .text = delta.text,
                          .tool_calls = delta.tool_calls,
                          .tokens = delta.tokens,
                          .ending = delta.ending});
    if (delta.ending) log_output(request_id_, std::exchange(choice.logged, {}), *logging_);
  }

  void count_ending(const ChoiceDelta& last, const RequestUpdate::Times& times) {
    const Metrics::Timeline& timeline = choices_[last.index].timeline;
    // Only a prompt's first choice counts towards cached tokens: the later ones always hit what the
    // first has just cached.
    if (last.index % n_ == 0) {
      usage_.cached_tokens += last.cached_tokens;
      if ((timeline.tokens > 0 || pooling_) && engine_->info().prefix_caching) {
        usage_.created_cache_tokens += timeline.prompt_tokens - last.cached_tokens;
      }
    }
    if (choices_.size() == 1 && timeline.tokens > 0) {
      usage_.timings = timings_of(timeline, times);
      usage_.timings->to_first_content = to_first_content_;
    }
    if (--unfinished_[last.prompt] > 0) return;
    int longest = 0;
    for (int i = 0; i < n_; ++i) {
      longest = std::max(longest, choices_[last.prompt * n_ + i].timeline.tokens);
    }
    metrics_->record_prompt(timeline.replica, n_, longest);
    --unfinished_prompts_;
  }

  std::shared_ptr<Cancellation> cancellation_;
  Engine* engine_;
  Metrics* metrics_;
  const TrafficLogOptions* logging_;
  std::shared_ptr<ReplyListener> listener_;  // Null once the request has finished or failed.
  std::vector<PreparedPrompt> prompts_;
  std::vector<std::string> media_fields_;  // A prompt with media is its request's only one.
  std::shared_ptr<const OutputPlan> output_;
  StopStrings stops_;
  std::string request_id_;
  std::string_view request_type_;
  bool is_streamed_;
  std::optional<double> to_first_content_;  // Seconds from the first step.
  ReplySize reply_size_;
  std::optional<PoolingParams> pooling_;
  int n_;
  std::vector<Choice> choices_;
  std::vector<int> unfinished_;  // Choices, for each prompt.
  size_t unfinished_prompts_;
  Usage usage_;
  bool started_ = false;
};

void Generator::run(Admission admission) {
  std::vector<ReasoningStart> starts;
  for (size_t i = 0; i < admission.prompts.size(); ++i) {
    const Prompt& prompt = *admission.prompts[i].prompt;
    starts.push_back(admission.output->start_after(prompt));
    if (options_->logging.enable_log_requests) {
      log_request(admission.params, prompt, admission.max_tokens[i], *engine_->info().tokenizer,
                  options_->logging);
    }
  }
  const auto generation = std::make_shared<Generation>(*this, admission, starts);
  std::vector<RequestId> ids;
  std::exception_ptr failure;
  try {
    std::vector<Engine::Submission> choices;
    for (size_t prompt = 0; prompt < admission.prompts.size(); ++prompt) {
      for (int i = 0; i < admission.params.n; ++i) {
        SamplingParams sampling = admission.params.sampling;
        sampling.max_tokens = admission.max_tokens[prompt];
        sampling.reasoning = admission.output->phase(starts[prompt], admission.params);
        if (sampling.seed) *sampling.seed += i;
        auto sink = [this, generation,
                     choice = static_cast<int>(choices.size())](RequestUpdate update) {
          enqueue_update({generation, choice, std::move(update)});
        };
        choices.push_back({admission.prompts[prompt].prompt, std::move(sampling), std::move(sink),
                           admission.params.data_parallel_rank});
      }
    }
    if (admission.params.use_beam_search) choices = start_beam_searches(choices, admission);
    ids = engine_->submit(std::move(choices));
  } catch (...) {
    failure = std::current_exception();
  }

  // The cancellation may outlive the engine, but the generation cannot. So the engine is called
  // only while the generation is alive.
  admission.cancellation->on_cancel(
      [engine = engine_, weak = std::weak_ptr(generation), ids = std::move(ids)] {
        if (const auto alive = weak.lock()) {
          for (const RequestId id : ids) engine->cancel(id);
        }
      });
  output_thread_.post([generation, failure] {
    generation->attempt([&] {
      if (failure) std::rethrow_exception(failure);
      generation->start();
    });
  });
}

/// Hands each prompt's choices to a search, and returns the first step of each search.
std::vector<Engine::Submission> Generator::start_beam_searches(
    const std::vector<Engine::Submission>& choices, const Admission& admission) {
  const GenerationParams& params = admission.params;
  std::vector<Engine::Submission> steps;
  for (auto first = choices.begin(); first != choices.end(); first += params.n) {
    const auto search =
        std::make_shared<BeamSearch>(*engine_, beam_thread_, std::vector(first, first + params.n),
                                     params.length_penalty, admission.cancellation);
    steps.push_back(search->first_step());
  }
  return steps;
}

/// Runs on the engine thread. Only an update that finds the inbox empty wakes the output thread, so
/// one wake-up serves all the streams of a step.
void Generator::enqueue_update(PendingUpdate pending) {
  std::unique_lock lock(mutex_);
  inbox_.push_back(std::move(pending));
  const bool is_first = inbox_.size() == 1;
  lock.unlock();
  if (is_first) output_thread_.post([this] { deliver(); });
}

void Generator::deliver() {
  std::vector<PendingUpdate> batch;
  {
    const std::lock_guard lock(mutex_);
    batch.swap(inbox_);
  }
  for (PendingUpdate& pending : batch) {
    try {
      pending.generation->attempt(
          [&] { pending.generation->update(pending.choice, std::move(pending.update)); });
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // The request's listener threw while it was told of an error, and has been dropped. The other
      // requests' updates must still be delivered.
    }
  }
}

}  // namespace foveal
