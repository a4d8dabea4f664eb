#pragma once

#include <memory>
#include <string>

#include "chat/request/field.h"
#include "server/api/responses/store.h"

namespace foveal {

/// `input` with each `item_reference` replaced by the output item of `caller`'s that it names; null
/// if it holds none. `remedy` says why an item may be missing. Throws RequestError.
std::shared_ptr<const Json> resolve_item_references(const Field& input, ResponseStore& store,
                                                    const std::string& caller,
                                                    std::string_view remedy);

}  // namespace foveal
