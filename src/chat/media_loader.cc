#include "chat/media_loader.h"

#include <strings.h>

#include <algorithm>
#include <unordered_map>

#include "base/system.h"

namespace foveal {
namespace {

/// Runs one stage's tasks and reports when the last has ended. The first failure stops the rest.
class Stage : public std::enable_shared_from_this<Stage> {
 public:
  Stage(std::shared_ptr<MediaLoad> load, MediaLoader::Done done)
      : load_(std::move(load)), done_(std::move(done)) {}

  void post(WorkerPool& pool, const Part& part, std::function<void()> task) {
    ++unfinished_;
    pool.post([self = shared_from_this(), &part, task = std::move(task)] {
      self->run(part, task);
      self->finish_one();
    });
  }

  /// The poster also calls this, after its last `post`.
  void finish_one() {
    if (--unfinished_ == 0) done_(error_);
  }

 private:
  void run(const Part& part, const std::function<void()>& task) {
    try {
      load_->cancellation->check();
      if (!load_->failed) task();
    } catch (const RequestError& error) {
      fail(std::make_exception_ptr(error.at(part.field)));
    } catch (...) {
      fail(std::current_exception());
    }
  }

  void fail(std::exception_ptr error) {
    if (!load_->failed.exchange(true)) error_ = std::move(error);
  }

