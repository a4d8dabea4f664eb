#include "chat/chat_service.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <utility>

#include "base/system.h"
#include "base/worker_pool.h"
#include "chat/generator.h"
#include "chat/media/document_pages.h"
#include "chat/media/expansion.h"
#include "chat/media/media_loader.h"
#include "chat/media/media_report.h"
#include "chat/output/output_planner.h"
#include "chat/pending_requests.h"
#include "chat/pooling/pooling_prompts.h"
#include "chat/render/placeholders.h"
#include "chat/render/prompt_tokens.h"
#include "chat/render/renderer.h"
#include "chat/request/sampling.h"

namespace foveal {
namespace {

constexpr int kMinTextThreads = 4;  // So that a few huge requests cannot take every thread.
constexpr int kMaxTextThreads = 16;

/// The work that is still open, so that it can be cancelled and awaited.
class OpenWork {
 public:
  /// Returns an alias of `cancellation`. The work counts as open until the last copy of the result
  /// is gone.
  std::shared_ptr<Cancellation> track(std::shared_ptr<Cancellation> cancellation) {
    {
      const std::lock_guard lock(mutex_);
      open_.insert(cancellation);
    }
    if (closing_) cancellation->cancel();
    Cancellation* const pointer = cancellation.get();
    return {pointer, [this, cancellation = std::move(cancellation)](Cancellation*) mutable {
              const std::lock_guard lock(mutex_);
              open_.erase(open_.find(std::exchange(cancellation, nullptr)));
              if (open_.empty()) idle_.notify_all();
            }};
  }

