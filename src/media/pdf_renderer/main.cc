// foveal-pdf draws the pages of one PDF for the server, as media/document/pdf_protocol.h describes.
// It is a program of its own so that a file that crashes or stalls PDFium costs one request.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#include "media/document/pdf_protocol.h"
#include "media/pdf_renderer/confinement.h"
#include "media/pdf_renderer/fonts.h"
#include "media/pdf_renderer/pdf_file.h"

namespace foveal {
namespace {

/// False once the server has no more to ask.
template <class T>
bool receive(T& value) {
  return std::fread(&value, sizeof value, 1, stdin) == 1;
}

void reply(const void* from, size_t bytes) {
  if (std::fwrite(from, 1, bytes, stdout) != bytes || std::fflush(stdout) != 0) {
    throw std::runtime_error("the server stopped reading");
  }
}

void answer_requests(const PdfFile& file) {
  std::vector<uint8_t> rgb;
  std::u16string text;
  for (pdf_protocol::PageRequest request; receive(request);) {
    const bool draws = request.width > 0;
    const pdf_protocol::PageReply page =
        draws ? file.draw(request, rgb, text) : file.measure(request.index);
    reply(&page, sizeof page);
    if (!draws || page.status != pdf_protocol::Status::kGood) continue;
    reply(rgb.data(), rgb.size());
    reply(text.data(), text.size() * sizeof(char16_t));
  }
}

/// A null follows `font_folders`.
void serve_file(std::span<const char* const> font_folders) {
  pdf_protocol::Opening opening;
  if (isatty(STDIN_FILENO) || !receive(opening)) {
    throw std::runtime_error("foveal-pdf is started by foveal, not by hand");
  }
  confine_to_reading(font_folders);
  const pdfium::LibraryConfig config{.font_folders = font_folders.data()};
  pdfium::FPDF_InitLibraryWithConfig(&config);
  share_cjk_fonts();

  PdfFile file(pdf_protocol::kFileDescriptor, opening.start);
  const pdf_protocol::FileReply opened = file.open();
  reply(&opened, sizeof opened);
  if (opened.status == pdf_protocol::Status::kGood) answer_requests(file);
}

}  // namespace
}  // namespace foveal

// It ends by _Exit, since PDFium is never shut down.
int main(int count, char** words) {
  try {
    foveal::serve_file({words + 1, words + count});
    std::_Exit(EXIT_SUCCESS);
  } catch (const std::bad_alloc&) {
    std::fputs("the page is too large for the memory; lower the dpi", stderr);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
  }
  std::_Exit(EXIT_FAILURE);
}
