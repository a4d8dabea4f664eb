#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "media/document/document.h"

namespace foveal {

/// Whether a TIFF's first image, as stored, is not all that it shows: it has more pages, starts
/// with a thumbnail, or is a fax whose pixels are not square.
bool is_tiff_document(std::string_view bytes);

std::shared_ptr<const Document> open_tiff_document(std::string bytes, const Digest& digest);

}  // namespace foveal
