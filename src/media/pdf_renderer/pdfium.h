#pragma once

// The part of PDFium's stable C interface that foveal calls. pypdfium2's wheel has no headers.

namespace foveal::pdfium {

// Opaque handles.
struct Pdf;
struct Page;
struct Bitmap;
struct Forms;
struct TextPage;

constexpr unsigned long kPasswordError = 4;
constexpr unsigned long kSecurityError = 5;
constexpr int kNoForms = 0;
constexpr int kDynamicXfaForms = 2;
constexpr int kBgr = 2;
constexpr int kWithAnnotations = 1;

struct LibraryConfig {
  int version = 2;
  const char* const* font_folders = nullptr;  // Ends with null.
  void* isolate = nullptr;
  unsigned v8_slot = 0;
};

struct FileAccess {
  unsigned long size = 0;
  int (*read)(void* context, unsigned long offset, unsigned char* to, unsigned long size) = nullptr;
  void* context = nullptr;
};

/// Drawing forms needs none of the callbacks.
struct FormCallbacks {
  int version = 2;
  void* unused[40] = {};
};

/// The start of FPDF_SYSFONTINFO.
struct SystemFonts {
  using MapFont = void* (*)(SystemFonts * self, int weight, int italic, int charset, int pitch,
                            const char* face, int* exact);

  int version;
  void (*release)(SystemFonts* self);
  void (*list_fonts)(SystemFonts* self, void* mapper);
  MapFont map_font;
};

struct SizeInPoints {
  float width = 0;
  float height = 0;
};

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void FPDF_InitLibraryWithConfig(const LibraryConfig* config);
unsigned long FPDF_GetLastError();
SystemFonts* FPDF_GetDefaultSystemFontInfo();
void FPDF_SetSystemFontInfo(SystemFonts* fonts);

Pdf* FPDF_LoadCustomDocument(FileAccess* file, const char* password);
int FPDF_DocumentHasValidCrossReferenceTable(Pdf* pdf);
int FPDF_GetPageCount(Pdf* pdf);
int FPDF_GetPageSizeByIndexF(Pdf* pdf, int index, SizeInPoints* size);
Page* FPDF_LoadPage(Pdf* pdf, int index);
void FPDF_ClosePage(Page* page);

Bitmap* FPDFBitmap_CreateEx(int width, int height, int format, void* pixels, int stride);
void FPDFBitmap_Destroy(Bitmap* bitmap);
void FPDF_RenderPageBitmap(Bitmap* bitmap, Page* page, int left, int top, int width, int height,
                           int rotation, int flags);

int FPDF_GetFormType(Pdf* pdf);
Forms* FPDFDOC_InitFormFillEnvironment(Pdf* pdf, FormCallbacks* callbacks);
void FORM_OnAfterLoadPage(Page* page, Forms* forms);
void FORM_OnBeforeClosePage(Page* page, Forms* forms);
void FPDF_FFLDraw(Forms* forms, Bitmap* bitmap, Page* page, int left, int top, int width,
                  int height, int rotation, int flags);

TextPage* FPDFText_LoadPage(Page* page);
void FPDFText_ClosePage(TextPage* text);
int FPDFText_CountChars(TextPage* text);
int FPDFText_GetText(TextPage* text, int first, int count, char16_t* to);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace foveal::pdfium
