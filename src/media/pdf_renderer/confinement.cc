// PDFium opens font files as pages need them, so this process cannot give up opening files, as the
// video decoder does. Landlock limits which it may read, and a seccomp filter what else it may do.

#include "media/pdf_renderer/confinement.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "media/document/pdf_protocol.h"

namespace foveal {
namespace {

/// Lets go of the server's sockets.
void close_inherited_descriptors() {
  DIR* folder = opendir("/proc/self/fd");
  if (!folder) return;
  while (const dirent* entry = readdir(folder)) {
    const int number = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
    if (number > pdf_protocol::kFileDescriptor && number != dirfd(folder)) close(number);
  }
  closedir(folder);
}

// The toolchain's kernel headers are older than Landlock. Its numbers are alike on every processor.
void limit_reading(std::span<const char* const> folders) {
  constexpr long kCreateRuleset = 444;
  constexpr long kAddRule = 445;
  constexpr long kRestrictSelf = 446;
  constexpr int kPathBeneath = 1;
  constexpr uint64_t kEveryAccess = (1 << 13) - 1;
  constexpr uint64_t kReadFilesAndFolders = 1 << 2 | 1 << 3;
  struct [[gnu::packed]] Rule {
    uint64_t access;
    int32_t folder;
  };

  const auto rules =
      static_cast<int>(syscall(kCreateRuleset, &kEveryAccess, sizeof kEveryAccess, 0));
  if (rules < 0) return;
  for (const char* path : folders) {
    const Rule rule{kReadFilesAndFolders, open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)};
    if (rule.folder < 0) continue;
    syscall(kAddRule, rules, kPathBeneath, &rule, 0);
    close(rule.folder);
  }
  if (syscall(kRestrictSelf, rules, 0) != 0) {
    throw std::runtime_error("foveal-pdf cannot limit the files that it reads");
  }
  close(rules);
}

#ifdef __x86_64__
constexpr uint32_t kOwnArchitecture = AUDIT_ARCH_X86_64;
#else
constexpr uint32_t kOwnArchitecture = AUDIT_ARCH_AARCH64;
#endif

constexpr uint32_t kAllowedCalls[] = {
    SYS_read,         SYS_write,          SYS_pread64,         SYS_lseek,      SYS_close,
    SYS_fstat,        SYS_newfstatat,     SYS_statx,           SYS_getdents64, SYS_brk,
    SYS_mmap,         SYS_munmap,         SYS_mremap,          SYS_mprotect,   SYS_madvise,
    SYS_futex,        SYS_sched_yield,    SYS_getpid,          SYS_gettid,     SYS_getrandom,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,    SYS_exit,       SYS_exit_group,
    SYS_gettimeofday, SYS_clock_gettime,  SYS_restart_syscall,
#ifdef __x86_64__
    SYS_stat,         SYS_time,
#endif
};

/// Any other call fails with EPERM, and so does opening a file to change it.
void limit_system_calls() {
  const auto load = [](uint32_t offset) {
    return sock_filter{.code = BPF_LD | BPF_W | BPF_ABS, .k = offset};
  };
  const auto skip = [](uint16_t test, uint32_t value, uint8_t if_true, uint8_t if_false) {
    return sock_filter{static_cast<uint16_t>(BPF_JMP | test | BPF_K), if_true, if_false, value};
  };
  const sock_filter allow{.code = BPF_RET | BPF_K, .k = SECCOMP_RET_ALLOW};
  const sock_filter deny{.code = BPF_RET | BPF_K, .k = SECCOMP_RET_ERRNO | EPERM};

  std::vector<sock_filter> steps = {load(offsetof(seccomp_data, arch)),
                                    skip(BPF_JEQ, kOwnArchitecture, 1, 0), deny,
                                    load(offsetof(seccomp_data, nr))};
  for (const uint32_t call : kAllowedCalls) {
    steps.insert(steps.end(), {skip(BPF_JEQ, call, 0, 1), allow});
  }
  steps.insert(steps.end(), {skip(BPF_JEQ, SYS_openat, 0, 3), load(offsetof(seccomp_data, args[2])),
                             skip(BPF_JSET, O_ACCMODE | O_CREAT | O_TRUNC, 1, 0), allow, deny});
  const sock_fprog filter{static_cast<uint16_t>(steps.size()), steps.data()};
  // EINVAL comes from a kernel or an emulator that has no filters.
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0 && errno != EINVAL) {
    throw std::runtime_error("foveal-pdf cannot limit its system calls");
  }
}

}  // namespace

void confine_to_reading(std::span<const char* const> folders) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  close_inherited_descriptors();
  const rlimit none{};
  if (setrlimit(RLIMIT_CORE, &none) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) {
    throw std::runtime_error("foveal-pdf cannot lower its own limits");
  }
  limit_reading(folders);
  limit_system_calls();
}

}  // namespace foveal