  std::shared_ptr<MediaLoad> load_;
  MediaLoader::Done done_;
  std::atomic<int> unfinished_ = 1;
  std::exception_ptr error_;
};

bool is_download(std::string_view url) {
  return strcasecmp(std::string(url.substr(0, 4)).c_str(), "http") == 0;
}

/// Adds to one of a request's totals. A limit of 0 is none.
void charge(std::atomic<uint64_t>& total, uint64_t bytes, uint64_t limit, std::string_view what,
            std::string_view variable) {
  total += bytes;
  if (limit > 0 && total > limit) {
    throw bad_value("", "the request's {} exceed {}; send fewer or smaller ones, or raise {}", what,
                    format_bytes(limit), variable);
  }
}

void charge_file(MediaLoad& load, uint64_t bytes, const ChatOptions& options) {
  charge(load.file_bytes, bytes, options.max_request_download_bytes, "media files",
         "VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB");
}

/// Cached items are charged too, so that the cache never decides whether a request is taken.
void charge_decoded(MediaLoad& load, uint64_t bytes, const ChatOptions& options) {
  charge(load.decoded_bytes, bytes, options.max_request_decode_bytes, "decoded images and frames",
         "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES");
}

std::string read_part(MediaLoad& load, const Part& part, const ChatOptions& options) {
  MediaAccess access = options.media_access;
  if (part.kind == Part::Kind::kVideo) access.timeout = options.video_fetch_timeout;
  std::string bytes = read_media(part.content, access, [&] { return load.abandoned(); });
  charge_file(load, bytes.size(), options);
  return bytes;
}

uint64_t rgb_bytes(ImageSize size) { return uint64_t{3} * size.width * size.height; }

Digest key_of(const MediaLoad::Slot& slot, const MediaPlan& plan, const DecodeOptions& decoding) {
  Sha256 hash;
  hash.add_bytes(slot.part->decoded ? "pixels" : "file").add_bytes(slot.bytes);
  if (slot.part->decoded) slot.part->decoded->frames.at(0).add_to(hash);
  return hash.add(plan.size).add(plan.frames).add(plan.scaled).add(decoding.background).finish();
}

Digest uuid_key(const MediaLoad& load, const Part& part) {
  return Sha256()
      .add_bytes("uuid")
      .add(load.uuid_scope)
      .add(part.kind)
      .add_bytes(part.uuid)
      .finish();
}

Image image_of(const MediaLoad::Slot& slot, const DecodeOptions& decoding) {
  const DecodedMedia* decoded = slot.part->decoded;
  return decoded ? decoded->frames.at(0).to_image(decoding) : decode_image(slot.bytes, decoding);
}

/// An item that a request holds twice is decoded once.
void share_repeats(MediaLoad& load) {
  std::unordered_map<Digest, std::shared_ptr<const MediaItem>, DigestHash> items;
  for (MediaLoad::Slot& slot : load.slots) {
    const auto [first, is_new] = items.try_emplace(slot.item->key, slot.item);
    if (!is_new) slot = {.part = slot.part, .item = first->second};
  }
}

}  // namespace

MediaLoader::MediaLoader(std::shared_ptr<const MediaProcessor> processor,
                         const ChatOptions& options, Metrics& metrics)
    : processor_(std::move(processor)),
      options_(&options),
      metrics_(&metrics),
      cache_(options.mm_processor_cache_bytes),
      downloaders_("foveal-download", processor_ ? std::max(options.media_threads, 1) : 0),
      decoders_("foveal-decode", processor_ ? std::max(options.media_threads, 1) : 0) {}

std::shared_ptr<MediaLoad> MediaLoader::make_load(
    const PromptRequest& request, const std::vector<const Part*>& media,
    std::shared_ptr<const Cancellation> cancellation) const {
  const std::optional<Conversation>& conversation = request.conversation;
  const Json* processor_kwargs = conversation ? conversation->mm_processor_kwargs
                                              : request.plain_prompts.at(0).mm_processor_kwargs;
  const Json* io_kwargs = conversation ? conversation->media_io_kwargs : nullptr;
  Sha256 scope;
  scope.add(request.cache_salt.size()).add_bytes(request.cache_salt);
  const auto is_given = [&](const Json* kwargs, const char* field) {
    if (!kwargs || Field(*kwargs, field).members().empty()) return false;
    scope.add_bytes(field).add_bytes(Field(*kwargs, field).dump());
    if (options_->trust_request_mm_kwargs) return true;
    throw bad_value(field, "is refused, since foveal runs with --no-trust-request-mm-kwargs");
  };
  auto load = std::make_shared<MediaLoad>();
  load->cancellation = std::move(cancellation);
  load->decoding = options_->image_decoding;
  load->video = options_->video;
  if (const char* field = "mm_processor_kwargs"; is_given(processor_kwargs, field)) {
    load->processing = parse_processor_options(*processor_kwargs, field);
  }
  if (const char* field = "media_io_kwargs"; is_given(io_kwargs, field)) {
    apply_media_io_kwargs(*io_kwargs, field, load->decoding, load->video);
  }
  load->uuid_scope = scope.finish();
  for (const Part* part : media) load->slots.push_back({.part = part});
  return load;
}

void MediaLoader::plan(const std::shared_ptr<MediaLoad>& load, Done done) {
  const auto stage = std::make_shared<Stage>(
      load, [load, done = std::move(done)](const std::exception_ptr& error) {
        if (!error) share_repeats(*load);
        done(error);
      });
  for (MediaLoad::Slot& slot : load->slots) {
    stage->post(is_download(slot.part->content) ? downloaders_ : decoders_, *slot.part,
                [this, load, &slot] { plan_slot(*load, slot); });
  }
  stage->finish_one();
}

void MediaLoader::decode(const std::shared_ptr<MediaLoad>& load, Done done) {
  const auto stage = std::make_shared<Stage>(
      load, [this, load, done = std::move(done)](const std::exception_ptr& error) {
        for (const MediaLoad::Slot& slot : load->slots) {
          if (error || slot.part->uuid.empty() || slot.part->has_only_uuid()) continue;
          cache_.give_name(uuid_key(*load, *slot.part), slot.item->key);
        }
        done(error);
      });
  for (MediaLoad::Slot& slot : load->slots) {
    if (!slot.unfilled) continue;
    stage->post(decoders_, *slot.part, [this, load, &slot] { decode_slot(*load, slot); });
  }
  stage->finish_one();
}

void MediaLoader::plan_slot(MediaLoad& load, MediaLoad::Slot& slot) {
  if (slot.part->has_only_uuid()) {
    slot.item = find_by_uuid(load, *slot.part);
    return;
  }
  MediaItem planned =
      slot.part->kind == Part::Kind::kImage ? plan_image(load, slot) : plan_video(load, slot);
  auto cached = cache_.find(planned.key);
  metrics_->record_media_lookup(cached != nullptr);
  if (cached) {
    slot = {.part = slot.part, .item = std::move(cached)};
    return;
  }
  slot.unfilled = std::make_shared<MediaItem>(std::move(planned));
  slot.item = slot.unfilled;
}

std::shared_ptr<const MediaItem> MediaLoader::find_by_uuid(MediaLoad& load, const Part& part) {
  auto item = cache_.find(uuid_key(load, part));
  metrics_->record_media_lookup(item != nullptr);
  if (!item) {
    throw bad_value("",
                    "nothing is cached under the uuid {} with this request's cache_salt and media "
                    "settings; send the media itself as well",
                    quote(part.uuid));
  }
  charge_decoded(load, item->plan.pixel_bytes(), *options_);
  return item;
}

MediaItem MediaLoader::plan_image(MediaLoad& load, MediaLoad::Slot& slot) const {
  ImageSize size;
  if (const DecodedMedia* decoded = slot.part->decoded) {
    decoded->frames.at(0).check(load.decoding);
    size = decoded->frames[0].size;
  } else {
    slot.bytes = read_part(load, *slot.part, *options_);
    size = read_image_size(slot.bytes, load.decoding);
  }
  charge_decoded(load, rgb_bytes(size), *options_);
  MediaItem item{.plan = processor_->plan_image(size, load.processing)};
  item.key = key_of(slot, item.plan, load.decoding);
  return item;
}

MediaItem MediaLoader::plan_video(MediaLoad& load, MediaLoad::Slot& slot) const {
  const std::string_view url = slot.part->content;
  if (slot.part->decoded) {
    slot.clip = clip_reader(load).take_frames(*slot.part->decoded, slot.part->field);
  } else if (is_frame_list(url)) {
    charge_file(load, url.size() / 4 * 3, *options_);
    slot.clip = clip_reader(load).read_frame_list(url);
  } else {
    slot.clip = clip_reader(load).sample_file(read_part(load, *slot.part, *options_));
  }
  const SampledClip& clip = slot.clip;
  MediaItem item{.plan = processor_->plan_video(clip.info, clip.frames, load.processing)};
  charge_decoded(load, rgb_bytes(clip.info.size) + item.plan.pixel_bytes(), *options_);
  item.key = clip.key(item.plan, load.decoding);
  return item;
}

ClipReader MediaLoader::clip_reader(const MediaLoad& load) const {
  return {.processor = *processor_,
          .processing = load.processing,
          .video = load.video,
          .decoding = load.decoding,
          .limits = {.max_pixels = load.decoding.max_pixels,
                     .timeout = options_->video_decode_timeout,
                     .cancelled = [&load] { return load.abandoned(); }}};
}

void MediaLoader::decode_slot(const MediaLoad& load, MediaLoad::Slot& slot) {
  MediaItem& item = *slot.unfilled;
  if (const auto cached = cache_.find(item.key)) {  // Another request decoded it meanwhile.
    item.pixels = cached->pixels;
    return;
  }
  item.pixels = slot.part->kind == Part::Kind::kImage
                    ? processor_->prepare(image_of(slot, load.decoding), item.plan)
                    : clip_reader(load).prepare(slot.clip, item.plan);
  cache_.insert(slot.item);
}

}  // namespace foveal
