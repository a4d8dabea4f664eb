#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "server/http/http_server.h"

namespace foveal::http {

using TlsContext = std::shared_ptr<SSL_CTX>;

/// Null if `options` ask for plain HTTP. Throws LoadError naming the flag and the file at fault.
TlsContext load_tls_context(const TlsOptions& options);

/// Returns the reason for this thread's OpenSSL failure, and clears its error queue.
std::string take_tls_error();

}  // namespace foveal::http
