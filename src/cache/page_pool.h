#pragma once

#include <vector>

#include "base/types.h"

namespace foveal {

struct PageCopy {
  PageId from = 0;
  PageId to = 0;
};

/// Reference counts for the KV cache's pages. A page without references is either free or idle. An
/// idle page still holds a cached prefix, and waits for eviction in LRU order.
class PagePool {
 public:
  /// `pages` includes the scratch page, which is never handed out.
  explicit PagePool(int pages);

  int held() const { return held_; }
  /// Free and idle pages together.
  int available() const { return static_cast<int>(pages_.size()) - 1 - held_; }
  bool is_held(PageId page) const { return pages_[page].references > 0; }
  bool has_free() const { return !free_.empty(); }
  /// Returns the next page to evict. There must be an idle page.
  PageId longest_idle() const;

  /// Takes a free page, with one reference.
  PageId allocate();
  /// The page must be held or idle.
  void retain(PageId page);
  void release(PageId page);

  /// Makes a held page idle instead of free once it is released.
  void keep(PageId page);
  /// Undoes `keep`. If the page is idle, it becomes free.
  void stop_keeping(PageId page);

 private:
  struct Page {
    int references = 0;
    bool kept = false;
    // The LRU list of idle pages is circular, with the scratch page as its sentinel.
    PageId older = kScratchPage;
    PageId newer = kScratchPage;
  };

  void leave_idle_ring(PageId page);

  std::vector<Page> pages_;
  std::vector<PageId> free_;
  int held_ = 0;
};

}  // namespace foveal
