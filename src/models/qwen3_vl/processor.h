#pragma once

#include <memory>

#include "layers/patch_embedding.h"
#include "models/common/processor_files.h"
#include "prompt/media_processor.h"

namespace foveal {

/// `config` is config.json.
std::unique_ptr<MediaProcessor> make_qwen3_vl_processor(const Config& config,
                                                        const ProcessorFiles& files,
                                                        const PatchShape& shape,
                                                        const ProcessorOptions& options,
                                                        int max_rows);

}  // namespace foveal
