#include "chat/generator.h"

#include <utility>

#include "base/error.h"
#include "chat/choice_decoder.h"

namespace foveal {

/// One request's choices. Once they are submitted, only the output thread calls it.
class Generator::Generation {
 public:
  Generation(Engine& engine, Metrics& metrics, const Admission& admission)
      : cancellation_(admission.cancellation),
        engine_(&engine),
        metrics_(&metrics),
        listener_(admission.listener),
        prompts_(admission.prompts),
        stops_(admission.params.stop),
        n_(admission.params.n),
        choices_(prompts_.size() * n_,
                 ChoiceDecoder(*engine.info().tokenizer, stops_, admission.params)),
        unfinished_(choices_.size()) {
    for (const PreparedPrompt& prepared : prompts_) {
      timelines_.insert(timelines_.end(), n_, {admission.arrival, prepared.prompt->size()});
      usage_.prompt_tokens += prepared.prompt->size();
      for (const MediaSpan& span : prepared.prompt->spans) usage_.image_tokens += span.length;
      usage_.image_tokens -= prepared.video_tokens;
      usage_.video_tokens += prepared.video_tokens;
    }
  }

  /// Tells the listener, unless an update that overtook this call has done so.
  void start() {
    if (!listener_ || std::exchange(started_, true)) return;
    listener_->on_start(std::move(prompts_));
  }

  void update(int choice, RequestUpdate update) {
    if (!listener_ || choices_[choice].ended()) return;
    if (update.finish == FinishReason::kError) {
      metrics_->record_error();
      throw Error("{}", update.error);
    }
    start();

    const RequestId id = update.id;
    const bool engine_has_finished = update.finish.has_value();
    const int cached_tokens = update.cached_tokens;
    const RequestUpdate::Times times = update.times;
    ChoiceDelta delta = choices_[choice].push(std::move(update));
    metrics_->record(timelines_[choice], times, delta);
    delta.index = choice;
    delta.prompt = choice / n_;
    usage_.completion_tokens += std::ssize(delta.tokens);
    if (delta.ending) {
      if (!engine_has_finished) engine_->cancel(id);
      // A prompt's later choices find it cached by its first, which says nothing to the caller.
      if (choice % n_ == 0) usage_.cached_tokens += cached_tokens;
      --unfinished_;
    }
    listener_->on_delta(std::move(delta));
    if (unfinished_ == 0) std::exchange(listener_, nullptr)->on_finish(usage_);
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
  std::shared_ptr<Cancellation> cancellation_;
  Engine* engine_;
  Metrics* metrics_;
  std::shared_ptr<ReplyListener> listener_;  // Null once it has heard the end.
  std::vector<PreparedPrompt> prompts_;
  StopStrings stops_;
  int n_;
  std::vector<ChoiceDecoder> choices_;
  std::vector<Metrics::Timeline> timelines_;
  size_t unfinished_;
  Usage usage_;
  bool started_ = false;
};

void Generator::run(Admission admission) {
  const auto generation = std::make_shared<Generation>(*engine_, *metrics_, admission);
  std::vector<RequestId> ids;
  std::exception_ptr failure;
  try {
    std::vector<Engine::Submission> choices;
    for (size_t prompt = 0; prompt < admission.prompts.size(); ++prompt) {
      for (int i = 0; i < admission.params.n; ++i) {
        SamplingParams sampling = admission.params.sampling;
        sampling.max_tokens = admission.max_tokens[prompt];
        if (sampling.seed) *sampling.seed += i;
        auto sink = [this, generation,
                     choice = static_cast<int>(choices.size())](RequestUpdate update) {
          hand_over({generation, choice, std::move(update)});
        };
        choices.push_back({admission.prompts[prompt].prompt, std::move(sampling), std::move(sink)});
      }
    }
    ids = engine_->submit(std::move(choices));
  } catch (...) {
    failure = std::current_exception();
  }

  // A cancellation may outlive the engine; a generation cannot.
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

/// Runs on the engine thread. Only a letter that finds the inbox empty wakes the output thread, so
/// one wake-up serves all the streams of a step.
void Generator::hand_over(Letter letter) {
  std::unique_lock lock(mutex_);
  inbox_.push_back(std::move(letter));
  const bool is_first = inbox_.size() == 1;
  lock.unlock();
  if (is_first) output_thread_.post([this] { deliver(); });
}

void Generator::deliver() {
  std::vector<Letter> letters;
  {
    const std::lock_guard lock(mutex_);
    letters.swap(inbox_);
  }
  for (Letter& letter : letters) {
    letter.generation->attempt(
        [&] { letter.generation->update(letter.choice, std::move(letter.update)); });
  }
}

}  // namespace foveal
