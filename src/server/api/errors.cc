#include "server/api/errors.h"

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

}  // namespace

ApiError ApiError::from(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const RequestError& fault) {
    return {.status = status_of(fault.kind()),
            .type = fault.kind() == RequestError::Kind::kBadSchema ? "Bad Request" : "",
            .message = fault.what(),
            .param = fault.field()};
  } catch (const std::exception& fault) {
    log::error("a request failed: {}", fault.what());
    return {.status = 500, .message = fault.what()};
  }
}

std::string ApiError::json() const {
  std::string out;
  JsonWriter json(out);
  json.begin_object().key("error").begin_object();
  json.key("message").text(message);
  json.key("type").text(type.empty() ? usual_type(status) : type);
  param.empty() ? json.key("param").null() : json.key("param").text(param);
  json.key("code").integer(status).end_object().end_object();
  return out;
}

}  // namespace foveal