  void cancel_and_wait() {
    closing_ = true;
    std::unique_lock lock(mutex_);
    const auto open = open_;
    lock.unlock();
    for (const auto& cancellation : open) cancellation->cancel();
    lock.lock();
    idle_.wait(lock, [&] { return open_.empty(); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable idle_;
  std::unordered_multiset<std::shared_ptr<Cancellation>> open_;
  std::atomic<bool> closing_ = false;
};

/// A request until it reaches the engine. One stage at a time works on it.
struct Job {
  std::shared_ptr<Cancellation> cancellation;
  PromptRequest request;
  ChatService::OnError on_error;
  PromptLimit limit;
  std::optional<int> max_tokens;             // Of the reply, if the request sets it.
  std::optional<PartTruncation> truncation;  // Of a pooling request's conversation.
  RenderedConversation rendered;
  std::shared_ptr<RequestMedia> media;  // Null without media.
  std::vector<PreparedPrompt> prompts;
  std::vector<std::string> pictures;  // For `return_media`, by slot.
  Metrics::Clock::time_point render_start;
  std::optional<PendingRequests::Place> place;

  /// Gives up the job's place in the queue before reporting the error, so that a client that
  /// retries at once finds the place free.
  void fail(const std::exception_ptr& error) {
    place.reset();
    on_error(error);
  }

  std::string prompt_field(size_t index) const {
    return request.conversation ? request.conversation->field : request.plain_prompts[index].field;
  }
};

using Step = std::function<void()>;

void blaming(const std::string& field, const Step& step) {
  try {
    step();
  } catch (const RequestError& error) {
    throw error.at(field);
  }
}

}  // namespace

/// Moves jobs through their stages: render, plan media, tokenize, decode media, submit. No stage
/// waits for another; each posts the next.
class ChatService::Pipeline {
 public:
  Pipeline(Engine& engine, ChatOptions options)
      : engine_(&engine),
        model_(&engine.info()),
        options_(std::move(options)),
        renderer_(*model_, options_),
        pooling_prompts_(*model_, options_),
        planner_(*model_, options_.output),
        pending_(engine),
        metrics_(engine, pending_, options_),
        media_loader_(model_->media, model_->max_model_len, options_, metrics_),
        generator_(engine, metrics_, options_),
        text_threads_("foveal-text", std::clamp(usable_cores(), kMinTextThreads, kMaxTextThreads)) {
  }

  void close() { open_work_.cancel_and_wait(); }

  std::shared_ptr<Job> open(PromptRequest request, std::shared_ptr<Cancellation> cancellation,
                            OnError on_error) {
    // The holders of different API keys share no cache, whatever salts they choose.
    if (const std::string& caller = request.caller; !caller.empty()) {
      request.cache_salt = fmt::format("{}:{}{}", caller.size(), caller, request.cache_salt);
    }
    return std::make_shared<Job>(open_work_.track(std::move(cancellation)), std::move(request),
                                 std::move(on_error));
  }

  void generate(const std::shared_ptr<Job>& job, const std::shared_ptr<Admission>& admission) {
    run(job, [=, this] {
      if (admission->params.pooling) {
        job->truncation = pooling_prompts_.compose(job->request, admission->params);
      }
      normalize(admission->params, job->request, *engine_, options_);
      const int64_t prompts =
          job->request.conversation ? 1 : std::ssize(job->request.plain_prompts);
      job->place.emplace(pending_, prompts * admission->params.n);  // Before any costly work.
      job->limit = prompt_limit(admission->params, job->request, *model_);
      job->max_tokens = admission->params.max_tokens;
      admission->output = planner_.plan(admission->params, job->request);
      const Step prepare = [=, this] { lay_out(job, [=, this] { admit(job, admission); }); };
      if (!admission->params.structured_output) return prepare();
      planner_.compile(admission->params, *admission->output, job->cancellation,
                       after_media(job, prepare));
    });
  }

  void tokenize(const std::shared_ptr<Job>& job, OnPrompts on_prompts) {
    job->limit = tokenize_limit(*model_);
    const Step finish = [job, on_prompts = std::move(on_prompts)] {
      on_prompts(std::move(job->prompts));
    };
    run(job, [=, this] {
      lay_out(job, [=, this] {
        job->request.return_pictures ? decode_media(job, finish) : report(job, finish);
      });
    });
  }

  LoadReading load() const { return metrics_.load(); }

  std::string metrics(const std::string& model_name) { return metrics_.render(model_name); }

  void reset_media_cache() { media_loader_.reset_cache(); }

  void post(Step task) {
    text_threads_.post([open = open_work_.track(std::make_shared<Cancellation>()),
                        task = std::move(task)] { task(); });
  }

 private:
  /// Runs `step` on a text thread; what it throws ends the job.
  void run(std::shared_ptr<Job> job, Step step) {
    text_threads_.post([job = std::move(job), step = std::move(step)] {
      try {
        job->cancellation->check();
        step();
      } catch (...) {
        job->fail(std::current_exception());
      }
    });
  }

  MediaLoader::Done after_media(const std::shared_ptr<Job>& job, const Step& next) {
    return
        [=, this](const std::exception_ptr& error) { error ? job->fail(error) : run(job, next); };
  }

  const Renderer& renderer_for(const Job& job) const {
    return job.request.renderer ? *job.request.renderer : renderer_;
  }

  PromptTokenizer tokenizer_for(const Job& job) const {
    return {*model_->tokenizer, job.request, job.limit};
  }

  /// Fills the job's prompts, then runs `next`.
  void lay_out(const std::shared_ptr<Job>& job, const Step& next) {
    const PromptRequest& request = job->request;
    job->render_start = Metrics::Clock::now();
    // A conversation has a plain prompt beside it if the caller has rendered it already.
    if (request.conversation && request.plain_prompts.empty()) {
      job->rendered = renderer_for(*job).render(*request.conversation);
    } else if (request.plain_prompts.size() == 1 && !request.plain_prompts[0].media.empty()) {
      renderer_.check_media(request.plain_prompts[0].media);
      job->rendered = bind_placeholders(request.plain_prompts[0], *model_);
    } else {
      tokenize_plain_prompts(*job);
      return next();
    }
    auto media = media_loader_.make_media(request, job->rendered.media, job->cancellation);
    const Step finish = [=, this] {
      if (job->media && is_expanded(*job->media)) render_again(*job);
      if (job->truncation) truncate_parts(*job);
      tokenize_rendered(*job);
      next();
    };
    if (media->slots.empty()) return finish();
    blaming(job->prompt_field(0),
            [&] { tokenizer_for(*job).refuse_if_hopeless(job->rendered.text); });
    job->media = std::move(media);
    media_loader_.plan(job->media, after_media(job, finish));
  }

  /// Renders the conversation with the parts that its own have turned out to stand for.
  void render_again(Job& job) const {
    if (!job.request.conversation) {
      job.rendered = bind_expanded(job.request.plain_prompts[0], job.rendered, *job.media, *model_);
      return;
    }
    const auto render = [&](int most_pages) {
      job.cancellation->check();
      return render_expanded(renderer_for(job), *job.request.conversation, *job.media, most_pages);
    };
    PromptRoom room{.tokens = job.limit.max_tokens, .reason = job.limit.reason};
    if (job.max_tokens > 1) {
      room.tokens = model_->max_model_len - *job.max_tokens;
      room.reason = fmt::format(
          "this model's maximum context length is {} tokens, and the reply may take {} of them",
          model_->max_model_len, *job.max_tokens);
    }
    room.tokens_with = [&](int pages) {
      if (job.truncation) return 0;  // Text will give way to the pages.
      const RenderedConversation rendered = render(pages);
      return build_prompt(*model_->tokenizer, rendered.text, rendered.sites,
                          job.request.add_special_tokens)
          .size();
    };
    require_pages_fit(*job.media, room, options_);
    job.rendered = render(INT_MAX);
    order_slots(*job.media, job.rendered);
  }

  void truncate_parts(Job& job) const {
    Conversation& conversation = *job.request.conversation;
    job.truncation->cut_to_fit(conversation, [&] {
      job.cancellation->check();
      job.rendered = job.media
                         ? render_expanded(renderer_for(job), conversation, *job.media, INT_MAX)
                         : renderer_for(job).render(conversation);
      return count_tokens(job.rendered, job.request.add_special_tokens);
    });
  }

  /// Media too long for any prompt is not laid out.
  int count_tokens(const RenderedConversation& rendered, bool add_special_tokens) const {
    int64_t rows = 0;
    for (const MediaSite& site : rendered.sites) rows += site.item->plan.rows();
    if (rows > model_->max_model_len) return INT_MAX;
    return build_prompt(*model_->tokenizer, rendered.text, rendered.sites, add_special_tokens)
        .size();
  }

  void tokenize_plain_prompts(Job& job) const {
    const PromptTokenizer tokenizer = tokenizer_for(job);
    for (PlainPrompt& plain : job.request.plain_prompts) {
      FOVEAL_CHECK(plain.media.empty());
      job.cancellation->check();
      blaming(plain.field, [&] {
        const auto* text = std::get_if<std::string_view>(&plain.content);
        job.prompts.push_back(text ? tokenizer.prepare(*text, {})
                                   : tokenizer.prepare(std::get<1>(std::move(plain.content)), {}));
      });
    }
  }

  void tokenize_rendered(Job& job) const {
    std::vector<MediaSite>& sites = job.rendered.sites;
    for (size_t i = 0; i < sites.size(); ++i) sites[i].item = job.media->slots[i].item;
    const PromptTokenizer tokenizer = tokenizer_for(job);
    auto* const ids =
        job.request.conversation ? nullptr : std::get_if<1>(&job.request.plain_prompts[0].content);
    blaming(job.prompt_field(0), [&] {
      job.prompts.push_back(ids ? tokenizer.prepare(std::move(*ids), sites)
                                : tokenizer.prepare(job.rendered.text, sites));
    });
    for (size_t i = 0; i < sites.size(); ++i) {
      std::vector<std::string>& fields = job.prompts.back().media_fields;
      fields.insert(fields.end(), std::max<size_t>(sites[i].item->pieces.size(), 1),
                    job.rendered.media[i]->field);
      if (job.rendered.media[i]->kind != Part::Kind::kVideo) continue;
      job.prompts.back().video_tokens += sites[i].item->plan.rows();
    }
  }

  /// Checks the lengths, which is cheap, before media is decoded.
  void admit(const std::shared_ptr<Job>& job, const std::shared_ptr<Admission>& admission) {
    for (const PreparedPrompt& prepared : job->prompts) {
      admission->reply_size.add_prompt(prepared, admission->params);
      admission->max_tokens.push_back(
          output_limit(admission->params, prepared.prompt->size(), *model_));
    }
    decode_media(job, [=, this] { submit(*job, *admission); });
  }

  void decode_media(const std::shared_ptr<Job>& job, const Step& next) {
    if (!job->media) return report(job, next);
    if (job->request.return_pictures) check_size_of_pictures(*job->media);
    media_loader_.decode(job->media, after_media(job, [=, this] { report(job, next); }));
  }

  /// Answers `return_media`, then runs `next`. Each item's pictures are a task of their own, so
  /// that other requests get their turn on the text threads.
  void report(const std::shared_ptr<Job>& job, const Step& next) {
    if (!job->request.return_media) return next();
    std::vector<std::string>& pictures = job->pictures;
    if (job->media && job->request.return_pictures && pictures.size() < job->media->slots.size()) {
      const MediaItem& item = *job->media->slots[pictures.size()].item;
      pictures.push_back(encode_pictures(item, *job->cancellation));
      return run(job, [=, this] { report(job, next); });
    }
    job->prompts.front().media_report = std::make_shared<const std::string>(
        job->media ? report_media(*job->media, std::exchange(pictures, {})) : "[]");
    next();
  }

  void submit(Job& job, Admission& admission) {
    metrics_.front_end().record_rendering(job.request.conversation.has_value(), job.render_start);
    SamplingParams& sampling = admission.params.sampling;
    for (size_t i = 0; i < job.prompts.size(); ++i) {
      sampling.max_tokens = admission.max_tokens[i];
      validate(*engine_, *job.prompts[i].prompt, sampling, admission.params.names,
               job.prompt_field(i));
    }
    admission.prompts = std::move(job.prompts);
    admission.cancellation = job.cancellation;
    job.place.reset();  // From here on, the engine's own queue counts the request.
    generator_.run(std::move(admission));
  }

  Engine* engine_;
  const ModelInfo* model_;
  ChatOptions options_;
  OpenWork open_work_;
  Renderer renderer_;
  PoolingPrompts pooling_prompts_;
  OutputPlanner planner_;
  PendingRequests pending_;
  Metrics metrics_;
  MediaLoader media_loader_;
  Generator generator_;
  WorkerPool text_threads_;
};

ChatService::ChatService(Engine& engine, const ChatOptions& options)
    : pipeline_(std::make_unique<Pipeline>(engine, options)) {}

// Open work may still call this object, so it ends before the pointer is cleared.
ChatService::~ChatService() { pipeline_->close(); }

void ChatService::generate(InferenceRequest request, std::shared_ptr<Cancellation> cancellation,
                           std::shared_ptr<ReplyListener> listener) {
  const auto job = pipeline_->open(
      std::move(request.prompts), std::move(cancellation),
      [listener](std::exception_ptr error) { listener->on_error(std::move(error)); });
  pipeline_->generate(
      job, std::make_shared<Admission>(
               Admission{.params = std::move(request.params), .listener = std::move(listener)}));
}

void ChatService::tokenize(InferenceRequest request, std::shared_ptr<Cancellation> cancellation,
                           OnPrompts on_prompts, OnError on_error) {
  pipeline_->tokenize(
      pipeline_->open(std::move(request.prompts), std::move(cancellation), std::move(on_error)),
      std::move(on_prompts));
}

std::string ChatService::metrics(const std::string& model_name) const {
  return pipeline_->metrics(model_name);
}

LoadReading ChatService::load() const { return pipeline_->load(); }

void ChatService::reset_media_cache() { pipeline_->reset_media_cache(); }

void ChatService::post(std::function<void()> task) { pipeline_->post(std::move(task)); }

}  // namespace foveal
