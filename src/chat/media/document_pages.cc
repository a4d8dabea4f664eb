#include "chat/media/document_pages.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "base/system.h"
#include "chat/media/media_bytes.h"

namespace foveal {
namespace {

/// Runs `work`, and names the page in what it throws.
template <class Work>
auto on_page(int number, const Work& work) {
  try {
    return work();
  } catch (const RequestError& error) {
    throw RequestError(error.kind(), error.field(), "page {}: {}", number, error.what());
  }
}

/// Returns the size to draw a scalable page at: the model's own where that is smaller than `size`,
/// which saves resampling. A model's rounding to whole patches does not count as smaller, so such a
/// page has exactly the pixels that it would have as an image.
ImageSize size_to_draw(ImageSize size, const MediaPlan& plan) {
  constexpr int kMostRounding = 32;
  const bool is_scaled = plan.scaled.width > 0;
  if (!is_scaled && plan.frames > 1) return size;  // Crops are cut from the image as it is.
  const ImageSize own = is_scaled ? plan.scaled : plan.size;
  if (std::max(size.width - own.width, size.height - own.height) <= kMostRounding) return size;
  return {std::min(size.width, own.width), std::min(size.height, own.height)};
}

/// What a page counts for under VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES.
uint64_t decoded_page_bytes(const RequestMedia::Slot& slot) {
  return rgb_bytes(slot.page.drawn) + rgb_bytes(slot.settings->resized.value_or(ImageSize()));
}

RequestMedia::Slot plan_page(const RequestMedia::Slot& whole, int number,
                             const MediaProcessor& processor, const DocumentLimits& limits) {
  const Document& document = *whole.document;
  const MediaSettings& settings = *whole.settings;
  ImageCost cost = document.measure(number, settings.pdf.dpi, limits);
  DocumentPage page{number, document.pages(), cost.size, cost.size};
  auto item = std::make_shared<MediaItem>(MediaItem{
      .plan = processor.plan_image(settings.resized.value_or(cost.size), settings.processing),
      .sent_size = cost.size});
  const MediaPlan& plan = item->plan;
  if (const std::optional<ImageSize>& size = settings.resized) {
    cost = {*size, cost.decoding_bytes + rgb_bytes(*size) + resizing_bytes(cost.size, *size)};
  } else if (document.is_scalable()) {
    page.drawn = size_to_draw(page.size, plan);
    cost = {page.drawn, 2 * rgb_bytes(page.drawn)};  // The process that draws it has a copy.
  }
  Sha256 key;
  key.add_bytes("page").add(document.digest()).add(page).add(settings.decoding.background);
  key.add(settings.decoding.convert_to_srgb);
  key.add(settings.resized.value_or(ImageSize())).add(plan.size).add(plan.frames).add(plan.scaled);
  item->key = key.finish();

  RequestMedia::Slot slot{.settings = whole.settings,
                          .unfilled = item,
                          .working_bytes = image_working_bytes(cost, plan),
                          .sent = whole.sent,
                          .sent_index = whole.sent_index,
                          .own_part = std::make_shared<const Part>(
                              Part{.kind = Part::Kind::kImage, .field = whole.part->field}),
                          .document = whole.document,
                          .page = page};
  slot.part = slot.own_part.get();
  return slot;
}

std::vector<int> pages_of(const RequestMedia::Slot& slot) {
  if (slot.part->page > 0) return {slot.part->page};
  const PdfOptions& pdf = slot.settings->pdf;
  constexpr PageRange kEveryPage[1] = {};
  return select_pages(pdf.pages ? std::span<const PageRange>(*pdf.pages) : kEveryPage,
                      slot.document->pages(), pdf.missing_pages);
}

/// The most pages that one limit allows, and what that limit is.
struct PageAllowance {
  int pages = 0;
  std::string reason;

