#include "models/messages.hpp"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "base/failure.hpp"

namespace treadle::server {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

constexpr char compiled_schema[] =
#include "messages.inc"
    ;

class Schema {
 public:
  Schema() {
    pb::SetLogHandler(nullptr);  // Or any client could write to the log.
    pb::FileDescriptorSet files;
    files.ParseFromArray(compiled_schema, sizeof compiled_schema - 1);
    pool_.BuildFile(files.file(0));
  }

  std::unique_ptr<pb::Message> make(std::string_view type) {
    const pb::Descriptor* found = pool_.FindMessageTypeByName("inference." + std::string(type));
    return std::unique_ptr<pb::Message>(factory_.GetPrototype(found)->New());
  }

 private:
  pb::DescriptorPool pool_;
  pb::DynamicMessageFactory factory_;
};

std::unique_ptr<pb::Message> make_message(std::string_view type) {
  static Schema schema;
  return schema.make(type);
}

Json json_of(const pb::Message& message);

// `index` is -1 for a field that does not repeat.
Json json_of(const pb::Message& m, const Field* field, int index) {
  const pb::Reflection& r = *m.GetReflection();
  const bool one = index < 0;
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return one ? r.GetInt32(m, field) : r.GetRepeatedInt32(m, field, index);
    case Field::CPPTYPE_INT64:
      return one ? r.GetInt64(m, field) : r.GetRepeatedInt64(m, field, index);
    case Field::CPPTYPE_UINT32:
      return one ? r.GetUInt32(m, field) : r.GetRepeatedUInt32(m, field, index);
    case Field::CPPTYPE_UINT64:
      return one ? r.GetUInt64(m, field) : r.GetRepeatedUInt64(m, field, index);
    case Field::CPPTYPE_FLOAT:
      return one ? r.GetFloat(m, field) : r.GetRepeatedFloat(m, field, index);
    case Field::CPPTYPE_BOOL:
      return one ? r.GetBool(m, field) : r.GetRepeatedBool(m, field, index);
    case Field::CPPTYPE_ENUM:
      return (one ? r.GetEnum(m, field) : r.GetRepeatedEnum(m, field, index))->name();
    case Field::CPPTYPE_STRING:
      return one ? r.GetString(m, field) : r.GetRepeatedString(m, field, index);
    default:
      return json_of(one ? r.GetMessage(m, field) : r.GetRepeatedMessage(m, field, index));
  }
}

// Not protobuf's own JSON, which writes 64-bit numbers as strings, where Triton's clients read numbers.
Json json_of(const pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    if (field->is_repeated()) {
      Json& all = object[field->name()] = field->is_map() ? Json::object() : Json::array();
      for (int index = 0; index < reflection.FieldSize(message, field); ++index) {
        Json item = json_of(message, field, index);
        (field->is_map() ? all[item["key"].get<std::string>()] : all.emplace_back()) =
            std::move(field->is_map() ? item["value"] : item);
      }
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      object[field->name()] = json_of(message, field, -1);
    }
  }
  return object;
}

std::unique_ptr<pb::Message> read_json(std::string_view type, const std::string& text) {
  auto message = make_message(type);
  const auto status = pb::util::JsonStringToMessage(text, message.get());
  if (!status.ok()) refuse(Code::invalid, "cannot honour this {}: {}", type, status.message().as_string());
  return message;
}

struct FirstError : pb::io::ErrorCollector {
  void AddError(int line, int /*column*/, const std::string& message) override {
    constexpr std::string_view unknown = "has no field named ";
    const std::size_t at = message.find(unknown);
    const std::string cause =
        at == message.npos ? message : "Treadle cannot honour " + message.substr(at + unknown.size());
    if (text.empty()) text = "line " + std::to_string(line + 1) + ": " + cause;
  }
  std::string text;
};

}  // namespace

Json from_protobuf(std::string_view type, std::string_view bytes) {
  const auto message = make_message(type);
  if (!message->ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    refuse(Code::invalid, "the request is not valid protobuf");
  }
  return json_of(*message);
}

Json from_pbtxt(std::string_view type, const std::string& text) {
  const auto message = make_message(type);
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(16);
  if (!parser.ParseFromString(text, message.get())) refuse(Code::invalid, "config.pbtxt, {}", error.text);
  return json_of(*message);
}

Json from_json_text(std::string_view type, const std::string& text) { return json_of(*read_json(type, text)); }

std::string to_protobuf(std::string_view type, const Json& message) {
  return read_json(type, to_json_text(message))->SerializeAsString();
}

std::string text_at(const Json& object, const char* key) { return object.at(key).get<std::string>(); }

std::string to_json_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace treadle::server
