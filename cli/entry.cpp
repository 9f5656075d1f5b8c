#include "entry.hpp"

#include "arguments.hpp"
#include "runtime/request.hpp"
#include "serve.hpp"
#include "terminal.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

Status dispatch(int argc, char** argv, bool (*prepare)()) try {
  if (argc > 1 && std::string_view(argv[1]) == "serve") become_server(argv + 2);
  const auto parsed = parse_arguments(argc, argv);
  if (const auto* status = std::get_if<Status>(&parsed)) return *status;
  if (prepare != nullptr && !prepare()) return Status::failed;
  return std::get<std::function<Status()>>(parsed)();
} catch (const std::exception&) {
  std::rethrow_exception(runtime::current_error());
}

Status fail(Status status, std::string_view message) {
  complain(message);
  return status;
}

Status status_of(int argc, char** argv, bool (*prepare)()) {
  try {
    return dispatch(argc, argv, prepare);
  } catch (const InvalidInput& error) {
    return fail(Status::bad_input, error.what());
  } catch (const OutOfMemory& error) {
    return fail(Status::out_of_memory, error.what());
  } catch (const DeviceLost& error) {
    return fail(Status::device_lost, error.what());
  } catch (const std::exception& error) {
    return fail(Status::failed, error.what());
  }
}

}  // namespace
}  // namespace treadle::cli

int treadle_main(int argc, char** argv, bool (*prepare)()) {
  return static_cast<int>(treadle::cli::status_of(argc, argv, prepare));
}
