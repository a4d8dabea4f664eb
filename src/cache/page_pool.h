#pragma once

#include <vector>

#include "base/types.h"

namespace foveal {

struct PageCopy {
  PageId from = 0;
  PageId to = 0;
};

/// Reference counts for the arena's pages. A page that nobody holds is free, or else idle: its
/// contents are being kept, and it queues for eviction in the order of release.
class PagePool {
 public:
  /// `pages` includes the scratch page, which is never handed out.
  explicit PagePool(int pages);

  int held() const { return held_; }
  /// Free and idle pages together.
  int available() const { return static_cast<int>(pages_.size()) - 1 - held_; }
  bool is_held(PageId page) const { return pages_[page].references > 0; }
  bool has_free() const { return !free_.empty(); }
  /// There must be one.
  PageId longest_idle() const;

  /// Takes a free page, with one reference.
  PageId allocate();
  /// The page must be held or idle.
  void retain(PageId page);
  void release(PageId page);

  /// Makes a held page idle instead of free once it is released.
  void keep(PageId page);
  /// Undoes `keep`, which frees an idle page.
  void stop_keeping(PageId page);

 private:
  struct Page {
    int references = 0;
    bool kept = false;
    // Idle pages form a ring through the scratch page.
    PageId older = kScratchPage;
    PageId newer = kScratchPage;
  };

  void leave_idle_ring(PageId page);

  std::vector<Page> pages_;
  std::vector<PageId> free_;
  int held_ = 0;
};

}  // namespace foveal
