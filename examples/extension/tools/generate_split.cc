// Writes the split sources, which register the ops of the index. Usage: generate_split INDEX FOLDER
#include <cstdio>
#include <fstream>
#include <string>

#include "tensorops/ops.h"

static bool write_if_different(const std::string& path, const std::string& text) {
  std::string old;
  std::getline(std::ifstream(path), old, '\0');
  return old == text || (std::ofstream(path) << text << std::flush).good();
}

int main(int argc, char** argv) {
  std::ifstream index(argc == 3 ? argv[1] : "");
  if (!index) {
    std::fputs("cannot read the op index. Usage: generate_split INDEX FOLDER\n", stderr);
    return 2;
  }

  std::string declarations[tensorops::kSplits], calls[tensorops::kSplits];
  for (std::string name, arity; index >> name >> arity;) {
    const int split = tensorops::split_of(name.c_str());
    declarations[split] += "void kernel_" + name + "(const double*, const double*, double*, Size);\n";
    calls[split] += "  add_op({\"" + name + "\", " + arity + ", kernel_" + name + "});\n";
  }

  for (int split = 0; split < tensorops::kSplits; ++split) {
    const std::string number = std::to_string(split);
    const std::string path = std::string(argv[2]) + "/split_" + number + ".cc";
    const std::string text =
        "// Written by generate_split over a tracked placeholder. Do not commit.\n"
        "#include \"tensorops/ops.h\"\n\nnamespace tensorops {\n\n" +
        declarations[split] + "\ntemplate <>\nvoid register_split<" + number + ">() {\n" + calls[split] +
        "}\n\n}  // namespace tensorops\n";
    if (!write_if_different(path, text)) {
      std::perror(path.c_str());
      return 1;
    }
  }
}
