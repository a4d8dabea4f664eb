#include "media/pdf_renderer/pdf_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <stdexcept>
#include <utility>

#include "media/pdf_renderer/fonts.h"

namespace foveal {
namespace {

using namespace pdfium;
using pdf_protocol::Status;

std::u16string text_layer_of(Page* page) {
  TextPage* layer = FPDFText_LoadPage(page);
  if (!layer) return {};
  // A character may take two units, and a null ends them.
  const int count = std::clamp<int>(FPDFText_CountChars(layer), 0, pdf_protocol::kMaxTextUnits / 2);
  std::u16string text(2 * count + 1, u'\0');
  text.resize(std::clamp(FPDFText_GetText(layer, 0, count, text.data()) - 1, 0, 2 * count));
  FPDFText_ClosePage(layer);
  return text;
}

}  // namespace

pdf_protocol::FileReply PdfFile::open() {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || std::cmp_less(status.st_size, start_)) {
    throw std::runtime_error("the file cannot be read");
  }
  access_ = {
      .size = status.st_size - start_,
      .read = [](void* self, unsigned long offset, unsigned char* to, unsigned long size) -> int {
        return static_cast<const PdfFile*>(self)->read(offset, to, size);
      },
      .context = this};
  pdf_ = FPDF_LoadCustomDocument(&access_, nullptr);
  const unsigned long error = pdf_ ? 0 : FPDF_GetLastError();
  if (error == kPasswordError) return {Status::kNeedsPassword};
  if (error == kSecurityError) return {Status::kOtherEncryption};
  if (is_cut_off()) return {Status::kCutOff};
  if (!pdf_) return {Status::kDamaged};

  const int form_type = FPDF_GetFormType(pdf_);
  if (form_type == kDynamicXfaForms) return {Status::kXfaForm};
  if (form_type != kNoForms) forms_ = FPDFDOC_InitFormFillEnvironment(pdf_, &callbacks_);
  return {.pages = FPDF_GetPageCount(pdf_)};
}

bool PdfFile::read(uint64_t offset, void* to, size_t bytes) const {
  const ssize_t got = pread(descriptor_, to, bytes, static_cast<off_t>(start_ + offset));
  return std::cmp_equal(got, bytes);
}

// PDFium makes what it can of a file that ends early, and draws the pages that lost their content
// blank. A whole file has no object after its last trailer.
bool PdfFile::is_cut_off() const {
  constexpr uint64_t kTailBytes = 256 << 10;
  std::string tail(std::min<uint64_t>(access_.size, kTailBytes), '\0');
  if (!read(access_.size - tail.size(), tail.data(), tail.size())) return true;
  const size_t after_mark = std::max(tail.rfind("%%EOF") + 1, tail.rfind("trailer") + 1);
  if (after_mark > 0) return tail.find(" 0 obj", after_mark) != tail.npos;
  return !pdf_ || !FPDF_DocumentHasValidCrossReferenceTable(pdf_);
}

pdf_protocol::PageReply PdfFile::measure(int index) const {
  SizeInPoints size;
  if (!FPDF_GetPageSizeByIndexF(pdf_, index, &size)) return {Status::kDamaged};
  return {.width_pt = size.width, .height_pt = size.height};
}

pdf_protocol::PageReply PdfFile::draw(const pdf_protocol::PageRequest& request,
                                      std::vector<uint8_t>& rgb, std::u16string& text) const {
  const auto [index, width, height] = request;
  Page* page = FPDF_LoadPage(pdf_, index);
  if (!page) return {Status::kDamaged};
  if (forms_) FORM_OnAfterLoadPage(page, forms_);

  constexpr uint8_t kWhite = 255;
  rgb.assign(size_t{3} * width * height, kWhite);
  Bitmap* bitmap = FPDFBitmap_CreateEx(width, height, kBgr, rgb.data(), 3 * width);
  if (!bitmap) throw std::bad_alloc();
  FPDF_RenderPageBitmap(bitmap, page, 0, 0, width, height, 0, kWithAnnotations);
  if (forms_) FPDF_FFLDraw(forms_, bitmap, page, 0, 0, width, height, 0, kWithAnnotations);
  FPDFBitmap_Destroy(bitmap);
  for (uint8_t *pixel = rgb.data(), *end = pixel + rgb.size(); pixel != end; pixel += 3) {
    if (pixel[0] != pixel[2]) std::swap(pixel[0], pixel[2]);
  }

  text = text_layer_of(page);
  if (forms_) FORM_OnBeforeClosePage(page, forms_);
  FPDF_ClosePage(page);
  return {.text_units = static_cast<uint32_t>(text.size()), .lacks_cjk_font = lacks_cjk_font()};
}

}  // namespace foveal
