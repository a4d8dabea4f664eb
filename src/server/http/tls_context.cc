#include "server/http/tls_context.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <string_view>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"

namespace foveal::http {
namespace {

using ClientCertificate = TlsOptions::ClientCertificate;

/// Also called just to check a path, as OpenSSL's errors don't tell a missing file from a bad one.
std::string read_pem(std::string_view flag, const std::string& path) {
  try {
    return read_text(path);
  } catch (const LoadError& error) {
    throw LoadError("{}: {}", flag, error.what());
  }
}

void use_certificate(SSL_CTX* context, const std::string& path) {
  read_pem("--ssl-certfile", path);
  if (SSL_CTX_use_certificate_chain_file(context, path.c_str()) != 1) {
    throw LoadError("--ssl-certfile {} holds no usable certificate in PEM form ({})", quote(path),
                    take_tls_error());
  }
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0) {
    log::warning("The certificate in {} has expired, so clients will refuse it", quote(path));
  }
}

void use_key(SSL_CTX* context, const TlsOptions& options) {
  const bool apart = !options.key.empty();
  const std::string_view flag = apart ? "--ssl-keyfile" : "--ssl-certfile";
  const std::string& path = apart ? options.key : options.certificate;
  const std::string pem = read_pem(flag, path);

  bool encrypted = false;
  const auto no_password = [](char*, int, int, void* asked) {
    *static_cast<bool*>(asked) = true;
    return -1;
  };
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(input.get(), nullptr, no_password, &encrypted), EVP_PKEY_free);
  if (encrypted) {
    throw LoadError("{} {} needs a password; decrypt it with `openssl pkey`", flag, quote(path));
  }
  if (!key) {
    throw LoadError("{} {} holds no private key in PEM form{}", flag, quote(path),
                    apart ? "" : "; name the key with --ssl-keyfile");
  }
  if (X509_check_private_key(SSL_CTX_get0_certificate(context), key.get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, key.get()) != 1) {
    throw LoadError("the key in {} {} does not belong to the certificate in {}", flag, quote(path),
                    quote(options.certificate));
  }
}

void check_clients(SSL_CTX* context, const TlsOptions& options) {
  const std::string& path = options.authorities;
  const bool asks = options.client_certificate != ClientCertificate::kNone;
  if (path.empty()) {
    if (!asks) return;
    throw LoadError("--ssl-cert-reqs needs --ssl-ca-certs, the authorities that sign for clients");
  }
  read_pem("--ssl-ca-certs", path);
  if (SSL_CTX_load_verify_file(context, path.c_str()) != 1) {
    throw LoadError("--ssl-ca-certs {} holds no usable certificate in PEM form ({})", quote(path),
                    take_tls_error());
  }
  if (!asks) return log::warning("Clients need no certificate unless --ssl-cert-reqs is 2");
  const bool required = options.client_certificate == ClientCertificate::kRequired;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | (required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                     nullptr);
  // With client certificates, OpenSSL fails resumed sessions unless a session id context is set.
  constexpr unsigned char kSessionName[] = "foveal";
  SSL_CTX_set_session_id_context(context, kSessionName, sizeof kSessionName);
}

}  // namespace

TlsContext load_tls_context(const TlsOptions& options) {
  if (options.certificate.empty()) {
    if (options.key.empty() && options.authorities.empty() && options.ciphers.empty() &&
        options.client_certificate == ClientCertificate::kNone) {
      return nullptr;
    }
    throw LoadError("the other --ssl flags need --ssl-certfile, the server's certificate");
  }
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) throw LoadError("cannot set up TLS ({})", take_tls_error());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // An EOF without close_notify is harmless: HTTP's framing already detects a truncated request.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  if (!options.ciphers.empty() &&
      SSL_CTX_set_cipher_list(context.get(), options.ciphers.c_str()) != 1) {
    throw LoadError("--ssl-ciphers {} names no known cipher; `openssl ciphers` lists them",
                    quote(options.ciphers));
  }
  use_certificate(context.get(), options.certificate);
  use_key(context.get(), options);
  check_clients(context.get(), options);
  return context;
}

std::string take_tls_error() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return reason ? reason : "no reason is known";
}

}  // namespace foveal::http
