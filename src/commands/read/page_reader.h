#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "commands/read/input_files.h"
#include "commands/read/read_options.h"
#include "media/document/document.h"

namespace foveal::cli {

/// One request of `foveal read`: a page, an image or a video.
struct PageTask {
  const InputFile* file = nullptr;
  size_t file_index = 0;
  std::string file_fingerprint;
  std::shared_ptr<const Document> document;  // Null for an image or a video.
  int page = 0;                              // An image is page 1. 0: a video, or the whole file.
};

struct PageResult {
  std::string text;
  std::string reasoning;
  std::string finish_reason;
  std::string error;      // If not empty, there is no text.
  bool ends_run = false;  // The error is not this page's own, so every other would meet it too.

  /// The result of a request that was refused with this message, which starts with `field`.
  static PageResult refused(std::string_view field, std::string_view message);
};

/// Runs the requests, in this process or on a server. Destroying it cancels those that are open.
class PageReader {
 public:
  /// Called once, from any thread.
  using Done = std::function<void(PageResult)>;

  virtual ~PageReader() = default;

  /// How many requests should be open now to keep the model busy.
  virtual int appetite() const = 0;

  /// It does not block.
  virtual void read(const PageTask& task, Done done) = 0;
};

/// Loads the model. `options` must outlive the result. Throws LoadError.
std::unique_ptr<PageReader> make_local_reader(const ReadOptions& options);

std::unique_ptr<PageReader> make_remote_reader(const ApiClient& server, const ReadOptions& options);

}  // namespace foveal::cli
