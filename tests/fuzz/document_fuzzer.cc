// An input is tried as page ranges, as the output of foveal-pdf, and as a file of TIFF pages.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "media/document/page_ranges.h"
#include "media/document/pdf_replies.h"
#include "media/image/tiff_directory.h"
#include "tests/fuzz/harness.h"

namespace foveal::fuzz {
namespace {

void test_as_ranges(std::string_view input) {
  std::vector<PageRange> ranges;
  if (!is_accepted<RequestError>([&] { ranges = parse_page_ranges(input); })) return;
  std::string again;
  for (const auto& [first, last] : ranges) {
    again += fmt::format(",{}-{}", first, last == PageRange::kToTheEnd ? "" : std::to_string(last));
  }
  FOVEAL_CHECK(parse_page_ranges(again.substr(1)) == ranges);

  const int count = 1 + static_cast<int>(choice(input, 0, 40));
  is_accepted<RequestError>([&] {
    const std::vector<int> pages = select_pages(ranges, count, MissingPages::kSkip);
    FOVEAL_CHECK(std::ranges::min(pages) >= 1 && std::ranges::max(pages) <= count);
    FOVEAL_CHECK(select_pages(ranges, count, MissingPages::kRefuse) == pages);
  });
}

void test_as_replies(std::string_view input) {
  const PdfOutput output = [&](void* to, size_t bytes) {
    if (bytes > input.size()) throw bad_value("", "the output has ended");
    if (bytes > 0) std::memcpy(to, input.data(), bytes);
    input.remove_prefix(bytes);
  };
  is_accepted<RequestError>([&] {
    const int pages = read_file_reply(output);
    FOVEAL_CHECK(pages >= 1 && pages <= kMaxDocumentPages);
    const auto [width, height] = read_size_reply(output);
    FOVEAL_CHECK(width > 0 && height > 0 && std::isfinite(width * height));
    const DrawnPage page = read_page_reply(output, {2, 1});
    FOVEAL_CHECK(page.image.pixels.size() == 6 && is_utf8(page.text_layer));
  });
}

void test_as_file(std::string_view input) {
  const DocumentLimits limits{.decoding = {.max_pixels = 1 << 16}};
  is_accepted<RequestError>([&] {
    if (!is_document(input) || !image::is_tiff(input)) return;
    const auto document = open_document(std::string(input), {}, limits);
    const int page = 1 + static_cast<int>(choice(input, 1, document->pages()));
    const ImageSize size = document->measure(page, 200, limits).size;
    FOVEAL_CHECK(int64_t{size.width} * size.height <= limits.decoding.max_pixels);
    FOVEAL_CHECK(document->draw(page, size, limits).image.pixels.size() == rgb_bytes(size));
  });
}

}  // namespace

void test_input(std::string_view input) {
  test_as_ranges(input);
  test_as_replies(input);
  test_as_file(input);
}

}  // namespace foveal::fuzz
