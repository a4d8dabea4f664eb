#include "chat/media/media_loader.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/system.h"
#include "chat/media/document_pages.h"
#include "chat/media/expansion.h"
#include "chat/media/media_bytes.h"
#include "media/image/animation.h"
#include "media/image/cost.h"
#include "media/source/local_file.h"

namespace foveal {
namespace {

/// Open documents may take this fraction of --mm-processor-cache-gb, on top of it.
constexpr uint64_t kDocumentCacheDivisor = 8;

bool is_video_file(const RequestMedia::Slot* slot) {
  return slot->pieces && slot->pieces->is_file();
}

Digest key_of(const RequestMedia::Slot& slot, const MediaPlan& plan) {
  const MediaSettings& settings = *slot.settings;
  Sha256 hash;
  hash.add_bytes(slot.part->decoded ? "pixels" : "file").add_bytes(slot.bytes);
  if (slot.part->decoded) slot.part->decoded->frames.at(0).add_to(hash);
  hash.add(settings.resized.value_or(ImageSize())).add(settings.decoding.background);
  hash.add(settings.decoding.convert_to_srgb);
  return hash.add(plan.size).add(plan.frames).add(plan.scaled).add(plan.resampling).finish();
}

/// Returns a digest of the slot's content as sent, which no setting affects.
Digest content_of(const RequestMedia::Slot& slot) {
  Sha256 hash;
  hash.add_bytes(slot.bytes).add_bytes(slot.clip.file);
  for (const std::string& image : slot.clip.images) hash.add(image.size()).add_bytes(image);
  if (const DecodedMedia* decoded = slot.part->decoded) {
    for (const Pixels& frame : decoded->frames) frame.add_to(hash);
  }
  return hash.finish();
}

/// Returns the part's name in the UuidLedger: its uuid, scoped by caller, salt and kind of media.
Digest scoped_uuid(const RequestMedia& media, const Part& part) {
  return Sha256().add_bytes("uuid").add(media.scope).add(part.kind).add_bytes(part.uuid).finish();
}

/// Returns the part's name in the MediaCache, where a uuid has an item for each set of settings.
Digest uuid_key(const RequestMedia& media, const RequestMedia::Slot& slot) {
  return Sha256().add(scoped_uuid(media, *slot.sent)).add(slot.settings->digest).finish();
}

Image image_of(const RequestMedia& media, const RequestMedia::Slot& slot) {
  const MediaSettings& settings = *slot.settings;
  const DecodedMedia* decoded = slot.part->decoded;
  Image image =
      decoded ? decoded->frames.at(0).to_image(settings.decoding)
              : decode_image(slot.bytes, settings.decoding, [&] { return media.abandoned(); });
  if (!settings.resized) return image;
  return resize(std::move(image), *settings.resized, Resampling::kBicubic);
}

/// Gives the slot a copy of its long video, of which all pieces are to be decoded beforehand.
void hold_every_piece(RequestMedia::Slot& slot) {
  slot.unfilled = std::make_shared<MediaItem>(*slot.item);
  slot.item = slot.unfilled;
  slot.pieces =
      std::static_pointer_cast<const ClipPieces>(std::exchange(slot.unfilled->source, {}));
  slot.working_bytes = slot.pieces->working_bytes();
  for (MediaItem& piece : slot.unfilled->pieces) piece.source = nullptr;
}

/// Merges a request's repeated items, so that each is decoded once. An item that has pixels to be
/// decoded, now or piece by piece, gets a pointer that owns `media.kept`, so they stay charged to
/// the budget while it is in use.
void settle_items(RequestMedia& media) {
  std::vector<RequestMedia::Slot*> slots;
  slots.reserve(media.slots.size());
  for (RequestMedia::Slot& slot : media.slots) slots.push_back(&slot);
  // Slots with only a uuid go last: they cannot decode their item, but a later slot may.
  std::ranges::stable_partition(slots, [](auto* slot) { return !slot->part->has_only_uuid(); });
  std::unordered_map<Digest, std::shared_ptr<const MediaItem>, DigestHash> items;
  for (RequestMedia::Slot* slot : slots) {
    const auto [first, is_new] = items.try_emplace(slot->item->key, slot->item);
    if (!is_new) {
      media.drop_source(*slot);
      slot->unfilled = nullptr;
      slot->is_repeat = true;
    } else if (slot->unfilled || slot->item->source) {
      if (media.needs_all_pixels && slot->item->source) hold_every_piece(*slot);
      media.kept->items.push_back(slot->item);
      first->second = std::shared_ptr<const MediaItem>(media.kept, slot->item.get());
    }
    slot->item = first->second;
  }
}

}  // namespace

MediaLoader::MediaLoader(std::shared_ptr<const MediaProcessor> processor, int context_tokens,
                         const ChatOptions& options, Metrics& metrics)
    : processor_(std::move(processor)),
      context_tokens_(context_tokens),
      options_(&options),
      metrics_(&metrics),
      cache_(options.mm_processor_cache_bytes),
      documents_(options.mm_processor_cache_bytes / kDocumentCacheDivisor),
      budgets_(options),
      readers_("foveal-read", processor_ ? most_at_a_time() : 0),
      decoders_("foveal-decode", processor_ ? most_at_a_time() : 0),
      // One request takes at most half of them, however slow its pages are.
      page_pool_("foveal-draw", processor_ ? 2 * most_at_a_time() : 0),
      video_pool_("foveal-play", processor_ ? budgets_.video_decoders.capacity() : 0),
      stream_threads_(processor_ ? most_at_a_time() : 0) {
  if (processor_) downloads_.emplace();
}

void MediaLoader::reset_cache() {
  cache_.clear();
  documents_.clear();
}

size_t MediaLoader::most_at_a_time() const { return std::max(options_->media_threads, 1); }

std::shared_ptr<RequestMedia> MediaLoader::make_media(
    const PromptRequest& request, const std::vector<const Part*>& parts,
    const std::shared_ptr<Cancellation>& cancellation) {
  auto settings = read_media_settings(request, parts, *options_);
  auto media = std::make_shared<RequestMedia>(budgets_, cancellation);
  if (parts.empty()) return media;
  for (size_t i = 0; i < parts.size(); ++i) {
    media->slots.push_back({.part = parts[i],
                            .settings = std::move(settings[i]),
                            .sent = parts[i],
                            .sent_index = static_cast<int>(i)});
    if (parts[i]->kind == Part::Kind::kVideo) require_way_to_show_frames(media->slots.back());
  }
  media->needs_all_pixels = request.return_pictures;
  media->scope = Sha256().add_bytes(request.cache_salt).finish();
  {
    const std::lock_guard lock(ledgers_mutex_);
    media->uuids = &ledgers_[request.caller];
  }
  cancellation->on_cancel([weak = std::weak_ptr(media)] {
    if (const auto alive = weak.lock()) alive->stop_waiting();
  });
  return media;
}

void MediaLoader::plan(const std::shared_ptr<RequestMedia>& media, Done done) {
  std::vector<RequestMedia::Slot*> slots;
  slots.reserve(media->slots.size());
  for (RequestMedia::Slot& slot : media->slots) {
    if (!slot.part->has_only_uuid()) slots.push_back(&slot);
  }
  const Done settle = [this, media, done = std::move(done)](std::exception_ptr error) {
    try {
      if (!error) flatten_slots(*media);
      if (!error) settle_uuids(*media);
      if (!error) settle_items(*media);
      if (!error) restate_clips(*media);
    } catch (...) {
      error = std::current_exception();
    }
    done(error);
  };
  const size_t more = std::clamp<size_t>(slots.size(), 1, most_at_a_time()) - 1;
  std::make_shared<MediaStage>(
      media, std::move(slots),
      [this](MediaTask& task) {
        task.post(readers_, [this](MediaTask& resumed) { read(resumed); });
      },
      [this, media, settle](const std::exception_ptr& error) {
        media->connections.give_back();
        error ? settle(error) : plan_named_documents(media, settle);
      })
      ->start(1 + media->connections.take_up_to(more));
}

void MediaLoader::decode(const std::shared_ptr<RequestMedia>& media, Done done) {
  const MediaBytes bytes = bytes_to_reserve(*media, most_at_a_time(), budgets_.pixels.capacity());
  std::vector<RequestMedia::Slot*> slots;
  for (RequestMedia::Slot& slot : media->slots) {
    if (slot.unfilled) slots.push_back(&slot);
  }
  const size_t video_decoders =
      std::min<size_t>(std::ranges::count_if(slots, is_video_file), bytes.at_a_time);
  const auto begin = [this](MediaTask& task) {
    WorkerPool& for_images = task.slot().document ? page_pool_ : decoders_;
    task.post(is_video_file(&task.slot()) ? video_pool_ : for_images,
              [this](MediaTask& resumed) { decode_slot(resumed.media(), resumed.slot()); });
  };
  const auto end = [this, media, bytes, done = std::move(done)](const std::exception_ptr& error) {
    media->video_decoders.give_back();
    media->kept->share.give_back(bytes.working_bytes);
    for (const RequestMedia::Slot& slot : media->slots) {
      if (error || slot.part->uuid.empty() || slot.part->has_only_uuid()) continue;
      cache_.give_name(uuid_key(*media, slot), slot.whole_item().key);
    }
    done(error);
  };
  const auto stage = std::make_shared<MediaStage>(media, std::move(slots), begin, end);
  const auto start = [stage, bytes] { stage->start(bytes.at_a_time); };
  const auto reserve_bytes = [media, bytes, start] {
    if (media->kept->share.take(bytes.pixel_bytes + bytes.working_bytes, start)) start();
  };
  if (media->video_decoders.take(video_decoders, reserve_bytes)) reserve_bytes();
}

void MediaLoader::read(MediaTask& task) {
  RequestMedia& media = task.media();
  RequestMedia::Slot& slot = task.slot();
  const Part& part = *slot.part;
  if (part.document) {
    slot.document = part.document;
    return task.post(
        page_pool_, [this](MediaTask& resumed) { plan_document(resumed.media(), resumed.slot()); });
  }
  if (part.decoded) {
    const bool is_animated =
        part.decoded->frames.size() > 1 && slot.settings->decoding.animation_as_video;
    if (part.kind == Part::Kind::kImage && !is_animated) return plan_image(media, slot);
    slot.clip = clip_reader(media, slot).take_frames(*part.decoded, part.field);
    return plan_clip(media, slot);
  }
  if (part.kind == Part::Kind::kVideo && is_frame_list(part.content)) {
    check_file_size(slot, part.content.size() / 4 * 3);
    charge_file(media, part.content.size() / 4 * 3, *options_);
    slot.clip = clip_reader(media, slot).read_frame_list(part.content);
    return plan_clip(media, slot);
  }
  const MediaScheme scheme = media_scheme(part.content);
  if (scheme == MediaScheme::kHttp) return download(task);
  if (scheme == MediaScheme::kData) {  // Smaller than the request, so no budget counts it again.
    slot.bytes = read_data_url(part.content, options_->media_access);
    charge_file(media, slot.bytes.size(), *options_);
    return plan_file(task);
  }
  const LocalFile file(part.content, options_->media_access);
  check_file_size(slot, file.size());
  charge_file(media, file.size(), *options_);
  slot.file_bytes = file.size();
  task.post_after_acquiring(media.files, file.size(), readers_, [this, file](MediaTask& resumed) {
    const auto start = Metrics::Clock::now();
    resumed.slot().bytes = file.read();
    metrics_->record_media_fetch(start);
    plan_file(resumed);
  });
}

void MediaLoader::download(MediaTask& task) {
  const auto self = task.shared_from_this();
  Downloads::Order order{.url = task.slot().part->content,
                         .access = options_->media_access,
                         .timeout_variable = "VLLM_IMAGE_FETCH_TIMEOUT"};
  if (task.slot().part->kind == Part::Kind::kVideo || task.slot().part->is_file) {
    order.access.timeout = options_->video_fetch_timeout;
    order.timeout_variable = "VLLM_VIDEO_FETCH_TIMEOUT";
  }
  order.cancelled = [self] { return self->media().abandoned(); };
  order.reserve_bytes = [this, self](uint64_t bytes, std::function<void()> granted) {
    RequestMedia& media = self->media();
    if (media.abandoned()) throw bad_value("", "the download was cancelled");
    charge_file(media, bytes, *options_);
    self->slot().file_bytes += bytes;
    return media.files.take(bytes, [self, granted = std::move(granted)] { granted(); });
  };
  order.done = [this, self, start = Metrics::Clock::now()](std::string bytes,
                                                           const std::exception_ptr& error) {
    metrics_->record_media_fetch(start);
    if (error) return self->fail(error);
    self->slot().bytes = std::move(bytes);
    self->post(readers_, [this](MediaTask& resumed) { plan_file(resumed); });
  };
  downloads_->start(std::move(order));
}

void MediaLoader::plan_file(MediaTask& task) {
  check_file_size(task.slot(), task.slot().bytes.size());
  if (task.slot().part->kind == Part::Kind::kImage && is_document(task.slot().bytes)) {
    return task.post(page_pool_, [this](MediaTask& resumed) {
      open_file_as_document(resumed.media(), resumed.slot());
      plan_document(resumed.media(), resumed.slot());
    });
  }
  RequestMedia::Slot& slot = task.slot();
  const bool moves = slot.part->kind == Part::Kind::kVideo ||
                     (slot.settings->decoding.animation_as_video && is_animation(slot.bytes));
  moves ? plan_video_file(task) : plan_image(task.media(), slot);
}

void MediaLoader::open_file_as_document(RequestMedia& media, RequestMedia::Slot& slot) {
  const Digest content = content_of(slot);
  const Digest key = media.scoped(content);
  std::string bytes = std::exchange(slot.bytes, {});
  slot.document = documents_.find(key);
  if (!slot.document) {
    slot.document =
        open_document(std::move(bytes), content, document_limits(media, slot, *options_));
    documents_.insert(key, slot.document);
  }
  if (slot.part->uuid.empty()) return;
  media.uuids->bind(scoped_uuid(media, *slot.part), content);
  documents_.insert(scoped_uuid(media, *slot.part), slot.document);
}

void MediaLoader::plan_document(RequestMedia& media, RequestMedia::Slot& slot) {
  plan_pages(media, slot, *processor_, *options_);
  for (RequestMedia::Slot& page : slot.expansion) {
    page.unfilled->key = media.scoped(page.unfilled->key);
    look_up(media, page, std::move(*std::exchange(page.unfilled, nullptr)));
  }
}

/// Plans the uuid-only parts that name a document, whose pages and dpi each request may choose
/// anew. The others, and any whose uuid is in doubt, are left to `settle_uuids`.
void MediaLoader::plan_named_documents(const std::shared_ptr<RequestMedia>& media, Done done) {
  std::unordered_map<std::string_view, std::shared_ptr<const Document>> brought;
  for (const RequestMedia::Slot& slot : media->slots) {
    if (slot.document) brought[slot.part->uuid] = slot.document;
  }
  std::vector<RequestMedia::Slot*> slots;
  for (RequestMedia::Slot& slot : media->slots) {
    if (!slot.part->has_only_uuid() || slot.part->kind != Part::Kind::kImage) continue;
    const Digest name = scoped_uuid(*media, *slot.part);
    auto document = brought[slot.part->uuid];
    if (!document) document = documents_.find(name);
    if (!document || media->uuids->is_in_doubt(name)) continue;
    slot.document = std::move(document);
    slots.push_back(&slot);
  }
  const auto begin = [this](MediaTask& task) {
    task.post(page_pool_,
              [this](MediaTask& resumed) { plan_document(resumed.media(), resumed.slot()); });
  };
  std::make_shared<MediaStage>(media, std::move(slots), begin, std::move(done))->start(1);
}

void MediaLoader::bind_uuid(RequestMedia& media, const RequestMedia::Slot& slot) {
  if (!slot.part->uuid.empty()) media.uuids->bind(scoped_uuid(media, *slot.part), content_of(slot));
}

/// `planned` has a key of the request's scope.
void MediaLoader::look_up(RequestMedia& media, RequestMedia::Slot& slot, MediaItem planned) {
  slot.item = cache_.find(planned.key);
  metrics_->record_media_lookup(slot.item != nullptr);
  if (slot.item) return media.drop_source(slot);
  slot.unfilled = std::make_shared<MediaItem>(std::move(planned));
  slot.item = slot.unfilled;
}

/// Resolves uuid-only parts. It runs last, as another part may supply or rebind the same uuid.
void MediaLoader::settle_uuids(RequestMedia& media) {
  std::unordered_map<Digest, std::shared_ptr<const MediaItem>, DigestHash> brought;
  for (const RequestMedia::Slot& slot : media.slots) {
    if (!slot.item || slot.part->uuid.empty()) continue;
    const auto first = brought.try_emplace(uuid_key(media, slot), slot.item).first;
    if (first->second && first->second->key != slot.item->key) first->second = nullptr;
  }
  for (RequestMedia::Slot& slot : media.slots) {
    if (!slot.part->has_only_uuid()) continue;
    try {
      slot.item = brought[uuid_key(media, slot)];
      if (!slot.item) slot.item = find_by_uuid(media, slot);
      charge_decoded(media, pixel_bytes_to_hold(*slot.item), *options_);
    } catch (const RequestError& error) {
      throw error.at(slot.part->field);
    }
  }
}

std::shared_ptr<const MediaItem> MediaLoader::find_by_uuid(const RequestMedia& media,
                                                           const RequestMedia::Slot& slot) {
  auto item = cache_.find(uuid_key(media, slot));
  // Ask the ledger after the cache: a request binds its uuid there before it names its item here.
  const bool is_in_doubt = media.uuids->is_in_doubt(scoped_uuid(media, *slot.part));
  metrics_->record_media_lookup(item && !is_in_doubt);
  if (is_in_doubt) {
    throw bad_value("",
                    "the uuid {} has stood for different media, or is too old to tell; send the "
                    "media itself as well, and use a new uuid or a cache_salt of your own",
                    quote(slot.part->uuid));
  }
  if (!item) {
    throw bad_value("",
                    "nothing is cached under the uuid {} with this request's API key, cache_salt "
                    "and media settings; send the media itself as well",
                    quote(slot.part->uuid));
  }
  return item;
}

void MediaLoader::plan_image(RequestMedia& media, RequestMedia::Slot& slot) {
  const MediaSettings& settings = *slot.settings;
  ImageCost cost;
  if (const DecodedMedia* decoded = slot.part->decoded) {
    const Pixels& pixels = decoded->frames.at(0);
    pixels.check(settings.decoding);
    cost = {pixels.size, rgb_bytes(pixels.size)};
  } else {
    cost = read_image_cost(slot.bytes, settings.decoding);
  }
  const ImageSize sent_size = cost.size;
  charge_decoded(media, rgb_bytes(cost.size), *options_);
  if (const std::optional<ImageSize>& size = settings.resized) {
    charge_decoded(media, rgb_bytes(*size), *options_);
    cost = {*size, cost.decoding_bytes + rgb_bytes(*size) + resizing_bytes(cost.size, *size)};
  }
  MediaItem item{.plan = processor_->plan_image(cost.size, settings.processing),
                 .sent_size = sent_size};
  item.key = media.scoped(key_of(slot, item.plan));
  bind_uuid(media, slot);
  slot.working_bytes = image_working_bytes(cost, item.plan);
  look_up(media, slot, std::move(item));
}

void MediaLoader::decode_slot(RequestMedia& media, RequestMedia::Slot& slot) {
  MediaItem& item = *slot.unfilled;
  const auto cached = cache_.find(item.key);  // Another request may have decoded it meanwhile.
  if (cached && !cached->source == !item.source) {
    item.pixels = cached->pixels;
    item.text_layer = cached->text_layer;
    for (size_t i = 0; i < item.pieces.size(); ++i)
      item.pieces[i].pixels = cached->pieces[i].pixels;
  } else {
    const auto start = Metrics::Clock::now();
    if (slot.pieces) {
      slot.pieces->fill(item, [&media] { return media.abandoned(); });
    } else {
      item.pixels = processor_->prepare(
          slot.document ? draw_page(media, slot, *options_, item) : image_of(media, slot),
          item.plan);
    }
    metrics_->record_media_decoding(start);
    cache_.insert(slot.unfilled);
  }
  media.drop_source(slot);
}

}  // namespace foveal
