#pragma once

#include <memory>
#include <string>

#include "chat/output/reply.h"
#include "server/api/errors.h"

namespace foveal {

class ReplyFormat;

/// Writes one reply in one protocol: either `whole`, or as server-sent events from the other calls.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual std::string whole(const Reply& reply) = 0;

  virtual std::string opening_events(const PreparedPrompt& /*prompt*/) { return {}; }
  virtual std::string events(ChoiceDelta delta, const PreparedPrompt& prompt) = 0;

  /// One of these two ends a stream.
  virtual std::string closing_events(const Usage& usage) = 0;
  virtual std::string error_events(const ApiError& error) = 0;
};

/// For the two completion routes, whose streams are chunks that end with `[DONE]`.
std::unique_ptr<ReplyWriter> make_chunk_writer(std::unique_ptr<ReplyFormat> format);

}  // namespace foveal
