#include "server/http/cors.h"

#include <gtest/gtest.h>

namespace foveal::http {
namespace {

bool is_foreign(const char* origin, const char* host, const char* peer) {
  const Request request{.headers = {{"origin", origin}, {"host", host}}, .peer = peer};
  return has_foreign_origin({.origins = {"https://allowed.example"}}, request, 8000);
}

TEST(Origins, OnLoopbackOnlyLocalhostIsTheServersOwnWhateverHostSays) {
  for (const char* peer : {"127.0.0.1:5", "127.8.0.1:5", "[::1]:5"}) {
    for (const char* own : {"http://localhost:8000", "http://127.0.0.1:8000", "https://[::1]:8000",
                            "https://allowed.example"}) {
      EXPECT_FALSE(is_foreign(own, "other.example", peer)) << own;
    }
    EXPECT_FALSE(is_foreign("http://localhost:9000", "localhost:9000", peer));  // A forwarded port.
    EXPECT_TRUE(is_foreign("http://localhost:3000", "localhost:8000", peer));
    for (const std::string name : {"page.example", "localhost.example", "127.0.0.1.example",
                                   "localhost@page.example", "0.0.0.0", "10.0.0.1", ""}) {
      const std::string host = name + ":8000";
      EXPECT_TRUE(is_foreign(("http://" + host).c_str(), host.c_str(), peer)) << name;
    }
    for (const char* origin : {"null", "", "file://", "app://localhost:8000", "http://localhost"}) {
      EXPECT_TRUE(is_foreign(origin, "localhost:8000", peer)) << origin;
    }
  }
}

TEST(Origins, ElsewhereTheServersOwnIsTheOneThatHostNames) {
  for (const char* peer : {"10.0.0.2:5", "[2001:db8::1]:5", "unix"}) {
    EXPECT_FALSE(is_foreign("https://gpu.example", "GPU.example", peer));
    EXPECT_TRUE(is_foreign("https://page.example", "gpu.example", peer));
    EXPECT_TRUE(is_foreign("http://localhost:8000", "gpu.example:8000", peer));
  }
  EXPECT_FALSE(has_foreign_origin({}, {.peer = "127.0.0.1:5"}, 8000));
}

}  // namespace
}  // namespace foveal::http
