#include "admin/operations.hpp"

#include <nlohmann/json.hpp>

#include "admin/metrics.hpp"
#include "models/messages.hpp"

namespace treadle::server {

/// A request, read. Each answer is shaped as gRPC's message, and `Operation::for_http` reshapes it where they differ.
struct Ask {
  Server& server;
  std::string name;
  std::string version;
  Json fields;
};

struct Operation {
  std::string_view rpc;
  std::string_view method;
  std::string_view route;
  /// Types in messages.proto.
  std::string_view request;
  std::string_view reply;
  /// The thread to run on; null for what is quick.
  Loop Server::* thread;
  Json (*run)(const Ask&);
  Json (*for_http)(Json) = nullptr;
};

namespace {

Json nothing(const Ask& /*ask*/) { return Json::object(); }
Json live(const Ask& /*ask*/) { return {{"live", true}}; }
bool is_ready(const Server& server) { return !server.draining && server.repository.ready(); }
Json ready(const Ask& ask) { return {{"ready", is_ready(ask.server)}}; }
Json health(const Ask& ask) { return {{"status", is_ready(ask.server) ? 1 : 2}}; }

Json model_ready(const Ask& ask) {
  try {
    return {{"ready", ask.server.repository.find(ask.name, ask.version)->model.healthy()}};
  } catch (const Failure& failure) {
    if (failure.code() == Code::invalid) throw;
    return {{"ready", false}};
  }
}

Json server_metadata(const Ask& ask) {
  Json extensions{"classification",      "sequence",           "model_repository", "schedule_policy",
                  "model_configuration", "binary_tensor_data", "statistics"};
  if (ask.server.settings.allow_shared_memory) extensions.push_back("system_shared_memory");
  return {{"name", ask.server.settings.name}, {"version", TREADLE_VERSION}, {"extensions", extensions}};
}

Json model_metadata(const Ask& ask) {
  const Served served = ask.server.repository.find(ask.name, ask.version);
  Json answer{{"name", served->name}, {"platform", served->face.platform}, {"versions", Json::array()}};
  const std::vector<Served> versions = ask.version.empty() ? ask.server.repository.served() : std::vector(1, served);
  for (const Served& each : versions) {
    if (each->name == ask.name) answer["versions"].push_back(each->version);
  }
  for (const auto& [side, ports] : {std::pair{"inputs", &served->face.inputs}, {"outputs", &served->face.outputs}}) {
    answer[side] = Json::array();
    for (const Port& port : *ports) {
      answer[side].push_back({{"name", port.name}, {"datatype", port.datatype}, {"shape", port.shape}});
    }
  }
  return answer;
}

Json model_config(const Ask& ask) {
  return {{"config", Json::parse(ask.server.repository.find(ask.name, ask.version)->face.config)}};
}

Json statistics_of(const ServedModel& served) {
  const Figures figures = figures_of(served);
  const auto total = [](std::uint64_t count, double seconds) {
    return Json{{"count", count}, {"ns", static_cast<std::uint64_t>(seconds * 1e9)}};
  };
  Json stages{{"success", total(figures.successes, figures.request_seconds)},
              {"fail", total(Tally::sum(served.tally.failures), served.tally.failure_ns / 1e9)},
              {"queue", total(figures.successes, figures.stats.queue_seconds)},
              {"compute_infer", total(figures.successes, figures.compute_seconds)}};
  for (const char* key : {"compute_input", "compute_output"}) stages[key] = total(figures.successes, 0);
  for (const char* key : {"cache_hit", "cache_miss"}) stages[key] = total(0, 0);
  return {{"name", served.name},
          {"version", served.version},
          {"last_inference", served.tally.last_ms.load()},
          {"inference_count", served.tally.rows.load()},
          {"execution_count", figures.stats.batches},
          {"inference_stats", stages},
          {"batch_stats", Json::array()},
          {"memory_usage", Json::array()}};
}

Json statistics(const Ask& ask) {
  Json all = Json::array();
  for (const Served& each : ask.server.repository.served()) {
    if (ask.name.empty() || (each->name == ask.name && (ask.version.empty() || each->version == ask.version))) {
      all.push_back(statistics_of(*each));
    }
  }
  if (all.empty() && !ask.name.empty()) refuse(Code::invalid, "requested model '{}' is not available", ask.name);
  return {{"model_stats", all}};
}

Json repository_index(const Ask& ask) {
  Json models = Json::array();
  for (const Repository::Row& row : ask.server.repository.index()) {
    if (row.state != "READY" && ask.fields.value("ready", false)) continue;
    Json& model = models.emplace_back(Json{{"name", row.name}, {"state", row.state}});
    if (!row.version.empty()) model["version"] = row.version;
    if (!row.reason.empty()) model["reason"] = row.reason;
  }
  return {{"models", models}};
}

void require_control(const Ask& ask) {
  if (ask.server.settings.allow_model_control) return;
  refuse(Code::forbidden, "loading and unloading are off; start the server with --allow-model-control");
}

Json load_model(const Ask& ask) {
  require_control(ask);
  std::string config;
  const Json parameters = ask.fields.value("parameters", Json::object());
  for (const auto& [key, value] : parameters.items()) {
    if (key != "config") refuse(Code::invalid, "failed to load '{}': Treadle cannot honour '{}'", ask.name, key);
    config = value.is_object() ? value.at("string_param") : value;
  }
  ask.server.repository.load(ask.name, config);
  return Json::object();
}

Json unload_model(const Ask& ask) {
  require_control(ask);
  ask.server.repository.unload(ask.name);
  ask.server.sequences.end_all_of(ask.name);
  return Json::object();
}

Json regions(const Ask& ask) {
  Json all = Json::object();
  for (const auto& region : ask.server.shared_memory.list(ask.name)) {
    all[region->name] = {
        {"name", region->name}, {"key", region->key}, {"offset", region->offset}, {"byte_size", region->size}};
  }
  return {{"regions", all}};
}

Json register_region(const Ask& ask) {
  if (!ask.server.settings.allow_shared_memory) {
    refuse(Code::forbidden, "shared memory is off; start the server with --allow-shared-memory");
  }
  ask.server.shared_memory.add(ask.name, ask.fields.at("key"), ask.fields.value("offset", std::uint64_t{0}),
                               ask.fields.at("byte_size"));
  return Json::object();
}

Json unregister_region(const Ask& ask) {
  ask.server.shared_memory.remove(ask.name);
  return Json::object();
}

Json no_regions(const Ask& /*ask*/) { return {{"regions", Json::object()}}; }
Json unsupported(const Ask& /*ask*/) { refuse(Code::unsupported, "Treadle does not have this extension"); }
Json metrics(const Ask& ask) { return prometheus_text(ask.server.repository.served()); }

Json only_member(Json answer) { return std::move(answer.front()); }
Json no_body(Json /*answer*/) { return ""; }  // NOLINT(performance-unnecessary-value-param)

Json status_alone(Json answer) {
  if (answer.front() != true) refuse(Code::invalid, "not ready");
  return "";
}

Json region_list(Json answer) {
  Json list = Json::array();
  for (Json& region : answer.front()) list.push_back(std::move(region));
  return list;
}

constexpr Loop Server::* loader = &Server::loader;
constexpr Loop Server::* reporter = &Server::reporter;

// clang-format off
constexpr Operation operations[] = {
  {"ServerLive", "GET", "/v2/health/live", "Nothing", "Live", nullptr, live, status_alone},
  {"ServerReady", "GET", "/v2/health/ready", "Nothing", "Ready", nullptr, ready, status_alone},
  {"/grpc.health.v1.Health/Check", "", "", "Nothing", "Health", nullptr, health},
  {"ModelReady", "GET", "/v2/models/*/ready", "Named", "Ready", nullptr, model_ready, status_alone},
  {"ServerMetadata", "GET", "/v2", "Nothing", "ServerMetadata", nullptr, server_metadata},
  {"ModelMetadata", "GET", "/v2/models/*", "Named", "ModelMetadata", nullptr, model_metadata},
  {"ModelConfig", "GET", "/v2/models/*/config", "Named", "ConfigReply", nullptr, model_config, only_member},
  {"ModelStatistics", "GET", "/v2/models/*/stats", "Named", "Statistics", reporter, statistics},
  {"RepositoryIndex", "POST", "/v2/repository/index", "IndexRequest", "Index", nullptr, repository_index, only_member},
  {"RepositoryModelLoad", "POST", "/v2/repository/models/*/load", "LoadRequest", "Nothing", loader, load_model, no_body},
  {"RepositoryModelUnload", "POST", "/v2/repository/models/*/unload", "LoadRequest", "Nothing", loader, unload_model,
   no_body},
  {"SystemSharedMemoryStatus", "GET", "/v2/systemsharedmemory/region/*/status", "Named", "Regions", nullptr, regions,
   region_list},
  {"SystemSharedMemoryRegister", "POST", "/v2/systemsharedmemory/region/*/register", "Region", "Nothing", nullptr,
   register_region, no_body},
  {"SystemSharedMemoryUnregister", "POST", "/v2/systemsharedmemory/region/*/unregister", "Named", "Nothing", nullptr,
   unregister_region, no_body},
  // Clients clear both kinds of shared memory before they use either.
  {"CudaSharedMemoryStatus", "GET", "/v2/cudasharedmemory/region/*/status", "Nothing", "Regions", nullptr, no_regions,
   region_list},
  {"CudaSharedMemoryUnregister", "POST", "/v2/cudasharedmemory/region/*/unregister", "Nothing", "Nothing", nullptr,
   nothing, no_body},
  {"", "POST", "/v2/cudasharedmemory/region/*/register", "", "", nullptr, unsupported},
  {"", "", "/v2/trace/setting", "", "", nullptr, unsupported},
  {"", "", "/v2/models/*/trace/setting", "", "", nullptr, unsupported},
  {"", "", "/v2/models/*/generate", "", "", nullptr, unsupported},
  {"", "", "/v2/models/*/generate_stream", "", "", nullptr, unsupported},
  {"", "", "/v2/logging", "", "", nullptr, unsupported},
  {"", "GET", "/metrics", "", "", reporter, metrics},
};
// clang-format on

Json read_fields(const std::string& body) {
  const auto limit_nesting = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > 32) refuse(Code::invalid, "the request's JSON is nested more than 32 deep");
    return true;
  };
  return body.empty() ? Json::object() : Json::parse(body, limit_nesting);
}

