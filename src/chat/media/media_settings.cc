#include "chat/media/media_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "chat/media/clip.h"

namespace foveal {
namespace {

constexpr const char* kProcessorKwargs = "mm_processor_kwargs";
constexpr const char* kIoKwargs = "media_io_kwargs";

/// A member of a part that is a media setting. Any other member is the template's, or is `detail`.
struct PartKey {
  enum class Reader { kProcessor, kIo, kPdf, kResize };

  std::string_view name;
  Reader reader = Reader::kProcessor;
  std::optional<Part::Kind> only_for;
  std::string_view read_as;  // For qwen_vl_utils' spellings.
};

constexpr PartKey kPartKeys[] = {
    {"fps", PartKey::Reader::kProcessor, Part::Kind::kVideo},
    {"num_frames", PartKey::Reader::kProcessor, Part::Kind::kVideo},
    {"do_sample_frames", PartKey::Reader::kProcessor, Part::Kind::kVideo},
    {"nframes", PartKey::Reader::kProcessor, Part::Kind::kVideo, "num_frames"},
    {"total_pixels", PartKey::Reader::kProcessor, Part::Kind::kVideo, "max_pixels"},
    {"do_pan_and_scan", PartKey::Reader::kProcessor, Part::Kind::kImage},
    {"do_image_splitting", PartKey::Reader::kProcessor, Part::Kind::kImage},
    {"sample_fps", PartKey::Reader::kIo, Part::Kind::kVideo, "fps"},
    {"min_frames", PartKey::Reader::kIo, Part::Kind::kVideo},
    {"max_frames", PartKey::Reader::kIo, Part::Kind::kVideo},
    {"max_duration", PartKey::Reader::kIo, Part::Kind::kVideo},
    {"frames_indices", PartKey::Reader::kIo, Part::Kind::kVideo},
    {"total_num_frames", PartKey::Reader::kIo, Part::Kind::kVideo},
    {"duration", PartKey::Reader::kIo, Part::Kind::kVideo},
    {"rgba_background_color", PartKey::Reader::kIo, Part::Kind::kImage},
    {"convert_to_srgb", PartKey::Reader::kIo, Part::Kind::kImage},
    {"animation_as_video", PartKey::Reader::kIo, Part::Kind::kImage},
    {"frames_as_images", PartKey::Reader::kIo, Part::Kind::kVideo},
    {"max_filesize_mb", PartKey::Reader::kIo},
    {"dpi", PartKey::Reader::kPdf, Part::Kind::kImage},
    {"pages", PartKey::Reader::kPdf, Part::Kind::kImage},
    {"resized_width", PartKey::Reader::kResize},
    {"resized_height", PartKey::Reader::kResize}};

/// Whether a name is among those that processors and their clients use. The processor's parser
/// then honours it, or refuses it by name.
bool looks_like_processor_key(std::string_view name) {
  constexpr std::string_view kNames[] = {
      "size",           "resample",       "image_mean", "image_std",
      "rescale_factor", "video_start",    "video_end",  "start_offset",
      "end_offset",     "video_metadata", "crop"};
  constexpr std::string_view kStarts[] = {"do_", "min_", "max_", "pan_and_scan_", "crop_"};
  constexpr std::string_view kEnds[] = {"_pixels", "_frames",    "_fps",       "_kwargs",
                                        "_edge",   "patch_size", "merge_size", "image_size"};
  return std::ranges::count(kNames, name) > 0 ||
         std::ranges::any_of(kStarts, [&](auto start) { return name.starts_with(start); }) ||
         std::ranges::any_of(kEnds, [&](auto end) { return name.ends_with(end); });
}

/// What is written on one part, in the form of a request's keyword arguments.
class PartSettings {
 public:
  explicit PartSettings(const Part& part) : part_(&part) {
    if (!part.source) return;
    const Field source(*part.source, part.field);
    read_members(source);
    for (const char* holder : {"image_url", "video_url", "file", "source", kProcessorKwargs}) {
      if (source[holder].is_object()) read_members(source[holder]);
    }
    if (const Field io = source[kIoKwargs]) {
      for (const auto& [name, value] : io[kind()].members()) put(io_, name, value);
      for (const auto& [name, value] : io["pdf"].members()) put(pdf_, name, value);
    }
  }

  /// The place of the first setting; empty if there is none.
  const std::string& first_path() const { return first_path_; }

  const Json& io() const { return io_; }

