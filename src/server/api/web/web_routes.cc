#include "server/api/web/web_routes.h"

#include <initializer_list>

#include "base/sha256.h"
#include "media/source/base64.h"
#include "server/api/web/openapi.h"
#include "server/api/web/web_files.h"

namespace foveal {
namespace {

using WebFileNames = std::initializer_list<std::string_view>;

/// Puts the named files into `html`'s empty element `tag`. Returns the source expression by which a
/// Content-Security-Policy allows exactly that text.
std::string inline_files(std::string& html, std::string_view tag, WebFileNames names) {
  std::string text;
  for (const std::string_view name : names) text += web_file(name);
  const size_t end_tag = html.find(fmt::format("</{}>", tag));
  FOVEAL_CHECK(end_tag != std::string::npos);
  html.insert(end_tag, text);
  const Digest digest = Sha256().add_bytes(text).finish();
  return fmt::format("'sha256-{}'", encode_base64(std::string(digest.begin(), digest.end())));
}

/// A page is one document that loads nothing more, so it works under any path that a proxy gives
/// it.
std::function<void(Call&)> page_of(std::string_view name, WebFileNames styles,
                                   WebFileNames scripts) {
  std::string html(web_file(name));
  const std::string script = inline_files(html, "script", scripts);
  const std::string style = inline_files(html, "style", styles);
  // Without a policy of trusted types, the browser refuses to parse any string as markup.
  const std::string policy = fmt::format(
      "default-src 'none'; script-src {}; style-src {}; img-src data:; connect-src 'self'; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
      "require-trusted-types-for 'script'; trusted-types 'none'",
      script, style);
  const http::Response response{200,
                                {{"Content-Type", "text/html; charset=utf-8"},
                                 {"Content-Security-Policy", policy},
                                 {"X-Content-Type-Options", "nosniff"},
                                 {"Referrer-Policy", "same-origin"},
                                 {"Cache-Control", "no-cache"}},
                                std::move(html)};
  return [response](const Call& call) { call.exchange.send(response); };
}

}  // namespace

void add_web_routes(const ApiOptions& options, std::vector<Route>& routes) {
  const std::string_view docs = options.disable_fastapi_docs ? "--no-disable-fastapi-docs" : "";
  routes.push_back(
      {.method = "GET",
       .path = "/",
       .summary = "A web page to try the model and watch the load",
       .reply = "text/html",
       .answer = page_of("page.html", {"theme.css", "page.css"},
                         {"dom.js", "server.js", "media.js", "monitor.js", "chat.js"})});
  routes.push_back(
      {.method = "GET",
       .path = "/docs",
       .summary = "This reference, as a web page",
       .reply = "text/html",
       .disabled = docs,
       .answer = page_of("docs.html", {"theme.css", "docs.css"}, {"dom.js", "docs.js"})});
  routes.push_back({.method = "GET",
                    .path = "/openapi.json",
                    .summary = "This reference, in OpenAPI 3.1",
                    .reply = "OpenApi",
                    .disabled = docs});
  routes.back().answer = [text = describe_api(routes, !options.api_keys.empty())](
                             const Call& call) { call.exchange.send_json(200, text); };
}

}  // namespace foveal
