#include "cache/page_pool.h"

#include "base/error.h"

namespace foveal {

PagePool::PagePool(int pages) {
  FOVEAL_CHECK(pages > 0);
  pages_.resize(pages);
  for (PageId page = pages - 1; page > kScratchPage; --page) free_.push_back(page);
}

PageId PagePool::longest_idle() const {
  const PageId page = pages_[kScratchPage].newer;
  FOVEAL_CHECK(page != kScratchPage);
  return page;
}

PageId PagePool::allocate() {
  FOVEAL_CHECK(has_free());
  const PageId page = free_.back();
  free_.pop_back();
  pages_[page].references = 1;
  ++held_;
  return page;
}

void PagePool::retain(PageId page) {
  if (!is_held(page)) {
    FOVEAL_CHECK(pages_[page].kept);
    leave_idle_ring(page);
    ++held_;
  }
  ++pages_[page].references;
}

void PagePool::release(PageId page) {
  FOVEAL_CHECK(is_held(page));
  Page& state = pages_[page];
  if (--state.references > 0) return;
  --held_;
  if (!state.kept) {
    free_.push_back(page);
    return;
  }
  state.older = pages_[kScratchPage].older;
  state.newer = kScratchPage;
  pages_[state.older].newer = page;
  pages_[kScratchPage].older = page;
}

void PagePool::keep(PageId page) {
  FOVEAL_CHECK(is_held(page));
  pages_[page].kept = true;
}

void PagePool::stop_keeping(PageId page) {
  FOVEAL_CHECK(pages_[page].kept);
  pages_[page].kept = false;
  if (is_held(page)) return;
  leave_idle_ring(page);
  free_.push_back(page);
}

void PagePool::leave_idle_ring(PageId page) {
  const Page& state = pages_[page];
  pages_[state.older].newer = state.newer;
  pages_[state.newer].older = state.older;
}

}  // namespace foveal
