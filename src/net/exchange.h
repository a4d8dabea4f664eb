#pragma once

#include <curl/curl.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <string_view>

#include "net/http.h"

// What `fetch` and `Transfers` share. Only this folder includes it.

namespace foveal::net {

using MultiHandle = std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)>;

MultiHandle make_multi_handle();

/// Built from the code alone: libcurl's fuller message can quote a proxy's password.
Failure failure_of(CURLcode code);

/// One request to one URL. Each has a handle of its own, so that nothing carries across a redirect.
/// It takes part in `multi` while it lives.
class Exchange {
 public:
  Exchange(CURLM* multi, const Request& request, const Url& url);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  CURL* handle() const { return easy_.get(); }

  /// Call it when libcurl ends the transfer. True if the request was put back into `multi`, since
  /// its `Content-Encoding` named no compression: object stores repeat whatever an uploader wrote
  /// there, and libcurl refuses such a body unless its decoding is off from the start.
  bool starts_over(CURLcode result);

  /// The response, given libcurl's result. Throws Failure, or what a callback threw.
  Response finish(CURLcode result);

 private:
  template <class T>
  void set(CURLoption option, T value);
  void describe_request(const Url& url);
  void describe_body();
  void describe_connection(const Url& url);
  void add_header(const std::string& line);
  void attach_callbacks();

  /// Whether the outcome is known, so that the rest of the transfer can be dropped.
  bool is_settled() const { return error_ || body_is_unwanted_; }
  template <class Work>
  bool succeeds(const Work& work);
  template <void (Exchange::*kTake)(std::string_view)>
  static size_t receive(char* data, size_t one, size_t size, void* exchange);
  static size_t read_upload(char* to, size_t one, size_t room, void* exchange);
  static curl_socket_t open_socket(void* exchange, curlsocktype purpose, curl_sockaddr* peer);
  static int before_request(void* exchange, char* peer, char* local, int peer_port, int local_port);

  void check_peer(std::string_view address) const;
  void check_address(std::string_view address) const;
  bool has_room(size_t bytes) const;
  void take_header(std::string_view line);
  void take_body(std::string_view bytes);
  void check_size(uint64_t bytes) const;

  CURLM* multi_;
  const Request* request_;
  Response response_;
  uint64_t uploaded_bytes_ = 0;
  uint64_t received_bytes_ = 0;
  bool body_is_unwanted_ = false;
  bool decodes_ = true;
  bool paused_ = false;  // libcurl keeps the piece that `has_room` refused, and offers it again.
  std::exception_ptr error_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> connect_to_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{nullptr, curl_easy_cleanup};
};

}  // namespace foveal::net
