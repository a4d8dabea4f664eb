#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "media/document/pdf_protocol.h"
#include "media/pdf_renderer/pdfium.h"

namespace foveal {

/// The PDF on a descriptor, open in PDFium until the program ends.
class PdfFile {
 public:
  PdfFile(int descriptor, uint64_t start) : descriptor_(descriptor), start_(start) {}
  PdfFile(const PdfFile&) = delete;
  PdfFile& operator=(const PdfFile&) = delete;

  /// Call it once, before the others, which need it to have succeeded.
  pdf_protocol::FileReply open();

  pdf_protocol::PageReply measure(int index) const;

  /// Draws a page on white, with its annotations and the values of its forms, to fill the size
  /// asked for. Sets `rgb` and `text`, unless the page is damaged.
  pdf_protocol::PageReply draw(const pdf_protocol::PageRequest& request, std::vector<uint8_t>& rgb,
                               std::u16string& text) const;

 private:
  bool read(uint64_t offset, void* to, size_t bytes) const;
  bool is_cut_off() const;

  int descriptor_;
  uint64_t start_;
  pdfium::FileAccess access_;
  pdfium::FormCallbacks callbacks_;
  pdfium::Pdf* pdf_ = nullptr;
  pdfium::Forms* forms_ = nullptr;
};

}  // namespace foveal
