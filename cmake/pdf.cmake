# foveal-pdf, the only program that links PDFium (env/pdfium.txt).
get_filename_component(pdfium_folder "${FOVEAL_ENV}/../pdfium/pypdfium2_raw" ABSOLUTE)
file(GLOB pdf_sources CONFIGURE_DEPENDS src/media/pdf_renderer/*.cc)
add_executable(foveal-pdf ${pdf_sources})
target_include_directories(foveal-pdf PRIVATE src)
target_link_libraries(foveal-pdf PRIVATE "${pdfium_folder}/libpdfium.so")
