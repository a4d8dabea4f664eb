#include "server/api/reply_writer.h"

#include <utility>

#include "server/api/openai/reply_format.h"

namespace foveal {
namespace {

class ChunkWriter : public ReplyWriter {
 public:
  explicit ChunkWriter(std::unique_ptr<ReplyFormat> format) : format_(std::move(format)) {}

  std::string whole(const Reply& reply) override { return format_->whole(reply); }

  std::string events(ChoiceDelta delta, const PreparedPrompt& prompt) override {
    return format_->events(std::move(delta), prompt);
  }

  std::string closing_events(const Usage& usage) override {
    return format_->usage_event(usage) + kDone;
  }

  std::string error_events(const ApiError& error) override {
    return "data: " + error.json() + "\n\n" + kDone;
  }

 private:
  static constexpr const char* kDone = "data: [DONE]\n\n";

  std::unique_ptr<ReplyFormat> format_;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_chunk_writer(std::unique_ptr<ReplyFormat> format) {
  return std::make_unique<ChunkWriter>(std::move(format));
}

}  // namespace foveal
