#include "media/document/pdf_replies.h"

#include <simdutf.h>

#include <cmath>
#include <mutex>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "media/document/pdf_protocol.h"

namespace foveal {
namespace {

using pdf_protocol::Status;

const char* why_unopened(Status status) {
  switch (status) {
    case Status::kNeedsPassword:
      return "needs a password to open; send a copy that is saved without one";
    case Status::kOtherEncryption:
      return "is encrypted by a certificate or by DRM; send a copy that is saved without that";
    case Status::kCutOff:
      return "is cut off; send the whole file";
    case Status::kXfaForm:
      return "is a dynamic XFA form, which holds no pages to draw; print it to a PDF, and send "
             "that";
    default:
      return "is damaged, and cannot be opened; save it again from a PDF viewer";
  }
}

pdf_protocol::PageReply read_page_header(const PdfOutput& output) {
  pdf_protocol::PageReply reply;
  output(&reply, sizeof reply);
  if (reply.status != Status::kGood || reply.text_units > pdf_protocol::kMaxTextUnits) {
    throw bad_value("", "it is damaged or missing; save the file again, or leave the page out");
  }
  return reply;
}

/// PDFium ends lines with CR LF, and marks a hyphen at the end of a line by U+0002 or U+FFFE.
std::string plain_text_layer(std::u16string units) {
  std::erase_if(units,
                [](char16_t unit) { return (unit < u' ' && unit != u'\n') || unit == 0xfffe; });
  simdutf::to_well_formed_utf16(units.data(), units.size(), units.data());
  std::string text(simdutf::utf8_length_from_utf16(units.data(), units.size()), '\0');
  text.resize(simdutf::convert_valid_utf16_to_utf8(units.data(), units.size(), text.data()));
  return text;
}

void warn_of_missing_font() {
  static std::once_flag warned;
  std::call_once(warned, [] {
    log::warning(
        "A PDF uses a Chinese, Japanese or Korean font that it does not embed, and this machine "
        "has none, so that text is blank; install one, such as Debian's fonts-noto-cjk");
  });
}

}  // namespace

int read_file_reply(const PdfOutput& output) {
  pdf_protocol::FileReply reply;
  output(&reply, sizeof reply);
  if (reply.status != Status::kGood) throw bad_value("", "the PDF {}", why_unopened(reply.status));
  if (reply.pages < 1) throw bad_value("", "the PDF has no pages; it may be damaged");
  if (reply.pages > kMaxDocumentPages) {
    throw bad_value("", "the PDF has {} pages, over the limit of {}; split it", reply.pages,
                    kMaxDocumentPages);
  }
  return reply.pages;
}

PageBox read_size_reply(const PdfOutput& output) {
  const pdf_protocol::PageReply reply = read_page_header(output);
  for (const float side : {reply.width_pt, reply.height_pt}) {
    if (!std::isnormal(side) || side < 0) {
      throw bad_value("", "its size is {} by {} points; leave the page out", reply.width_pt,
                      reply.height_pt);
    }
  }
  return {reply.width_pt, reply.height_pt};
}

DrawnPage read_page_reply(const PdfOutput& output, ImageSize size) {
  const pdf_protocol::PageReply reply = read_page_header(output);
  if (reply.lacks_cjk_font != 0) warn_of_missing_font();
  Image image{size, std::vector<uint8_t>(rgb_bytes(size))};
  output(image.pixels.data(), image.pixels.size());
  std::u16string units(reply.text_units, u'\0');
  output(units.data(), units.size() * sizeof(char16_t));
  return {std::move(image), plain_text_layer(std::move(units))};
}

}  // namespace foveal
