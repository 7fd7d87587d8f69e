// The only source that includes pybind11, which is slow to compile.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "dispatch.h"
#include "tensorops/backends.h"

namespace py = pybind11;
using namespace tensorops;

PYBIND11_MODULE(_C, m) {
  const py::arg x("x"), y("y");
  const py::arg_v backend("backend", "auto");

  m.def("version", version);
  m.def("configured_op_count", configured_op_count);
  m.def("built_with_cuda", cuda::built);
  m.def("has_device", cuda::has_device);
  m.def("matmul", matmul, x, y, backend);
  m.def("total", total, x, backend);

  register_ops();
  py::list names;
  for (Size i = 0; i < op_count(); ++i) {
    const Op op = op_at(i);
    names.append(op.name);
    if (op.arity == 1) {
      const auto call = [op](const Vector& x, const std::string& on) { return elementwise(op, x, x, on); };
      m.def(op.name, call, x, backend);
    } else {
      const auto call = [op](const Vector& x, const Vector& y, const std::string& on) {
        return elementwise(op, x, y, on);
      };
      m.def(op.name, call, x, y, backend);
    }
  }
  m.attr("OPS") = names;
}
