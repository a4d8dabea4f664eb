// In place of report_file.cc for the video decoder, which closes its descriptors and gives up the
// right to open more. It maps a file of zeros before `main`, and copies its report into that.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr size_t kReportBytes = 1 << 16;
char* report = nullptr;
std::atomic<size_t> written = 0;

[[gnu::constructor]] void map_report() {
  char path[] = FOVEAL_REPORTS "/confined.XXXXXX";
  const int file = mkostemp(path, O_CLOEXEC);
  if (file < 0) return;  // Outside a run of the tests there is no such folder.
  void* mapping = ftruncate(file, kReportBytes) == 0
                      ? mmap(nullptr, kReportBytes, PROT_WRITE, MAP_SHARED, file, 0)
                      : MAP_FAILED;
  if (mapping == MAP_FAILED) dprintf(file, "cannot map this file, so reports would be lost\n");
  if (mapping != MAP_FAILED) report = static_cast<char*>(mapping);
  close(file);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

// Naming functions and finding leaks both need to open files.
const char* __asan_default_options() { return "symbolize=0:detect_leaks=0"; }
const char* __ubsan_default_options() { return "print_stacktrace=1"; }
const char* __tsan_default_options() { return "symbolize=0:atexit_sleep_ms=0"; }

// FFmpeg's threads order their work by atomics, which go unseen since it is not instrumented.
const char* __tsan_default_suppressions() {
  return "called_from_lib:libavcodec.so\ncalled_from_lib:libavutil.so\n";
}

void __sanitizer_on_print(const char* text) {
  for (; report != nullptr && *text != '\0'; ++text) {
    if (const size_t at = written++; at < kReportBytes) report[at] = *text;
  }
}
}
// NOLINTEND(bugprone-reserved-identifier)
