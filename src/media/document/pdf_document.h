#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/unique_fd.h"
#include "media/document/document.h"

namespace foveal {

struct PdfSource {
  std::string bytes;                     // The file is in memory,
  std::shared_ptr<const UniqueFd> file;  // or on the disk.
  uint64_t start = 0;                    // Of the PDF in it.
};

/// PDFium is not thread-safe, so each thread that calls the result does so through a process.
std::shared_ptr<const Document> open_pdf_document(PdfSource source, const Digest& digest,
                                                  const DocumentLimits& limits);

}  // namespace foveal
