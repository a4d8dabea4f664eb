# foveal-video, the only program that links libav (env/video.in). It links nothing of the server's,
# so that the libraries of the two environments never meet in one process.
get_filename_component(video_env "${FOVEAL_ENV}/../video" ABSOLUTE)
file(GLOB video_sources CONFIGURE_DEPENDS src/media/video_decoder/*.cc)
add_executable(foveal-video ${video_sources})
target_include_directories(foveal-video PRIVATE src)
target_include_directories(foveal-video SYSTEM PRIVATE "${video_env}/include")
target_link_directories(foveal-video BEFORE PRIVATE "${video_env}/lib")
target_link_libraries(foveal-video PRIVATE avformat avcodec swscale avutil)
