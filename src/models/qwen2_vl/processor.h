#pragma once

#include <memory>

#include "models/common/processor_files.h"
#include "models/qwen2_vl/vision.h"
#include "prompt/media_processor.h"

namespace foveal {

/// `config` is config.json.
std::unique_ptr<MediaProcessor> make_qwen2_vl_processor(const Config& config,
                                                        const ProcessorFiles& files,
                                                        const Qwen2VlVisionConfig& tower,
                                                        const ProcessorOptions& options,
                                                        int max_rows);

}  // namespace foveal
