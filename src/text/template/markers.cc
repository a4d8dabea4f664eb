#include "text/template/markers.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "text/jinja/unicode.h"

namespace foveal {
namespace {

constexpr size_t kSecretDigits = 40;

}  // namespace

MarkerDisguise::MarkerDisguise(std::vector<std::string> markers) : markers_(std::move(markers)) {
  FOVEAL_CHECK(markers_.size() <= 10 && std::ranges::count(markers_, "") == 0);
  // Its first digit never recurs, so a match cannot begin in a user's digits and end in the secret.
  secret_ = "9";
  std::random_device random;
  while (secret_.size() < kSecretDigits) secret_ += static_cast<char>('0' + random() % 9);
}

std::string MarkerDisguise::hide(std::string_view text) const {
  std::string hidden;
  while (!text.empty()) {
    size_t size = 0;
    size_t longest = 0;
    for (size_t i = 0; i < markers_.size(); ++i) {
      if (markers_[i].size() <= size || !text.starts_with(markers_[i])) continue;
      size = markers_[i].size();
      longest = i;
    }
    hidden += size > 0 ? secret_ + static_cast<char>('0' + longest) : std::string(1, text.front());
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return hidden;
}

RenderedChat MarkerDisguise::reveal(std::string_view text) const {
  RenderedChat chat;
  chat.text.reserve(text.size());
  for (size_t at = 0; (at = jinja::find_text(text, secret_)) != std::string_view::npos;) {
    chat.text += text.substr(0, at);
    text.remove_prefix(at + secret_.size());
    const int marker = text.empty() ? -1 : text.front() - '0';
    if (marker < 0 || marker >= std::ssize(markers_)) continue;  // The template cut it short.
    chat.sites.push_back({chat.text.size(), marker});
    chat.text += markers_[marker];
    text.remove_prefix(1);
  }
  chat.text += text;
  return chat;
}

}  // namespace foveal
