// document_probe FILE DPI: for each page, writes "WIDTH HEIGHT BYTES" on a line, the page's pixels,
// and so many bytes of its text layer. A file that is refused gives its message and status 1.

#include <cstdio>
#include <cstdlib>
#include <string>

#include "base/error.h"
#include "media/document/document.h"

int main(int /*count*/, char** words) {
  using namespace foveal;
  try {
    const DocumentLimits limits;
    const auto document = open_document_file(words[1], limits);
    if (!document) throw Error("it is no document");
    for (int page = 1; page <= document->pages(); ++page) {
      const ImageSize size = document->measure(page, std::stod(words[2]), limits).size;
      const auto [image, text] = document->draw(page, size, limits);
      fmt::print("{} {} {}\n", image.size.width, image.size.height, text.size());
      std::fwrite(image.pixels.data(), 1, image.pixels.size(), stdout);
      std::fwrite(text.data(), 1, text.size(), stdout);
    }
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return EXIT_FAILURE;
  }
}
