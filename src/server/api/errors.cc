#include "server/api/errors.h"

#include <new>

#include "base/error.h"
#include "base/log.h"
#include "server/api/json_writer.h"

namespace foveal {
namespace {

int status_of(RequestError::Kind kind) {
  switch (kind) {
    case RequestError::Kind::kNotFound:
      return 404;
    case RequestError::Kind::kUnusableUrl:
      return 422;
    case RequestError::Kind::kUnavailable:
      return 503;
    default:
      return 400;
  }
}

std::string_view usual_type(int status) {
  switch (status) {
    case 401:
      return "Unauthorized";
    case 403:
      return "PermissionDeniedError";
    case 404:
      return "NotFoundError";
    case 405:
      return "Method Not Allowed";
    case 422:
      return "UnprocessableEntityError";
    case 501:
      return "NotImplementedError";
    case 503:
      return "ServiceUnavailableError";
    default:
      return status < 500 ? "BadRequestError" : "InternalServerError";
  }
}

std::string_view anthropic_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 503:
      return "overloaded_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

}  // namespace

bool is_under(std::string_view path, std::string_view root) {
  return path.starts_with(root) && (path.size() == root.size() || path[root.size()] == '/');
}

ErrorShape error_shape_of(std::string_view path) {
  return is_under(path, "/v1/messages") ? ErrorShape::kAnthropic : ErrorShape::kOpenAi;
}

ApiError ApiError::from(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const RequestError& fault) {
    return {.status = status_of(fault.kind()),
            .type = fault.kind() == RequestError::Kind::kBadSchema ? "Bad Request" : "",
            .message = fault.what(),
            .param = fault.field()};
  } catch (const std::bad_alloc&) {
    log::error("a request failed for lack of memory");
    return {.status = 503,
            .message = "the server has no memory for this request; send less, or try again later"};
  } catch (const std::exception& fault) {
    log::error("a request failed: {}", fault.what());
    return {.status = 500, .message = fault.what()};
  } catch (...) {
    log::error("a request failed with an error of an unknown type");
    return {.status = 500, .message = "the request failed with an error of an unknown type"};
  }
}

std::string ApiError::json(ErrorShape shape) const {
  std::string out;
  JsonWriter json(out);
  if (shape == ErrorShape::kAnthropic) {
    json.begin_object().key("type").text("error").key("error").begin_object();
    json.key("type").text(anthropic_type(status)).key("message").text(message);
    json.end_object().end_object();
    return out;
  }
  json.begin_object().key("error").begin_object();
  json.key("message").text(message);
  json.key("type").text(type_name());
  param.empty() ? json.key("param").null() : json.key("param").text(param);
  json.key("code").integer(status).end_object().end_object();
  return out;
}

std::string_view ApiError::type_name() const { return type.empty() ? usual_type(status) : type; }

std::string ApiError::reason() const {
  const size_t excerpt = message.find("the string \"");  // As Field::mismatch words it.
  return excerpt == std::string::npos ? message : message.substr(0, excerpt) + "a string";
}

}  // namespace foveal
