#include "media/pdf_renderer/fonts.h"

#include <algorithm>
#include <array>

#include "media/pdf_renderer/pdfium.h"

namespace foveal {
namespace {

// Windows' numbers for GB 2312, Big5, Shift JIS and Hangul.
constexpr std::array kCjkCharsets = {134, 136, 128, 129};

pdfium::SystemFonts::MapFont usual_map_font = nullptr;
bool cjk_font_was_missing = false;

void* map_font(pdfium::SystemFonts* fonts, int weight, int italic, int charset, int pitch,
               const char* face, int* exact) {
  void* font = usual_map_font(fonts, weight, italic, charset, pitch, face, exact);
  if (font || std::ranges::count(kCjkCharsets, charset) == 0) return font;
  for (const int other : kCjkCharsets) {
    font = usual_map_font(fonts, weight, italic, other, pitch, face, exact);
    if (font) return font;
  }
  cjk_font_was_missing = true;
  return nullptr;
}

}  // namespace

void share_cjk_fonts() {
  pdfium::SystemFonts* fonts = pdfium::FPDF_GetDefaultSystemFontInfo();
  if (!fonts) return;
  usual_map_font = fonts->map_font;
  fonts->map_font = map_font;
  pdfium::FPDF_SetSystemFontInfo(fonts);
}

bool lacks_cjk_font() { return cjk_font_was_missing; }

}  // namespace foveal
