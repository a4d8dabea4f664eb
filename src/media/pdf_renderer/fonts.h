#pragma once

namespace foveal {

/// Has PDFium take any CJK font of the machine's where none is made for the language asked for:
/// they share most of their characters. Call it once, after PDFium is initialized.
void share_cjk_fonts();

/// Whether PDFium has asked for a CJK font when the machine has none.
bool lacks_cjk_font();

}  // namespace foveal
