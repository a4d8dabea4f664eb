#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "chat/cancellation.h"
#include "chat/media/budget.h"
#include "chat/media/clip_pieces.h"
#include "chat/media/media_settings.h"
#include "chat/media/uuid_ledger.h"
#include "chat/options.h"
#include "chat/request/messages.h"
#include "media/document/document.h"
#include "prompt/media_processor.h"

namespace foveal {

/// The budgets that all requests share. To rule out deadlock they are taken in the order listed: a
/// request waits for one only while it holds none of the later ones.
struct MediaBudgets {
  explicit MediaBudgets(const ChatOptions& options);

  Budget connections;     // Parallel fetches beyond each request's first. Never waited for.
  Budget files;           // Bytes fetched or read from the disk, until they are decoded.
  Budget video_decoders;  // Processes that decode video.
  Budget pixels;          // Bytes that decoding needs, and then the bytes of its results.
};

/// The page of a document that an image shows.
struct DocumentPage {
  int number = 0;  // From 1; 0 for an image that is no page.
  int count = 0;   // Of the document's pages.
  ImageSize size;  // At the dpi that was asked for.
  ImageSize drawn;
};

/// One request's images and videos on their way from URLs to pixels.
struct RequestMedia {
  struct Slot {
    const Part* part = nullptr;
    std::shared_ptr<const MediaSettings> settings;
    std::shared_ptr<const MediaItem> item;  // Set by `plan`, perhaps still without pixels.
    std::shared_ptr<MediaItem> unfilled;    // The same item, if this slot must decode it.
    std::string bytes;                      // The fetched file, until it is decoded or in `clip`.
    SampledClip clip;                       // For a video, until it is planned;
    std::shared_ptr<const ClipPieces> pieces;  // and then this.
    uint64_t file_bytes = 0;                   // What those hold of the `files` budget.
    uint64_t working_bytes = 0;                // What decoding needs beside the item's pixels.
    bool is_repeat = false;                    // An earlier slot has the same item.

    // A part may turn out to stand for others: see chat/media/expansion.h.
    const Part* sent = nullptr;            // The request's part that this slot comes from,
    int sent_index = 0;                    // and its index among the request's media.
    std::shared_ptr<const Part> own_part;  // What `part` points to, if that is not `sent`.
    std::vector<Slot> expansion;           // Planned slots that take this one's place.

    std::shared_ptr<const Document> document;  // Set for a document, and for each of its pages.
    DocumentPage page;

    std::shared_ptr<const MediaItem> video;  // For a frame that is shown as an image.

    const MediaItem& whole_item() const { return video ? *video : *item; }
  };

  /// The items that the request decodes, and their share of `pixels`. The prompt keeps it alive.
  struct Kept {
    explicit Kept(const Budget& budget) : share(budget) {}

    Budget::Share share;
    std::vector<std::shared_ptr<const MediaItem>> items;
  };

  RequestMedia(const MediaBudgets& budgets, std::shared_ptr<const Cancellation> cancelled_by);

  bool abandoned() const { return failed || cancellation->cancelled(); }

  Digest scoped(const Digest& key) const { return Sha256().add(scope).add(key).finish(); }

  /// Ends its waits on the budgets. Call it once the request has failed or been cancelled.
  void stop_waiting();

  /// Frees the slot's file or frames, and gives their bytes back to the `files` budget.
  void drop_source(Slot& slot);

  std::shared_ptr<const Cancellation> cancellation;
  Budget::Share connections;
  Budget::Share files;
  Budget::Share video_decoders;
  std::shared_ptr<Kept> kept;

  std::vector<Slot> slots;
  Digest scope{};  // Of the caller and the cache salt. Scopes share no item and no uuid.
  UuidLedger* uuids = nullptr;    // The caller's.
  bool needs_all_pixels = false;  // Even a long video is then decoded whole.

  std::atomic<uint64_t> file_bytes = 0;  // Totals, for the limits on one request.
  std::atomic<uint64_t> decoded_bytes = 0;
  std::atomic<int64_t> pages_asked_for = 0;
  std::atomic<int64_t> pages_planned = 0;
  std::atomic<bool> failed = false;
};

}  // namespace foveal
