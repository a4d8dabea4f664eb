#include "commands/doctor/doctor_command.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <vector>

#include "base/system.h"
#include "cli/help.h"
#include "cli/serve_options.h"
#include "commands/doctor/checkpoint_checks.h"
#include "commands/doctor/sample_requests.h"
#include "engine/device.h"
#include "engine/device_choice.h"
#include "engine/load_observer.h"

namespace foveal::cli {
namespace {

constexpr std::string_view kDoctorUsage = R"(Usage: foveal doctor MODEL [flags]

Checks this machine and MODEL, a folder or a hub id: the driver and libraries, the
config, tokenizer and template, every tensor, memory, each kernel and a short
generation. It takes the flags of `foveal serve`, but opens no port. The exit
status is 1 if it finds a problem. --help=WORD shows one group or flag.
)";

/// What the stages of a load found. Of each op it keeps the worst finding on each kind of device.
class LoadRecord final : public LoadObserver {
 public:
  void on_dry_run(const DryRun& dry_run, uint64_t needed_bytes, uint64_t usable_bytes) override {
    const std::lock_guard lock(mutex_);
    room_ = {dry_run.weight_bytes, needed_bytes, usable_bytes};
  }

  void on_kernels(const Backend::Traits& traits, std::span<const KernelFinding> findings) override {
    const std::lock_guard lock(mutex_);
    const std::string name = fmt::format("{} in {}", traits.name, name_of(traits.model_type));
    auto device = std::ranges::find(devices_, name, &Device::name);
    if (device == devices_.end()) device = devices_.insert(device, {name});
    for (const KernelFinding& finding : findings) {
      const auto known = std::ranges::find(device->findings, finding.op, &KernelFinding::op);
      if (known == device->findings.end()) {
        device->findings.push_back(finding);
      } else if (finding.error > known->error) {
        *known = finding;
      }
    }
  }

  void print(DoctorReport& report, bool has_tensors) const {
    if (room_ && has_tensors) report.pass("Every tensor is there, with its shape and type");
    for (const Device& device : devices_) {
      report.begin("Kernels on " + device.name);
      for (const KernelFinding& finding : device.findings) {
        if (finding.fault.empty()) {
          report.pass(fmt::format("{}: {:.0f}% of the tolerance", finding.op, 100 * finding.error));
        } else {
          report.fail(
              fmt::format("{}: {}; update the driver and libraries, and please report this line",
                          finding.op, finding.fault));
        }
      }
    }
    if (!room_) return;
    report.begin("Memory and loading");
    if (room_->needed_bytes > room_->usable_bytes) return;
    report.pass(fmt::format("The model needs {}, of which {} are weights, and {} is available",
                            format_bytes(room_->needed_bytes), format_bytes(room_->weight_bytes),
                            format_bytes(room_->usable_bytes)));
  }

 private:
  struct Room {
    uint64_t weight_bytes;
    uint64_t needed_bytes;
    uint64_t usable_bytes;
  };

  struct Device {
    std::string name;
    std::vector<KernelFinding> findings;
  };

  std::mutex mutex_;
  std::optional<Room> room_;
  std::vector<Device> devices_;
};

class Doctor {
 public:
  explicit Doctor(ServeOptions options) : options_(std::move(options)) {
    options_.api.api_keys.clear();
  }

  int run() {
    log::set_level(options_.log_level);
    report_.begin("Machine");
    const bool has_device = check_machine();
    report_.begin("Checkpoint");
    const bool can_load = check_checkpoint();
    if (has_device && can_load) {
      check_load();
    } else {
      report_.skip("Shapes, kernels, memory and generation, until that is mended");
    }
    return report_.finish();
  }

 private:
  /// False if the device that the flags name cannot be used.
  bool check_machine() {
    const MemoryInfo memory = host_memory();
    report_.pass(fmt::format("foveal " FOVEAL_VERSION " on {} cores, with {} of {} free",
                             usable_cores(), format_bytes(memory.free_bytes),
                             format_bytes(memory.total_bytes)));
    if (options_.engine.device == Device::kCpu) return true;
    for (const std::string& line : describe_gpus()) report_.pass(line);
    const std::optional<GpuObstacle> obstacle = find_gpu_obstacle();
    return report_.attempt([&] {
      if (takes_gpus(options_.engine, obstacle)) return;
      report_.warn(fmt::format("The model will run on the CPU: {}", obstacle->cause));
    });
  }

  /// False if a load would only repeat an error.
  bool check_checkpoint() {
    const EngineOptions& engine = options_.engine;
    std::optional<ModelFiles> files;
    DType model_type{};
    if (!report_.attempt([&] {
          files.emplace(open_model_files(engine));
          model_type = model_type_of(engine, files->config);
          report_.pass(fmt::format("{} holds a model of type {}", files->folder.string(),
                                   quote(files->config.text("model_type"))));
        })) {
      return false;
    }
    bool sound = report_.attempt([&] { check_tokenizer(*files, report_); });
    sound &= report_.attempt([&] { check_template(*files, engine, report_); });
    if (engine.dummy_weights) {
      report_.skip("The weights, which --load-format dummy replaces");
      return sound;
    }
    std::vector<StoredTensor> tensors;
    if (!report_.attempt([&] { tensors = list_tensors(*files, true); })) return false;
    report_.attempt([&] { check_values(tensors, model_type, report_); });
    return sound;
  }

  void check_load() {
    // The report says what the log would. The checks before this one kept the log on, to show the
    // progress of a download.
    ServeOptions options = options_;
    if (options.log_level == log::Level::kInfo) options.log_level = log::Level::kWarning;
    LoadRecord record;
    options.engine.observer = &record;
    std::unique_ptr<Engine> engine;
    std::string error;
    try {
      engine = load_engine(options);
    } catch (const std::exception& thrown) {
      error = thrown.what();
    }
    record.print(report_, !options.engine.dummy_weights);
    if (!engine) return report_.fail(error);
    report_.pass(
        fmt::format("It loads, with a context of up to {} tokens", engine->info().max_model_len));
    if (engine->info().end_tokens.empty()) {
      report_.warn(
          "No file names a token that ends a reply, so every reply runs to max_tokens; add "
          "eos_token_id to generation_config.json");
    }
    report_.begin("Generation");
    report_.attempt([&] { run_sample_requests(*engine, options, report_); });
  }

  ServeOptions options_;
  DoctorReport report_;
};

}  // namespace

int run_doctor(std::span<const std::string> words) {
  Command command = serve_command();
  command.name = "doctor";
  command.usage = kDoctorUsage;
  if (printed_help(command, words)) return EXIT_SUCCESS;
  return Doctor(to_serve_options(Settings(command, words, read_environment()))).run();
}

}  // namespace foveal::cli
