#include "chat/media_loader.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/system.h"
#include "chat/media_room.h"
#include "media/image/cost.h"
#include "media/source/local_file.h"

namespace foveal {
namespace {

/// For a first look at a video file. It is enough up to 1080p; a larger clip asks again.
constexpr uint64_t kMeasuringBytes = uint64_t{64} << 20;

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

bool is_video_file(const MediaLoad::Slot* slot) { return !slot->clip.file.empty(); }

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

Image image_of(const MediaLoad& load, const MediaLoad::Slot& slot) {
  if (const DecodedMedia* decoded = slot.part->decoded) {
    return decoded->frames.at(0).to_image(load.decoding);
  }
  return decode_image(slot.bytes, load.decoding, [&] { return load.abandoned(); });
}

/// An item that a request holds twice is decoded once. One that it decodes is tied to its room.
void settle_items(MediaLoad& load) {
  std::unordered_map<Digest, std::shared_ptr<const MediaItem>, DigestHash> items;
  for (MediaLoad::Slot& slot : load.slots) {
    const auto [first, is_new] = items.try_emplace(slot.item->key, slot.item);
    if (!is_new) {
      load.drop_source(slot);
      slot.unfilled = nullptr;
      slot.is_repeat = true;
    } else if (slot.unfilled) {
      load.kept->items.push_back(slot.unfilled);
      first->second = std::shared_ptr<const MediaItem>(load.kept, slot.unfilled.get());
    }
    slot.item = first->second;
  }
}

}  // namespace

MediaLoader::MediaLoader(std::shared_ptr<const MediaProcessor> processor,
                         const ChatOptions& options, Metrics& metrics)
    : processor_(std::move(processor)),
      options_(&options),
      metrics_(&metrics),
      cache_(options.mm_processor_cache_bytes),
      budgets_(options),
      readers_("foveal-read", processor_ ? most_at_a_time() : 0),
      decoders_("foveal-decode", processor_ ? most_at_a_time() : 0),
      players_("foveal-play", processor_ && !processor_->video_marker().empty()
                                  ? budgets_.players.capacity()
                                  : 0) {
  if (processor_) downloads_.emplace();
}

size_t MediaLoader::most_at_a_time() const { return std::max(options_->media_threads, 1); }

std::shared_ptr<MediaLoad> MediaLoader::make_load(
    const PromptRequest& request, const std::vector<const Part*>& media,
    const std::shared_ptr<Cancellation>& cancellation) const {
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
  auto load = std::make_shared<MediaLoad>(budgets_, cancellation);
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
  if (media.empty()) return load;
  cancellation->on_cancel([weak = std::weak_ptr(load)] {
    if (const auto alive = weak.lock()) alive->stop_waiting();
  });
  return load;
}

void MediaLoader::plan(const std::shared_ptr<MediaLoad>& load, Done done) {
  std::vector<MediaLoad::Slot*> slots;
  slots.reserve(load->slots.size());
  for (MediaLoad::Slot& slot : load->slots) slots.push_back(&slot);
  const size_t more = std::clamp<size_t>(slots.size(), 1, most_at_a_time()) - 1;
  std::make_shared<MediaStage>(
      load, std::move(slots),
      [this](Errand& errand) { errand.post(readers_, [this](Errand& same) { read(same); }); },
      [load, done = std::move(done)](const std::exception_ptr& error) {
        load->connections.give_back();
        if (!error) settle_items(*load);
        done(error);
      })
      ->start(1 + load->connections.take_up_to(more));
}

void MediaLoader::decode(const std::shared_ptr<MediaLoad>& load, Done done) {
  const MediaRoom room = room_for(*load, most_at_a_time(), budgets_.pixels.capacity());
  std::vector<MediaLoad::Slot*> slots;
  for (MediaLoad::Slot& slot : load->slots) {
    if (slot.unfilled) slots.push_back(&slot);
  }
  const size_t players =
      std::min<size_t>(std::ranges::count_if(slots, is_video_file), room.at_a_time);
  const auto begin = [this](Errand& errand) {
    errand.post(is_video_file(&errand.slot()) ? players_ : decoders_,
                [this](Errand& same) { decode_slot(same.load(), same.slot()); });
  };
  const auto end = [this, load, room, done = std::move(done)](const std::exception_ptr& error) {
    load->players.give_back();
    load->kept->room.give_back(room.working_bytes);
    for (const MediaLoad::Slot& slot : load->slots) {
      if (error || slot.part->uuid.empty() || slot.part->has_only_uuid()) continue;
      cache_.give_name(uuid_key(*load, *slot.part), slot.item->key);
    }
    done(error);
  };
  const auto stage = std::make_shared<MediaStage>(load, std::move(slots), begin, end);
  const auto start = [stage, room] { stage->start(room.at_a_time); };
  const auto take_room = [load, room, start] {
    if (load->kept->room.take(room.pixel_bytes + room.working_bytes, start)) start();
  };
  if (load->players.take(players, take_room)) take_room();
}

void MediaLoader::read(Errand& errand) {
  MediaLoad& load = errand.load();
  MediaLoad::Slot& slot = errand.slot();
  const Part& part = *slot.part;
  if (part.has_only_uuid()) {
    slot.item = find_by_uuid(load, part);
    return;
  }
  if (part.kind == Part::Kind::kImage && part.decoded) return plan_image(load, slot);
  if (part.decoded) {
    slot.clip = clip_reader(load).take_frames(*part.decoded, part.field);
    return plan_clip(load, slot);
  }
  if (part.kind == Part::Kind::kVideo && is_frame_list(part.content)) {
    charge_file(load, part.content.size() / 4 * 3, *options_);
    slot.clip = clip_reader(load).read_frame_list(part.content);
    return plan_clip(load, slot);
  }
  const MediaScheme scheme = media_scheme(part.content);
  if (scheme == MediaScheme::kHttp) return download(errand);
  if (scheme == MediaScheme::kData) {  // Smaller than the request, so no budget counts it again.
    slot.bytes = read_data_url(part.content, options_->media_access);
    charge_file(load, slot.bytes.size(), *options_);
    return plan_file(errand);
  }
  const LocalFile file(part.content, options_->media_access);
  charge_file(load, file.size(), *options_);
  slot.file_bytes = file.size();
  errand.post_with(load.files, file.size(), readers_, [this, file](Errand& same) {
    same.slot().bytes = file.read();
    plan_file(same);
  });
}

void MediaLoader::download(Errand& errand) {
  const auto self = errand.shared_from_this();
  Downloads::Order order{.url = errand.slot().part->content,
                         .access = options_->media_access,
                         .timeout_variable = "VLLM_IMAGE_FETCH_TIMEOUT"};
  if (errand.slot().part->kind == Part::Kind::kVideo) {
    order.access.timeout = options_->video_fetch_timeout;
    order.timeout_variable = "VLLM_VIDEO_FETCH_TIMEOUT";
  }
  order.cancelled = [self] { return self->load().abandoned(); };
  order.take_room = [this, self](uint64_t bytes, std::function<void()> granted) {
    MediaLoad& load = self->load();
    if (load.abandoned()) throw bad_value("", "the download was cancelled");
    charge_file(load, bytes, *options_);
    self->slot().file_bytes += bytes;
    return load.files.take(bytes, [self, granted = std::move(granted)] { granted(); });
  };
  order.done = [this, self](std::string bytes, const std::exception_ptr& error) {
    if (error) return self->fail(error);
    self->slot().bytes = std::move(bytes);
    self->post(readers_, [this](Errand& same) { plan_file(same); });
  };
  downloads_->start(std::move(order));
}

void MediaLoader::plan_file(Errand& errand) {
  if (errand.slot().part->kind == Part::Kind::kImage) {
    return plan_image(errand.load(), errand.slot());
  }
  errand.post_with(errand.load().players, 1, players_, [this](Errand& same) {
    measure_clip(same, std::min(kMeasuringBytes, budgets_.pixels.capacity() / 4), true);
  });
}

/// The errand holds one of the players, and gives it back.
void MediaLoader::measure_clip(Errand& errand, uint64_t memory_bytes, bool may_ask_again) {
  const uint64_t room = memory_bytes + errand.slot().bytes.size();  // The decoder has a copy.
  require_fit(room, budgets_.pixels.capacity(), "");
  const auto measure = [=, this](Errand& same) {
    MediaLoad& load = same.load();
    MediaLoad::Slot& slot = same.slot();
    try {
      slot.clip = clip_reader(load, memory_bytes).sample_file(slot.bytes);
    } catch (const VideoTooLarge& large) {
      if (!may_ask_again) throw;
      load.kept->room.give_back(room);
      return measure_clip(same, large.decoding_bytes(), false);
    }
    load.kept->room.give_back(room);
    load.players.give_back(1);
    plan_clip(load, slot);
  };
  errand.post_with(errand.load().kept->room, room, players_, measure);
}

void MediaLoader::look_up(MediaLoad& load, MediaLoad::Slot& slot, MediaItem planned) {
  slot.item = cache_.find(planned.key);
  metrics_->record_media_lookup(slot.item != nullptr);
  if (slot.item) return load.drop_source(slot);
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

void MediaLoader::plan_image(MediaLoad& load, MediaLoad::Slot& slot) {
  ImageCost cost;
  if (const DecodedMedia* decoded = slot.part->decoded) {
    const Pixels& pixels = decoded->frames.at(0);
    pixels.check(load.decoding);
    cost = {pixels.size, rgb_bytes(pixels.size)};
  } else {
    cost = read_image_cost(slot.bytes, load.decoding);
  }
  charge_decoded(load, rgb_bytes(cost.size), *options_);
  MediaItem item{.plan = processor_->plan_image(cost.size, load.processing)};
  item.key = key_of(slot, item.plan, load.decoding);
  slot.working_bytes = image_working_bytes(cost, item.plan);
  look_up(load, slot, std::move(item));
}

void MediaLoader::plan_clip(MediaLoad& load, MediaLoad::Slot& slot) {
  const SampledClip& clip = slot.clip;
  MediaItem item{.plan = processor_->plan_video(clip.info, clip.frames, load.processing)};
  charge_decoded(load, rgb_bytes(clip.info.size) + item.plan.pixel_bytes(), *options_);
  item.key = clip.key(item.plan, load.decoding);
  slot.working_bytes = clip.decoding_bytes + resizing_bytes(clip.info.size, item.plan.size);
  look_up(load, slot, std::move(item));
}

ClipReader MediaLoader::clip_reader(const MediaLoad& load, uint64_t memory_bytes) const {
  return {.processor = *processor_,
          .processing = load.processing,
          .video = load.video,
          .decoding = load.decoding,
          .limits = {.max_pixels = load.decoding.max_pixels,
                     .max_frames = options_->max_video_frames,
                     .memory_bytes = memory_bytes,
                     .timeout = options_->video_decode_timeout,
                     .cancelled = [&load] { return load.abandoned(); }}};
}

void MediaLoader::decode_slot(MediaLoad& load, MediaLoad::Slot& slot) {
  MediaItem& item = *slot.unfilled;
  if (const auto cached = cache_.find(item.key)) {  // Another request decoded it meanwhile.
    item.pixels = cached->pixels;
  } else {
    item.pixels = slot.part->kind == Part::Kind::kImage
                      ? processor_->prepare(image_of(load, slot), item.plan)
                      : clip_reader(load, slot.clip.decoding_bytes).prepare(slot.clip, item.plan);
    cache_.insert(slot.unfilled);
  }
  load.drop_source(slot);
}

}  // namespace foveal
