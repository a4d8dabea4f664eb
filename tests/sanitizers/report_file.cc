// Linked into the programs of a sanitizer build, so that each report becomes a file in one folder,
// whatever a program's environment holds, and whether or not anyone reads its output or its status.

#define FOVEAL_TO_FILE        \
  "log_path='" FOVEAL_REPORTS \
  "/report':log_exe_name=1:"  \
  "external_symbolizer_path='" FOVEAL_SYMBOLIZER "':handle_abort=1:allocator_may_return_null=1"

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

const char* __asan_default_options() { return FOVEAL_TO_FILE; }
const char* __ubsan_default_options() { return "print_stacktrace=1"; }
const char* __tsan_default_options() { return FOVEAL_TO_FILE ":atexit_sleep_ms=0"; }
}
// NOLINTEND(bugprone-reserved-identifier)
