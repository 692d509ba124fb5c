// The declarations that the headers need. CLBlast's packages do not ship its own.
#pragma once
#include <array>
#include <string>
#include <vector>

namespace clblast {
enum class Precision { kHalf, kSingle, kDouble, kComplexSingle, kComplexDouble };
namespace database {
using Name = std::array<char, 51>;
using Params = std::array<size_t, 16>;
const std::string kDeviceTypeCPU = "CPU", kDeviceTypeGPU = "GPU", kDeviceTypeAccelerator = "accelerator";
const std::string kDeviceTypeAll = "default";
const Name kDeviceNameDefault = {"default"};
struct DatabaseDevice { Name name; Params parameters; };
struct DatabaseArchitecture { std::string name; std::vector<DatabaseDevice> devices; };
struct DatabaseVendor { std::string type, name; std::vector<DatabaseArchitecture> architectures; };
struct DatabaseEntry {
  std::string kernel;
  Precision precision;
  std::vector<std::string> parameter_names;
  std::vector<DatabaseVendor> vendors;
};
}
}