  void lower_to(int fewer, std::string why) {
    if (fewer < pages) *this = {std::max(fewer, 0), std::move(why)};
  }
};

/// How many of `pages`, from the first on, have costs that add up to no more than `room`.
template <class Cost>
int pages_within(std::span<const RequestMedia::Slot* const> pages, int64_t room, const Cost& cost) {
  const auto over = std::ranges::find_if(pages, [&](const RequestMedia::Slot* page) {
    return (room -= static_cast<int64_t>(cost(*page))) < 0;
  });
  return static_cast<int>(over - pages.begin());
}

std::string image_limit_reason(const ChatOptions& options) {
  return fmt::format("a prompt may hold at most {} images, which --limit-mm-per-prompt sets",
                     options.max_images);
}

}  // namespace

DocumentLimits document_limits(const RequestMedia& media, const RequestMedia::Slot& slot,
                               const ChatOptions& options) {
  return {.decoding = slot.settings->decoding,
          .memory_bytes = options.max_pdf_memory_bytes,
          .timeout = options.pdf_timeout,
          .cancelled = [&media] { return media.abandoned(); }};
}

void plan_pages(RequestMedia& media, RequestMedia::Slot& slot, const MediaProcessor& processor,
                const ChatOptions& options) {
  const std::vector<int> numbers = pages_of(slot);
  const DocumentLimits limits = document_limits(media, slot, options);
  const auto deadline = std::chrono::steady_clock::now() + limits.timeout;
  media.pages_asked_for += std::ssize(numbers);
  uint64_t bytes = 0;
  for (const int number : numbers | std::views::take(options.max_images)) {
    // Far past the limit, it is not worth finding out how many pages would fit.
    if (++media.pages_planned > int64_t{8} * options.max_images) {
      throw bad_value("", "the documents have too many pages: {}", image_limit_reason(options));
    }
    if (media.abandoned() || std::chrono::steady_clock::now() > deadline) {
      throw bad_value(
          "", "the pages were not measured in time; send fewer, or raise FOVEAL_PDF_TIMEOUT");
    }
    slot.expansion.push_back(
        on_page(number, [&] { return plan_page(slot, number, processor, limits); }));
    bytes += decoded_page_bytes(slot.expansion.back());
    if (options.max_request_decode_bytes > 0 && bytes > options.max_request_decode_bytes) break;
  }
}

Image draw_page(const RequestMedia& media, const RequestMedia::Slot& slot,
                const ChatOptions& options, MediaItem& item) {
  const DocumentPage& page = slot.page;
  DrawnPage drawn = on_page(page.number, [&] {
    return slot.document->draw(page.number, page.drawn, document_limits(media, slot, options));
  });
  item.text_layer = std::move(drawn.text_layer);
  const ImageSize size = slot.settings->resized.value_or(page.drawn);
  return resize(std::move(drawn.image), size, Resampling::kBicubic);
}

void require_pages_fit(const RequestMedia& media, const PromptRoom& room,
                       const ChatOptions& options) {
  std::vector<const RequestMedia::Slot*> pages;
  int other_images = 0;
  int64_t other_rows = 0;
  for (const RequestMedia::Slot& slot : media.slots) {
    if (slot.page.number > 0) {
      pages.push_back(&slot);
    } else {
      other_images += slot.part->kind == Part::Kind::kImage ? 1 : 0;
      other_rows += slot.item->plan.rows();
    }
  }
  if (pages.empty()) return;

  const auto asked_for = static_cast<int>(std::min<int64_t>(media.pages_asked_for, INT_MAX));
  PageAllowance allowed{asked_for};
  allowed.lower_to(options.max_images - other_images, image_limit_reason(options));
  if (const uint64_t most = options.max_request_decode_bytes; most > 0) {
    const int within =
        pages_within(pages, static_cast<int64_t>(most - media.decoded_bytes), decoded_page_bytes);
    if (within < std::ssize(pages)) {
      allowed.lower_to(within, fmt::format("a request's images may take {} once decoded, which "
                                           "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES sets",
                                           format_bytes(most)));
    }
  }
  // Placeholders alone give a bound, so no prompt far past the context is tokenized.
  const auto rows = [](const RequestMedia::Slot& page) { return page.item->plan.rows(); };
  int most = std::min(allowed.pages, pages_within(pages, room.tokens - other_rows, rows));
  const auto fits = [&](int count) { return room.tokens_with(count) <= room.tokens; };
  if (most > 0 && !fits(most)) {
    const auto counts = std::views::iota(1, most);
    most = static_cast<int>(std::ranges::partition_point(counts, fits) - counts.begin());
  }
  allowed.lower_to(most, room.reason);
  if (allowed.pages == asked_for) return;

  const std::string& field = pages[std::min<size_t>(allowed.pages, pages.size() - 1)]->part->field;
  throw bad_value(field,
                  "the request has {} page{}, but only {} fit: {}; choose pages or a lower dpi in "
                  "media_io_kwargs.pdf, or take one page at a time with `foveal read`",
                  asked_for, asked_for == 1 ? "" : "s", allowed.pages, allowed.reason);
}

}  // namespace foveal
