#include "commands/doctor/checkpoint_checks.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "base/system.h"
#include "checkpoint/tensor_scan.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal::cli {
namespace {

/// Of each kind of fault, so many tensors are named.
constexpr size_t kMostNamedTensors = 10;

std::string name_and_file(const StoredTensor& tensor) {
  return fmt::format("tensor {} in {}", quote(tensor.name, 200), tensor.file->path().string());
}

/// NVFP4's scale for a whole matrix is often above float16's range, and is never rounded.
bool stays_float32(const StoredTensor& tensor) { return tensor.name.ends_with("_global_scale"); }

std::vector<std::string> abridged(std::vector<std::string> lines, std::string_view alike) {
  if (const size_t count = lines.size(); count > kMostNamedTensors) {
    lines.resize(kMostNamedTensors);
    lines.push_back(fmt::format("{} more tensors {}", count - kMostNamedTensors, alike));
  }
  return lines;
}

}  // namespace

void check_tokenizer(const ModelFiles& files, DoctorReport& report) {
  constexpr std::string_view kText = "Hello, world! Grüße, 世界 🙂\n\t12345";
  const Tokenizer tokenizer(files.text_folder);
  const std::string path = (files.text_folder / "tokenizer.json").string();
  const std::string again = tokenizer.decode(tokenizer.encode(kText, false), false);
  if (again == kText) {
    report.pass(fmt::format("The tokenizer has {} tokens, and text comes back from them unchanged",
                            tokenizer.size()));
  } else {
    report.warn(fmt::format("{} turns {} into {}; check that it is the model's own", path,
                            quote(kText), quote(again)));
  }
  if (const int rows = files.family->vocabulary_size(); tokenizer.size() > rows) {
    report.warn(fmt::format(
        "{} has {} tokens but the model only {}, so a prompt with one of the rest is refused; "
        "check that both belong to one model",
        path, tokenizer.size(), rows));
  }
}

void check_template(const ModelFiles& files, const EngineOptions& options, DoctorReport& report) {
  if (ChatTemplate::load(files.text_folder, options.chat_template, {})) {
    report.pass("The chat template parses");
  } else {
    report.warn(fmt::format(
        "{} has no chat template, so only completions work; pass one with --chat-template",
        files.text_folder.string()));
  }
}

void check_values(const std::vector<StoredTensor>& tensors, DType model_type,
                  DoctorReport& report) {
  const std::vector<TensorValues> values = scan_tensors(tensors);
  std::vector<std::string> damaged;
  std::vector<std::string> too_large;
  std::vector<std::string> blank;
  std::set<const File*> files;
  uint64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const StoredTensor& tensor = tensors[i];
    const TensorValues& found = values[i];
    if (files.insert(tensor.file.get()).second) bytes += tensor.file->size();
    if (found.non_finite > 0) {
      damaged.push_back(fmt::format(
          "{} has NaN or infinity in {} of its {} values, first at index {}; download the file "
          "again, or make the checkpoint anew",
          name_and_file(tensor), found.non_finite, found.count, found.first_non_finite));
    } else if (found.has_negative && tensor.name.ends_with("_scale_inv")) {
      damaged.push_back(
          fmt::format("{} has a negative FP8 scale; download the file again, or quantize anew",
                      name_and_file(tensor)));
    } else if (std::isinf(rounded_to(model_type, found.largest)) && !stays_float32(tensor)) {
      too_large.push_back(
          fmt::format("{} has a value of size {:g}, which {} cannot hold; pass another --dtype",
                      name_and_file(tensor), found.largest, name_of(model_type)));
    } else if (found.count > 0 && found.largest == 0 && tensor.shape.size() > 1) {
      blank.push_back(fmt::format(
          "{} is all zeros, as after an interrupted copy; compare the file with its source",
          name_and_file(tensor)));
    }
  }
  if (damaged.empty() && too_large.empty()) {
    report.pass(fmt::format("{} tensors in {} file{} of {} hold only finite values", tensors.size(),
                            files.size(), files.size() == 1 ? "" : "s", format_bytes(bytes)));
  }
  for (const std::string& line : abridged(damaged, "are damaged")) report.fail(line);
  for (const std::string& line : abridged(too_large, "have such values")) report.fail(line);
  for (const std::string& line : abridged(blank, "are all zeros")) report.warn(line);
}

}  // namespace foveal::cli
