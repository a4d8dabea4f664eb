// hub_probe MODEL [NAME VALUE]... prints the folder that holds the model.

#include <cstdio>
#include <string>

#include "base/error.h"
#include "checkpoint/hub.h"

int main(int argc, char** argv) {
  foveal::HubOptions options;
  for (int i = 2; i + 1 < argc; i += 2) {
    const std::string name = argv[i];
    const std::string value = argv[i + 1];
    if (name == "revision") options.revision = value;
    if (name == "download_dir") options.download_dir = value;
    if (name == "token") options.token = value;
    if (name == "weights") options.weights = value == "True";
  }
  try {
    std::fputs(foveal::locate_checkpoint(argv[1], options).c_str(), stdout);
  } catch (const foveal::LoadError& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
