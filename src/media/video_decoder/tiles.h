#pragma once

namespace foveal {

/// Answers one request of media/image/tile_protocol.h. Throws std::runtime_error.
void decode_tiles();

}  // namespace foveal
