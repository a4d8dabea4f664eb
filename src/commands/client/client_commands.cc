#include "commands/client/client_commands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "cli/help.h"
#include "commands/client/attachment.h"
#include "commands/client/client_session.h"
#include "commands/client/terminal.h"
#include "server/api/json_writer.h"

namespace foveal::cli {
namespace {

constexpr std::string_view kChatUsage = R"(Usage: foveal chat [flags]

Chats with a running server. Each line is one message; /help lists the commands,
such as /image PATH. To ask once: foveal chat --image cat.jpg -q "What is this?"
)";

constexpr std::string_view kCompleteUsage = R"(Usage: foveal complete [flags]

Has a running server continue each line of text, without a chat template.
)";

constexpr const char* kChatCommands = R"(/image PATH or URL   Attach an image to your next message
/video PATH or URL   Attach a video
/file PATH or URL    Attach a PDF, a multi-page TIFF or a text file
/clear               Forget the conversation and what is attached
/exit                Leave, as Ctrl-D does
//TEXT               Send a message that starts with a slash
Ctrl-C stops a reply.
)";

constexpr Flag kChatFlags[] = {
    {"--system-prompt", kValue, kHonour, "", "The system message that opens the conversation."},
    {"--image", kList, kHonour, "", "Images for the first message, as paths or URLs."},
    {"--video", kList, kHonour, "", "Videos for the first message, as paths or URLs."},
    {"--file", kList, kHonour, "", "PDFs, TIFFs or text files for the first message, likewise."},
};

/// Each is a flag and a command.
constexpr std::pair<std::string_view, AttachmentKind> kAttachmentNames[] = {
    {"file", AttachmentKind::kFile},
    {"image", AttachmentKind::kImage},
    {"video", AttachmentKind::kVideo}};

/// A conversation, held as the JSON of its messages.
class Chat {
 public:
  explicit Chat(const Settings& settings) {
    if (const FlagValue* system = settings.find("--system-prompt")) {
      require_utf8(system->words().front(), "--system-prompt");
      messages_.push_back(message("system", system->words().front()));
    }
    opening_messages_ = messages_.size();
    for (const auto& [name, kind] : kAttachmentNames) {
      const FlagValue* given = settings.find(fmt::format("--{}", name));
      if (!given) continue;
      for (const std::string& where : given->texts()) {
        attached_.push_back(attachment_part(where, kind));
      }
    }
  }

  /// A message that fails or is interrupted is forgotten with its attachments, since they would
  /// fail every later one.
  void say(ClientSession& session, std::string_view text) {
    std::string asked = message("user", text, std::exchange(attached_, {}));
    const auto answer = session.ask("chat/completions",
                                    fmt::format(R"("messages":[{}{}{}])", fmt::join(messages_, ","),
                                                messages_.empty() ? "" : ",", asked));
    if (!answer) return;
    messages_.push_back(std::move(asked));
    messages_.push_back(message("assistant", *answer));
  }

  /// Returns false to leave.
  bool take_line(ClientSession& session, std::string_view line) {
    const std::string_view word = line.substr(0, line.find_first_of(" \t"));
    const auto is_letter = [](char c) { return c >= 'a' && c <= 'z'; };
    if (word.starts_with('/') && word.size() > 1 &&
        std::ranges::all_of(word.substr(1), is_letter)) {
      return obey(word, trimmed(line.substr(word.size())));
    }
    say(session, line.substr(line.starts_with("//") ? 1 : 0));
    return true;
  }

 private:
  static std::string message(std::string_view role, std::string_view text,
                             const std::vector<std::string>& attached = {}) {
    std::string out;
    JsonWriter json(out);
    json.begin_object().key("role").text(role).key("content");
    if (attached.empty()) {
      json.text(text);
    } else {
      json.begin_list();
      for (const std::string& part : attached) json.raw(part);
      json.begin_object().key("type").text("text").key("text").text(text).end_object().end_list();
    }
    json.end_object();
    return out;
  }

  static void tell(const char* text) {
    if (is_interactive()) std::fputs(text, stderr);
  }

  bool obey(std::string_view command, std::string_view argument) {
    if (command == "/exit" || command == "/quit") return false;
    for (const auto& [name, kind] : kAttachmentNames) {
      if (command.substr(1) != name) continue;
      if (argument.empty()) throw Error("{} needs a path or a URL", command);
      attached_.push_back(attachment_part(argument, kind));
      tell("Attached to your next message.\n");
      return true;
    }
    if (command == "/clear") {
      messages_.resize(opening_messages_);
      attached_.clear();
      tell("The conversation starts over.\n");
    } else if (command == "/help") {
      std::fputs(kChatCommands, stderr);
    } else {
      throw Error("there is no command {}; /help lists them", quote(command));
    }
    return true;
  }

  std::vector<std::string> messages_;
  size_t opening_messages_ = 0;
  std::vector<std::string> attached_;
};

}  // namespace

int run_chat(std::span<const std::string> words) {
  const Command command{"chat", kChatUsage, {client_flags(), {"Chat", kChatFlags}}};
  if (printed_help(command, words)) return EXIT_SUCCESS;
  const Settings settings(command, words);
  Chat chat(settings);
  ClientSession session(settings);
  const bool is_quick = settings.find("--quick") != nullptr;
  return session.run("Type a message, or /help.", [&](const std::string& line) {
    if (!is_quick) return chat.take_line(session, line);
    chat.say(session, line);
    return false;
  });
}

int run_complete(std::span<const std::string> words) {
  const Command command{"complete", kCompleteUsage, {client_flags()}};
  if (printed_help(command, words)) return EXIT_SUCCESS;
  const Settings settings(command, words);
  ClientSession session(settings);
  return session.run("Type text to continue; Ctrl-D leaves.", [&](const std::string& line) {
    std::string members;
    JsonWriter(members).key("prompt").text(line);
    session.ask("completions", members);
    return true;
  });
}

}  // namespace foveal::cli