AdminReply answer(Server& server, const AdminRequest& request) {
  const Operation& operation = *request.operation;
  try {
    try {
      if (request.grpc) {
        const Json fields = from_protobuf(operation.request, request.body);
        const Ask ask{server, fields.value("name", ""), fields.value("version", ""), fields};
        return {Code::ok, to_protobuf(operation.reply, operation.run(ask))};
      }
      Json reply = operation.run({server, request.name, request.version, read_fields(request.body)});
      if (operation.for_http != nullptr) reply = operation.for_http(std::move(reply));
      return {Code::ok, reply.is_string() ? reply.get<std::string>() : to_json_text(reply)};
    } catch (const Json::exception& error) {
      refuse(Code::invalid, "the request's JSON is not as it should be: {}", error.what());
    }
  } catch (const std::exception& error) {
    const Failure failure = failure_from(error);
    return {failure.code(), failure.what()};
  }
}

}  // namespace

const Operation& http_operation(std::string_view method, std::string_view route) {
  for (const Operation& operation : operations) {
    if (operation.route != route || route.empty()) continue;
    if (operation.method.empty() || operation.method == method) return operation;
    refuse(Code::wrong_method, "this path takes {}, not {}", operation.method, method);
  }
  refuse(Code::not_found, "there is no such path");
}

