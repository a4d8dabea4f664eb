#pragma once

#include <cstddef>
#include <functional>

#include "media/document/document.h"

// The replies of `foveal-pdf`. It has read a stranger's file, so they are checked like any other
// input. Errors are RequestErrors without a field.

namespace foveal {

/// Reads exactly so many bytes of the program's output, or throws.
using PdfOutput = std::function<void(void* to, size_t bytes)>;

/// A page's size in points, of 1/72 inch.
struct PageBox {
  double width = 0;
  double height = 0;
};

/// Returns the number of pages, from 1 to kMaxDocumentPages.
int read_file_reply(const PdfOutput& output);

/// Both sides are finite and above 0.
PageBox read_size_reply(const PdfOutput& output);

DrawnPage read_page_reply(const PdfOutput& output, ImageSize size);

}  // namespace foveal