  void lay_over(MediaSettings& settings) const {
    const std::string& field = part_->field;
    ProcessorOptions own = parse_processor_options(processor_, field);
    own.video_max_is_total = has_total_pixels_;
    settings.processing = settings.processing.with(own);
    if (own.fps || own.num_frames) {  // They replace the request's, however it gave them.
      settings.video.num_frames.reset();
      const bool is_list = is_frame_list(part_->content);  // Its `fps` may only state its rate.
      if (!is_list) settings.video.fps.reset();
      if (own.num_frames || !is_list) {
        settings.processing.do_sample_frames = own.do_sample_frames.value_or(true);
      }
    }
    apply_media_io_kwargs({{kind(), io_}}, field, settings.decoding, settings.video);
    limit_file_sizes(Field(Json{{kind(), io_}}, field), settings.file_sizes);
    apply_pdf_kwargs(Field(pdf_, field), settings.pdf);
    if (!resize_.empty()) settings.resized = resized_size(settings.decoding.max_pixels);
    const Json written = Json::array({processor_, io_, pdf_, resize_, has_total_pixels_});
    settings.digest = Sha256().add(settings.digest).add_bytes(Field(written, "").dump()).finish();
  }

 private:
  const char* kind() const { return part_->kind == Part::Kind::kImage ? "image" : "video"; }

  Json& settings_for(PartKey::Reader reader) {
    using enum PartKey::Reader;
    if (reader == kProcessor) return processor_;
    if (reader == kIo) return io_;
    return reader == kPdf ? pdf_ : resize_;
  }

  void read_members(const Field& holder) {
    for (const auto& [name, value] : holder.members()) {
      if (!value || name == kProcessorKwargs || name == kIoKwargs) continue;
      const PartKey* key = std::ranges::find(kPartKeys, name, &PartKey::name);
      if (key == std::end(kPartKeys)) {
        if (looks_like_processor_key(name) || holder.path().ends_with(kProcessorKwargs)) {
          put(processor_, name, value);
        }
        continue;
      }
      if (key->only_for.value_or(part_->kind) != part_->kind) {
        throw bad_value(value.path(), "is no setting for this {}; leave it out", kind());
      }
      has_total_pixels_ |= name == "total_pixels";
      put(settings_for(key->reader), key->read_as.empty() ? name : key->read_as, value);
    }
  }

  void put(Json& to, std::string_view name, const Field& value) {
    constexpr size_t kMostSettings = 64;  // An object is searched member by member.
    if (!value) return;
    if (to.size() >= kMostSettings) throw bad_value(part_->field, "has too many media settings");
    Json& entry = to[std::string(name)];
    if (!entry.is_null() && entry != *value.json()) {
      throw bad_value(value.path(), "sets {} to another value than the part already has; give one",
                      quote(name));
    }
    entry = *value.json();
    if (first_path_.empty()) first_path_ = value.path();
  }

  ImageSize resized_size(int64_t max_pixels) const {
    constexpr int kLongestSide = 1 << 16;
    const Field sides(resize_, part_->field);
    const auto side = [&](const char* name) {
      const Field value = sides[name];
      if (!value) throw bad_value(value.path(), "is missing; give both sides, or neither");
      if (value.integer() < 1 || value.integer() > kLongestSide) {
        throw bad_value(value.path(), "must be from 1 to {}", kLongestSide);
      }
      return value.integer();
    };
    const ImageSize size{side("resized_width"), side("resized_height")};
    if (int64_t{size.width} * size.height > max_pixels) {
      throw bad_value(sides["resized_width"].path(),
                      "makes {}x{}, over the limit of {} pixels; lower it, or raise "
                      "VLLM_MAX_IMAGE_PIXELS",
                      size.width, size.height, max_pixels);
    }
    return size;
  }