const Operation& grpc_operation(std::string_view path) {
  constexpr std::string_view service = "/inference.GRPCInferenceService/";
  const std::string_view rpc = path.substr(path.starts_with(service) ? service.size() : 0);
  for (const Operation& operation : operations) {
    if (operation.rpc == rpc && !rpc.empty()) return operation;
  }
  refuse(Code::unsupported, "Treadle does not have the method '{}'", path);
}

bool is_probe(const Operation& operation) {
  return operation.run == live || operation.run == ready || operation.run == health;
}

void administer(Server& server, Loop& loop, AdminRequest request, std::weak_ptr<void> asker,
                std::function<void(AdminReply)> done) {
  constexpr int most_waiting = 256;
  static std::atomic<int> waiting[2];
  const auto thread = request.operation->thread;
  std::atomic<int>* queue = thread == nullptr ? nullptr : &waiting[thread == loader ? 1 : 0];
  if (queue != nullptr && (*queue)++ >= most_waiting) {
    --*queue;
    refuse(Code::overloaded, "{} requests of this kind are waiting already", most_waiting);
  }
  auto work = [&server, &loop, queue, request = std::move(request), asker = std::move(asker), done = std::move(done)] {
    loop.post([asker, done, reply = answer(server, request)] {
      if (!asker.expired()) done(reply);
    });
    if (queue != nullptr) --*queue;
  };
  thread == nullptr ? work() : (server.*thread).post(std::move(work));
}

}  // namespace treadle::server
