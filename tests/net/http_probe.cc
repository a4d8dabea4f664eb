// http_probe POST|PUT URL FILE [memory]: sends the file, and prints the status and the body.
// http_probe GET URL ADDRESS: the same for a URL whose host is pinned to an address.

#include <string_view>

#include "net/http.h"

int main(int count, char** words) {
  using namespace foveal;
  if (std::string_view(words[1]) == "GET") {
    const net::Response response =
        net::fetch({.url = *Url::parse(words[2]), .connect_to = words[3]});
    fmt::print("{} {}", response.status, response.body);
    return 0;
  }
  const File file(words[3]);
  const std::string text = read_text(file.path());
  const bool from_memory = count > 4;
  const net::Response response = net::fetch({
      .url = *Url::parse(words[2]),
      .method = std::string_view(words[1]) == "PUT" ? net::Method::kPut : net::Method::kPost,
      .body = from_memory ? std::string_view(text) : "",
      .upload = from_memory ? nullptr : &file,
      .headers = {{"X-Key", "secret"}},
      .keep_error_body = true,
  });
  fmt::print("{} {}", response.status, response.body);
}
