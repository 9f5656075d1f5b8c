#include "runtime/loading/open.hpp"

#include <fmt/format.h>

#include "backend/function_engine.hpp"
#include "runtime/card/card_replica.hpp"
#include "runtime/host_replica.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {

void rethrow_for(const std::string& name) {
  const auto named = [&](const std::exception& error) {
    // A worker's error has been through here already.
    const std::string_view text = error.what();
    const bool is_named = text.substr(0, text.find(": ")).ends_with(std::filesystem::path(name).filename().string());
    return is_named ? std::string(text) : fmt::format("{}: {}", name, text);
  };
  try {
    throw;
  } catch (const InvalidInput& error) {
    throw InvalidInput(named(error));
  } catch (const ModelError& error) {
    throw ModelError(named(error));
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(named(error), error.bytes());
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(name + ": the host is out of memory", 0);
  } catch (const std::filesystem::filesystem_error& error) {
    throw ModelError(named(error));
  }
}

Model open_replicas(const std::string& name, std::vector<std::unique_ptr<Replica>> replicas, LoadOptions options,
                    const std::string& note, const std::function<void(ModelState&)>& before_tuning) {
  if (options.isolated)
    throw InvalidInput("only a file can be isolated; put this model in a Python file, and load that");
  const backend::Facts& facts = replicas.front()->facts();
  if (facts.signature.outputs.empty()) throw ModelError("the model has no outputs");
  const std::string backend = facts.backend;
  fit_options(facts.signature, options);
  const auto state = std::static_pointer_cast<ModelState>(
      manage(std::make_unique<ModelState>(name, std::move(replicas), std::move(options), note)));
  stop_before_statics_of(backend);
  if (before_tuning) before_tuning(*state);
  state->tune();
  // Again, for the statics that a library makes only as it first runs.
  stop_before_statics_of(backend + ", having run");
  return Model(state);
}

Model open_on_host(const std::string& name, std::unique_ptr<backend::HostEngine> engine, const LoadOptions& options,
                   const std::string& note) {
  std::vector<std::unique_ptr<Replica>> replicas;
  replicas.push_back(make_host_replica(std::move(engine), options));
  return open_replicas(name, std::move(replicas), options, note);
}

Model open_function(const std::string& name, BatchFunction function, backend::Facts facts, const LoadOptions& options) {
  return guarded_load(name, [&] {
    const Placement placement(options);
    if (!placement.automatic && !placement.cards.empty())
      throw InvalidInput("a function runs on the CPU, and a card was named");
    return open_on_host(name, backend::function_engine(std::move(function), std::move(facts)), options);
  });
}

Model open_on_cards(const std::string& name, const std::vector<int>& cards, const backend::CardLoader& loader,
                    const LoadOptions& options) {
  std::vector<std::unique_ptr<Replica>> replicas;
  replicas.reserve(cards.size());
  for (const int card : cards) replicas.push_back(make_card_replica(Card::get(card), loader, name, options));
  return open_replicas(name, std::move(replicas), options);
}

}  // namespace treadle::runtime