  const Part* part_;
  Json processor_ = Json::object();
  Json io_ = Json::object();
  Json pdf_ = Json::object();
  Json resize_ = Json::object();
  bool has_total_pixels_ = false;
  std::string first_path_;
};

/// Any client may send `detail`, since it can only lessen the work. Its other values ask for the
/// model's usual size.
bool asks_for_low_detail(const Part& part) {
  if (!part.source) return false;
  const Field source(*part.source, part.field);
  const auto says_low = [](const Field& holder) {
    return holder.is_object() && holder["detail"].equals(R"("low")");
  };
  return says_low(source) || std::ranges::any_of(source.members(), [&](const auto& member) {
           return says_low(member.second);
         });
}

void require_trust(const std::string& field, const ChatOptions& options) {
  if (options.trust_request_mm_kwargs) return;
  throw bad_value(field, "is refused, since foveal runs with --no-trust-request-mm-kwargs");
}

bool names_video_file(const Part* part) {
  return part->kind == Part::Kind::kVideo && !part->content.empty() &&
         !is_frame_list(part->content);
}

/// A file's own frames and length are known, so these could only be passed over.
void refuse_list_description(const Field& video) {
  for (const char* key : {"frames_indices", "total_num_frames", "duration"}) {
    if (!video[key]) continue;
    throw bad_value(video[key].path(),
                    "describes a list of frames, but the video is a file; leave it out, or send "
                    "the frames as data:video/jpeg");
  }
}

/// `of_videos` gets the settings that the request lists for each video, if it does.
MediaSettings settings_of_request(const PromptRequest& request,
                                  const std::vector<const Part*>& media, const ChatOptions& options,
                                  std::vector<ProcessorOptions>& of_videos) {
  const std::optional<Conversation>& conversation = request.conversation;
  const Json* processor_kwargs = conversation ? conversation->mm_processor_kwargs
                                              : request.plain_prompts.at(0).mm_processor_kwargs;
  const Json* io_kwargs = conversation ? conversation->media_io_kwargs : nullptr;
  Sha256 digest;
  const auto is_given = [&](const Json* kwargs, const char* field) {
    if (!kwargs || Field(*kwargs, field).members().empty()) return false;
    require_trust(field, options);
    digest.add_bytes(field).add_bytes(Field(*kwargs, field).dump());
    return true;
  };
  const auto files = std::ranges::count_if(media, names_video_file);
  const auto videos = std::ranges::count(media, Part::Kind::kVideo, &Part::kind);
  const bool only_files = files > 0 && files == videos;
  MediaSettings settings{.decoding = options.image_decoding,
                         .video = options.video,
                         .pdf = options.pdf,
                         .file_sizes = options.file_sizes};
  if (is_given(processor_kwargs, kProcessorKwargs)) {
    RequestProcessorOptions given =
        parse_request_options(*processor_kwargs, kProcessorKwargs, videos);
    settings.processing = std::move(given.common);
    of_videos = std::move(given.of_videos);
    const auto has_rate = [](const ProcessorOptions& own) { return own.fps || own.num_frames; };
    // The request's rate replaces the server's.
    if (only_files && (has_rate(settings.processing) || std::ranges::any_of(of_videos, has_rate))) {
      settings.video.fps.reset();
    }
  }
  if (is_given(io_kwargs, kIoKwargs)) {
    apply_media_io_kwargs(*io_kwargs, kIoKwargs, settings.decoding, settings.video);
    apply_pdf_kwargs(Field(*io_kwargs, kIoKwargs)["pdf"], settings.pdf);
    limit_file_sizes(Field(*io_kwargs, kIoKwargs), settings.file_sizes);
    if (only_files) refuse_list_description(Field(*io_kwargs, kIoKwargs)["video"]);
  }
  settings.digest = digest.finish();
  return settings;
}

}  // namespace

std::vector<std::shared_ptr<const MediaSettings>> read_media_settings(
    const PromptRequest& request, const std::vector<const Part*>& media,
    const ChatOptions& options) {
  std::vector<ProcessorOptions> of_videos;
  const auto common = std::make_shared<const MediaSettings>(
      settings_of_request(request, media, options, of_videos));
  std::vector<std::shared_ptr<const MediaSettings>> all(media.size(), common);
  for (size_t i = 0, video = 0; i < media.size(); ++i) {
    if (media[i]->kind == Part::Kind::kVideo && !of_videos.empty()) {
      auto listed = std::make_shared<MediaSettings>(*common);
      listed->processing = common->processing.with(of_videos[video]);
      listed->digest = Sha256().add(common->digest).add(video++).finish();
      all[i] = std::move(listed);
    }
    const PartSettings written(*media[i]);
    if (written.first_path().empty()) continue;
    require_trust(written.first_path(), options);
    if (names_video_file(media[i])) refuse_list_description(Field(written.io(), media[i]->field));
    auto own = std::make_shared<MediaSettings>(*all[i]);
    written.lay_over(*own);
    all[i] = std::move(own);
  }
  for (size_t i = 0; i < media.size(); ++i) {
    if (!asks_for_low_detail(*media[i])) continue;
    auto low = std::make_shared<MediaSettings>(*all[i]);
    low->processing.low_detail = true;
    low->digest = Sha256().add(low->digest).add_bytes("detail").finish();
    all[i] = std::move(low);
  }
  return all;
}

}  // namespace foveal
