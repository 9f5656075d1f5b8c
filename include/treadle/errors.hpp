#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace treadle {

/// The base of every error that Treadle raises.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A request or an option is not one that the model accepts. Nothing was run.
class InvalidInput : public Error {
 public:
  using Error::Error;
};

/// The model could not be loaded, or failed on this request.
class ModelError : public Error {
 public:
  using Error::Error;
};

/// The queue is full, and the caller asked not to wait.
class Overloaded : public Error {
 public:
  using Error::Error;
};

/// The request's timeout passed, or would have passed before its answer.
class DeadlineExceeded : public Error {
 public:
  using Error::Error;
};

/// An allocation failed or would pass the model's limit. Other requests and models carry on.
class OutOfMemory : public Error {
 public:
  OutOfMemory(const std::string& message, std::size_t bytes) : Error(message), bytes_(bytes) {}
  /// The size of the failed allocation; 0 where the back end does not say.
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

 private:
  std::size_t bytes_;
};

/// The card faulted, and this process cannot use it again; or this request brought an isolated model's worker down.
class DeviceLost : public Error {
 public:
  using Error::Error;
};

/// The request was cancelled before it ran.
class Cancelled : public Error {
 public:
  using Error::Error;
};

/// The model is closed, or belongs to the process that this one was forked from.
class Closed : public Error {
 public:
  using Error::Error;
};

}  // namespace treadle
