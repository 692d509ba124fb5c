// Prints the Xaxpy parameters that a device gets: look_up TYPE VENDOR ARCHITECTURE NAME
#include <iostream>

#include "database/kernels/xaxpy/xaxpy.cpp"

using namespace clblast::database;

static bool print(const DatabaseVendor& vendor, const std::string& architecture, const std::string& name) {
  for (const auto& block : vendor.architectures)
    for (const auto& row : block.devices) {
      std::string stored(row.name.data());
      stored.erase(stored.find_last_not_of(' ') + 1);
      if (block.name == architecture && stored == name.substr(0, 50)) {
        std::cout << row.parameters[0] << ' ' << row.parameters[1] << ' ' << row.parameters[2];
        return true;
      }
    }
  return false;
}

int main(int, char** given) {
  for (const auto& vendor : XaxpySingle.vendors)
    if (vendor.type == given[1] && vendor.name == given[2])
      for (const char* architecture : {(const char*)given[3], "default"})
        for (const char* name : {(const char*)given[4], "default"})
          if (print(vendor, architecture, name)) return 0;
  for (const auto& vendor : XaxpySingle.vendors)
    if (vendor.type == kDeviceTypeAll && print(vendor, "default", "default")) return 0;
  return 1;
}
