#include <simdjson.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "base/file.h"
#include "base/log.h"
#include "chat/request/field.h"
#include "chat/request/json_parser.h"
#include "commands/bench/dataset.h"
#include "media/source/base64.h"
#include "net/http.h"
#include "text/template/chat_template.h"

namespace foveal::load {
namespace {

using PartKind = Sample::Part::Kind;

std::string data_url_of(std::string_view bytes, PartKind kind) {
  const std::string_view type = kind == PartKind::kVideo       ? "video/mp4"
                                : bytes.starts_with("\x89PNG") ? "image/png"
                                : bytes.starts_with("GIF")     ? "image/gif"
                                : bytes.starts_with("RIFF")    ? "image/webp"
                                                               : "image/jpeg";
  return fmt::format("data:{};base64,{}", type, encode_base64(bytes));
}

std::string download(const Url& url) {
  try {
    net::Response response =
        net::fetch({.url = url, .max_bytes = 1 << 28, .reach = AddressClass::kPrivate});
    if (response.ok()) return std::move(response.body);
    throw LoadError("{} gave status {}", url.shown(), response.status);
  } catch (const net::Failure& failure) {
    throw LoadError("cannot fetch {}: {}", url.shown(), failure.what());
  }
}

/// `place` is a URL, or a path on this machine.
Sample::Part media_part(PartKind kind, std::string_view place, bool embed) {
  constexpr std::string_view kFileScheme = "file://";
  const bool is_file_url = place.starts_with(kFileScheme);
  const std::optional<Url> remote = Url::parse(place);
  if (place.starts_with("data:") || (!embed && (remote || is_file_url))) {
    return {kind, std::string(place)};
  }
  if (remote) return {kind, data_url_of(download(*remote), kind)};
  const std::filesystem::path path = std::filesystem::absolute(
      is_file_url ? percent_decode(place.substr(kFileScheme.size())) : std::string(place));
  if (embed) {
    const File file(path);
    std::string bytes(file.size(), '\0');
    file.read_at(0, bytes.data(), bytes.size());
    return {kind, data_url_of(bytes, kind)};
  }
  std::string url(kFileScheme);
  for (const auto& name : path.relative_path()) url += "/" + percent_encode(name.string());
  return {kind, url};
}

template <class T>
void shuffle_if_asked(std::vector<T>& items, const DatasetOptions& options) {
  if (options.shuffle) std::ranges::shuffle(items, std::mt19937_64(options.seed));
}

std::vector<Sample> filled_up(std::vector<Sample> samples, const DatasetOptions& options) {
  const size_t found = samples.size();
  if (found == 0) {
    throw LoadError("{} holds no usable prompt; check --dataset-name", options.path.string());
  }
  if (std::ssize(samples) >= options.count || !options.oversample) return samples;
  log::warning("{} has only {} usable prompts, so some repeat and may hit the server's cache",
               options.path.string(), found);
  std::mt19937_64 rng(options.seed);
  samples.reserve(options.count);
  while (std::ssize(samples) < options.count) samples.push_back(samples[rng() % found]);
  return samples;
}

Sample::Part content_part(const Field& part, bool embed) {
  const std::string_view type = part["type"].one_of({"text", "image", "image_url"});
  const Field value = part[type];
  if (type == "text") return {PartKind::kText, std::string(value.text())};
  return media_part(PartKind::kImage, (value.is_object() ? value["url"] : value).text(), embed);
}

Sample custom_sample(const Field& line, const DatasetOptions& options) {
  Sample sample;
  const bool has_images = options.kind == DatasetOptions::Kind::kCustomImage;
  if (const Field content = line["content"]; has_images && content) {
    for (size_t i = 0; i < content.size(); ++i) {
      sample.parts.push_back(content_part(content.item(i), options.embed_media));
    }
  } else {
    sample.parts.push_back({PartKind::kText, std::string(line["prompt"].text())});
    const Field files = line["image_files"];
    for (size_t i = 0; has_images && i < files.size(); ++i) {
      sample.parts.push_back(
          media_part(PartKind::kImage, files.item(i).text(), options.embed_media));
    }
  }
  const Field length = line["output_tokens"];
  if (!options.output_tokens && !length) throw length.mismatch("an integer");
  sample.output_tokens = options.output_tokens ? *options.output_tokens : *length.at_least(1);
  return sample;
}

std::string as_user_turn(const ChatTemplate& chat, const std::string& text, Json variables) {
  variables["messages"] = Json::array({Json{{"role", "user"}, {"content", text}}});
  variables["add_generation_prompt"] = true;
  return chat.render(variables, false).text;
}

}  // namespace

std::vector<Sample> read_sharegpt(const DatasetOptions& options, const Tokenizer& tokenizer) {
  constexpr int kFewestTokens = 4;
  constexpr int kLongestPrompt = 1024;
  constexpr int kLongestExchange = 2048;
  simdjson::dom::parser parser;
  simdjson::dom::array list;
  if (const auto error = parser.parse(read_text(options.path)).get(list)) {
    throw LoadError("{} must be a JSON list of conversations: {}", options.path.string(),
                    simdjson::error_message(error));
  }
  std::vector<simdjson::dom::element> entries;
  for (const simdjson::dom::element entry : list) entries.push_back(entry);
  shuffle_if_asked(entries, options);

  std::vector<Sample> samples;
  for (const simdjson::dom::element entry : entries) {
    if (std::ssize(samples) == options.count) break;
    std::string_view prompt;
    std::string_view reply;
    if (entry.at_pointer("/conversations/0/value").get(prompt) ||
        entry.at_pointer("/conversations/1/value").get(reply)) {
      continue;
    }
    const int prompt_tokens = std::ssize(tokenizer.encode(prompt, true));
    const int output_tokens =
        options.output_tokens ? *options.output_tokens : std::ssize(tokenizer.encode(reply, true));
    if (prompt_tokens < kFewestTokens || prompt_tokens > kLongestPrompt ||
        (!options.output_tokens && output_tokens < kFewestTokens) ||
        prompt_tokens + output_tokens > kLongestExchange) {
      continue;
    }
    Sample sample{{{PartKind::kText, std::string(prompt)}}, prompt_tokens, output_tokens};
    for (const auto& [key, kind] :
         {std::pair("image", PartKind::kImage), {"video", PartKind::kVideo}}) {
      if (std::string_view place; !entry[key].get(place) && !place.empty()) {
        sample.parts.push_back(media_part(kind, place, options.embed_media));
      }
    }
    samples.push_back(std::move(sample));
  }
  return filled_up(std::move(samples), options);
}

std::vector<Sample> read_custom(const DatasetOptions& options, const Tokenizer* tokenizer,
                                const std::filesystem::path& tokenizer_folder) {
  const auto chat =
      options.apply_template ? ChatTemplate::load(tokenizer_folder, std::nullopt, {}) : nullptr;
  if (options.apply_template && !chat) {
    throw LoadError("{} has no chat template; pass --skip-chat-template",
                    tokenizer_folder.string());
  }
  const Json template_kwargs = Json::parse(options.template_kwargs);

  const std::string text = read_text(options.path);
  std::vector<std::pair<int, std::string_view>> lines;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = trimmed(std::string_view(text).substr(start, end - start));
    if (!line.empty()) lines.emplace_back(number, line);
    start = end + 1;
  }
  shuffle_if_asked(lines, options);
  if (options.count > 0 && std::ssize(lines) > options.count) lines.resize(options.count);

  std::vector<Sample> samples;
  for (const auto& [number, line] : lines) {
    try {
      const auto json = parse_json_object(std::string(line), "");
      Sample sample = custom_sample(Field(*json, ""), options);
      for (Sample::Part& part : sample.parts) {
        if (part.kind != PartKind::kText) continue;
        if (chat) part.value = as_user_turn(*chat, part.value, template_kwargs);
        if (tokenizer) sample.prompt_tokens += std::ssize(tokenizer->encode(part.value, true));
      }
      samples.push_back(std::move(sample));
    } catch (const Error& error) {
      throw LoadError("{}, line {}: {}", options.path.string(), number, error.what());
    }
  }
  return filled_up(std::move(samples), options);
}

}  // namespace foveal::load
