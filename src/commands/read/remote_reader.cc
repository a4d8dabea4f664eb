#include <atomic>
#include <mutex>
#include <utility>

#include "base/sha256.h"
#include "base/worker_pool.h"
#include "commands/client/attachment.h"
#include "commands/read/page_reader.h"
#include "server/api/json_writer.h"

namespace foveal::cli {
namespace {

constexpr int kUsualConnections = 128;
constexpr int kTriesWhileBusy = 8;

/// A document goes to the server once, with the first of its pages. Later pages name it by uuid.
struct Upload {
  std::mutex mutex;  // Held until the server has the file.
  std::string uuid;  // Empty until then.
};

/// `url` may be empty beside a uuid.
std::string page_part(std::string_view url, std::string_view uuid, int page) {
  std::string part;
  JsonWriter json(part);
  json.begin_object().key("type").text("file").key("file").begin_object();
  if (!url.empty()) json.key("file_data").text(url);
  json.end_object().key("uuid").text(uuid).key("pages").integer(page).end_object();
  return part;
}

class RemoteReader final : public PageReader {
 public:
  RemoteReader(const ApiClient& server, const ReadOptions& options)
      : server_(&server),
        options_(&options),
        connections_(options.max_inflight.value_or(kUsualConnections)),
        threads_("foveal-ask", connections_) {}

  ~RemoteReader() override { closing_ = true; }

  int appetite() const override { return connections_; }

  void read(const PageTask& task, Done done) override {
    if (task.file != std::exchange(last_file_, task.file)) upload_ = std::make_shared<Upload>();
    // The server draws the page, so the thread keeps no hold on the document.
    threads_.post([this, file = task.file, page = task.document ? task.page : 0, upload = upload_,
                   done = std::move(done)] {
      if (!closing_) done(result_for(*file, page, *upload));
    });
  }

 private:
  /// An error of the server or of the connection, unlike a refusal of the page, ends the run.
  PageResult result_for(const InputFile& file, int page, Upload& upload) const {
    try {
      if (page > 0) return read_page(file.path, page, upload);
      const auto kind = file.is_video ? AttachmentKind::kVideo : AttachmentKind::kImage;
      return ask(media_part(file_as_data_url(file.path, kind), kind));
    } catch (const ApiRefusal& refusal) {
      const int status = refusal.status();
      if (status != 400 && status != 413 && status != 422 && status != 500) {
        return {.error = refusal.what(), .ends_run = true};
      }
      return PageResult::refused(refusal.field(), refusal.reason());
    } catch (const LoadError& unreadable) {
      return {.error = unreadable.what()};
    } catch (const std::exception& error) {
      return {.error = error.what(), .ends_run = true};
    }
  }

  PageResult read_page(const std::filesystem::path& path, int page, Upload& upload) const {
    std::unique_lock lock(upload.mutex);
    if (const std::string uuid = upload.uuid; !uuid.empty()) {
      lock.unlock();
      try {
        return ask(page_part("", uuid, page));
      } catch (const ApiRefusal& refusal) {
        if (refusal.reason().find(uuid) == std::string::npos) throw;
      }
      lock.lock();  // The server has dropped the file, or another one behind its address has it.
    }
    const std::string url = file_as_data_url(path, AttachmentKind::kFile);
    const std::string uuid = to_hex(Sha256().add_bytes(url).finish());
    return ask(page_part(url, uuid, page), [&] {
      if (!lock.owns_lock()) return;
      upload.uuid = uuid;
      lock.unlock();
    });
  }

  /// `on_chunk` is called for each chunk of the reply.
  PageResult ask(std::string_view part, const std::function<void()>& on_chunk = [] {}) const {
    const std::string body = options_->request_body(part, true);
    const auto cancelled = [this] { return closing_.load(); };
    for (int tries = 1;; ++tries) {
      PageResult result;
      try {
        server_->stream(
            "chat/completions", body,
            [&](const Field& chunk) {
              on_chunk();
              add_chunk(chunk, result);
            },
            cancelled);
      } catch (const ApiRefusal& refusal) {
        const bool is_busy = refusal.status() == 429 || refusal.status() == 503;
        if (!is_busy || tries == kTriesWhileBusy) throw;
        net::back_off(tries, cancelled);
        continue;
      }
      if (result.finish_reason.empty() || result.finish_reason == "abort") {
        throw Error("the server ended a reply early");
      }
      return result;
    }
  }

  static void add_chunk(const Field& chunk, PageResult& result) {
    if (!chunk["choices"] || chunk["choices"].size() == 0) return;
    const Field choice = chunk["choices"].item(0);
    result.text += choice["delta"]["content"].optional_text().value_or("");
    result.reasoning += choice["delta"]["reasoning"].optional_text().value_or("");
    result.finish_reason += choice["finish_reason"].optional_text().value_or("");
  }

  const ApiClient* server_;
  const ReadOptions* options_;
  const int connections_;
  const InputFile* last_file_ = nullptr;  // A file's pages are asked for one after another.
  std::shared_ptr<Upload> upload_;
  std::atomic<bool> closing_ = false;
  WorkerPool threads_;
};

}  // namespace

std::unique_ptr<PageReader> make_remote_reader(const ApiClient& server,
                                               const ReadOptions& options) {
  return std::make_unique<RemoteReader>(server, options);
}

}  // namespace foveal::cli
