#include "python/tokenizer_calls.h"

#include <nlohmann/json.hpp>

#include "text/template/template_files.h"

namespace foveal::python {

TokenizerCalls::TokenizerCalls(const Field& arguments)
    : folder_(arguments["folder"].text()),
      own_source_(arguments["chat_template"].optional_text()),
      tokenizer_(folder_) {}

Json TokenizerCalls::call(std::string_view method, const Field& arguments) {
  if (method == "describe") return describe();
  if (method == "render") return render(arguments);
  if (method == "encode") {
    return tokenizer_.encode(arguments["text"].text(), arguments["add_special_tokens"].boolean());
  }
  FOVEAL_CHECK(method == "decode");
  return tokenizer_.decode(arguments["token_ids"].token_ids(),
                           arguments["skip_special_tokens"].boolean());
}

Json TokenizerCalls::describe() const {
  Json described = {{"named_tokens", read_template_files(folder_).special_tokens},
                    {"special_ids", Json::array()},
                    {"spellings", Json::array()}};
  Json& special_ids = described["special_ids"];
  Json& spellings = described["spellings"];
  for (TokenId id = 0; id < tokenizer_.size(); ++id) {
    spellings.push_back(tokenizer_.spelling(id));
    if (tokenizer_.is_special(id)) special_ids.push_back(id);
  }
  return described;
}

Json TokenizerCalls::render(const Field& arguments) {
  std::optional<std::string> source(arguments["chat_template"].optional_text());
  if (!source) source = own_source_;
  std::unique_lock lock(mutex_);
  if (!latest_template_ || source != latest_source_) {
    latest_template_ = ChatTemplate::load(folder_, source, {});
    latest_source_ = source;
  }
  const std::shared_ptr<const ChatTemplate> chat_template = latest_template_;
  lock.unlock();
  if (!chat_template) throw bad_value("chat_template", "this model has none of its own; give one");
  const Field variables = arguments["variables"];
  return chat_template->render(*variables.object(), variables["continue_final_message"].boolean())
      .text;
}

}  // namespace foveal::python
