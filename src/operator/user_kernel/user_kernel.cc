#include "operator/user_kernel/user_kernel.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/fail.h"
#include "core/listing.h"
#include "engine/host.h"
#include "plait/cuda_kernel.h"
#include "plait/extension/cuda_source.h"
#include "plait/extension/invoke.h"
#include "tensor/tape.h"
#include "tensor/tensor_impl.h"

namespace plait {

void cpu::user_kernel(const KernelCall& /*call*/) {
  fail(ErrorKind::kRuntime, "a CUDA kernel runs only on a GPU");
}

namespace cuda {
namespace {

void infer_user_kernel(Inference& call) {
  int input = 0;
  for (const KernelParameter& parameter : call.attrs<UserKernelAttrs>().program->parameters) {
    if (!parameter.is_pointer) continue;
    call.require_layout(input);
    if (parameter.is_written && call.has_input(input)) call.mutate(input);
    ++input;
  }
}

const Operator kUserKernel({
    .name = "cuda_kernel",
    .infer = infer_user_kernel,
    .cpu = {.run = cpu::user_kernel},
});

/// An `extern "C"` symbol tells nothing of its parameters, so a template is instantiated on the
/// kernel's type, whose symbol does.
Source with_signature(const std::string& text, const std::string& name) {
  return {.text = "template <class> __global__ void plait_signature() {}\n#line 1\n" + text,
          .names = {name, fmt::format("plait_signature<decltype(&{})>", name)}};
}

std::shared_ptr<const UserProgram> compile_program(const std::string& text,
                                                   const std::string& name) {
  std::string key = name + '\n' + text;
  if (key.find('\0') != std::string::npos) fail(ErrorKind::kValue, "the text holds a zero byte");
  Source source = with_signature(text, name);
  std::vector<KernelParameter> parameters =
      parameters_in(backend().precompile(source).symbols.at(1));
  if (std::ranges::none_of(parameters, &KernelParameter::is_written)) {
    fail(ErrorKind::kType, "it can write nothing, as no parameter is a pointer to non-const");
  }
  return std::make_shared<UserProgram>(
      UserProgram{std::move(source), std::move(key), std::move(parameters)});
}

Tensor checked_array(const Tensor& x, const KernelParameter& parameter) {
  if (!x.defined()) return x;
  if (parameter.dtype && x.dtype() != *parameter.dtype) {
    fail(ErrorKind::kType, "it needs {}; received {}", *parameter.dtype, describe(x));
  }
  if (x.device().type() != DeviceType::kCuda) {
    fail(ErrorKind::kValue, "the tensor is on {}; move it to a GPU with .to()", x.device());
  }
  if (write_needs_recording(x, {})) {
    fail(ErrorKind::kRuntime,
         "the tensor requires a gradient, which autograd cannot take through a kernel; launch it "
         "in an autograd.Function that has a backward, or under no_grad");
  }
  return x;
}

Buffer checked_array(const Buffer& x, const KernelParameter& parameter) {
  if (x.present() && parameter.dtype && x.dtype != *parameter.dtype) {
    fail(ErrorKind::kType, "it needs {}; received {}", *parameter.dtype, x.dtype);
  }
  return x;
}

std::string in_words(const Tensor& x) { return x.defined() ? describe(x) : "none"; }
std::string in_words(const Buffer& /*x*/) { return "a buffer"; }

std::array<std::int64_t, 3> in_three_dimensions(std::string_view name, const Ints& counts) {
  if (counts.empty() || counts.size() > 3) {
    fail(ErrorKind::kValue, "{} must have 1 to 3 counts; received {}", name, counts);
  }
  std::array<std::int64_t, 3> padded = {1, 1, 1};
  std::copy(counts.begin(), counts.end(), padded.begin());
  return padded;
}

/// Checks the arguments against the parameters. It appends the tensors or buffers to `arrays`, and
/// returns the rest of the launch.
template <class Array, class Arrays>
UserKernelAttrs bind_arguments(const std::shared_ptr<const UserProgram>& program,
                               const std::vector<std::variant<Array, Scalar>>& arguments,
                               const LaunchOptions& options, Arrays& arrays) {
  const std::vector<KernelParameter>& parameters = program->parameters;
  if (arguments.size() != parameters.size()) {
    fail(ErrorKind::kType, "it takes {} arguments, not {}", parameters.size(), arguments.size());
  }
  UserKernelAttrs attrs = {.program = program,
                           .numbers = {},
                           .sizes = {.grid = in_three_dimensions("grid", options.grid),
                                     .block = in_three_dimensions("block", options.block),
                                     .shared_bytes = options.shared_bytes}};
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    try {
      if (const auto* x = std::get_if<Array>(&arguments[i])) {
        if (!parameters[i].is_pointer) {
          fail(ErrorKind::kType, "it needs a number; received {}", in_words(*x));
        }
        arrays.push_back(checked_array(*x, parameters[i]));
      } else {
        const Scalar number = std::get<Scalar>(arguments[i]);
        if (parameters[i].is_pointer) {
          fail(ErrorKind::kType, "it needs a tensor; received {}", number);
        }
        attrs.numbers.push_back(pack(number, parameters[i]));
      }
    } catch (const Error& error) {
      fail(error.kind(), "argument {} is {}, and {}", i, parameters[i].type, error.what());
    }
  }
  return attrs;
}

void launch_program(const std::shared_ptr<const UserProgram>& program,
                    const std::vector<Kernel::Argument>& arguments, const LaunchOptions& options) {
  TensorList inputs;
  UserKernelAttrs attrs = bind_arguments(program, arguments, options, inputs);
  const auto first = std::ranges::find_if(inputs, &Tensor::defined);
  if (first == inputs.end()) fail(ErrorKind::kValue, "it needs a tensor, to know its GPU");
  // A launch that the GPU refused would leave the written tensors failed.
  backend().check_launch(first->device(), attrs.sizes);
  invoke(kUserKernel, inputs, std::move(attrs));
}

}  // namespace

Kernel::Kernel(const std::string& source, const std::string& name) {
  const engine::HostUnlocked unlocked;
  program_ = naming_errors("cuda.Kernel " + name, [&] { return compile_program(source, name); });
}

void Kernel::operator()(const std::vector<Argument>& arguments,
                        const LaunchOptions& options) const {
  naming_errors(program_->source.names[0], [&] { launch_program(program_, arguments, options); });
}

std::string Kernel::signature() const {
  const auto type_of = [](const KernelParameter& parameter) { return parameter.type; };
  return fmt::format("{}({})", program_->source.names[0], listing(program_->parameters, type_of));
}

struct KernelSource::Programs {
  std::string text;
  std::mutex mutex;
  /// `mutex` guards it.
  std::map<std::string, std::shared_ptr<const UserProgram>> by_name;

  std::shared_ptr<const UserProgram> get(const std::string& name) {
    const std::lock_guard lock(mutex);
    std::shared_ptr<const UserProgram>& program = by_name[name];
    if (!program) program = compile_program(text, name);
    return program;
  }
};

KernelSource::KernelSource(std::string text) : programs_(new Programs) {
  programs_->text = std::move(text);
}

void KernelSource::launch(const std::string& name, const std::vector<Argument>& arguments,
                          const LaunchOptions& options) const {
  naming_errors(name, [&] {
    KernelCall call;
    call.attributes = bind_arguments(programs_->get(name), arguments, options, call.inputs);
    // Compiling has loaded the CUDA backend, which has this kernel.
    kUserKernel.kernel_on(DeviceType::kCuda).run(call);
  });
}

}  // namespace cuda
}  // namespace plait
