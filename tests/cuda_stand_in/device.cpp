// Gives a CPU-only torch a device "cuda". Its tensors lie in host memory, and the CPU's kernels compute them.
// It keeps two of CUDA's rules: a call's tensors must be on one device, and a failed assertion ends the context.

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/FakeGuardImpl.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <regex>

namespace {

using at::Tensor;
using c10::DispatchKey;

const c10::Device kGpu(c10::kCUDA, 0);
const c10::Device kHost(c10::kCPU);

// A CPU kernel raises these about its operands' values. A GPU's finds them only as it runs.
const std::regex kAssertedOnAGpu("^(?!Dimension).*(out of bounds|index out of range|between 0 and 1)");
std::string sticky_error;

struct GpuAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = bytes ? c10::alloc_cpu(bytes) : nullptr;
    return {memory, memory, &c10::free_cpu, kGpu};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
} gpu_allocator;

// The same memory, under the name of another device.
Tensor relabelled(const Tensor& tensor, c10::Device device) {
  auto* owner = new c10::Storage(tensor.storage());
  auto release = [](void* storage) { delete static_cast<c10::Storage*>(storage); };
  c10::Storage storage(c10::Storage::use_byte_size_t(), owner->nbytes(), {owner->mutable_data(), owner, release, device},
                       device.is_cuda() ? &gpu_allocator : c10::GetCPUAllocator(), /*resizable=*/true);
  c10::DispatchKeySet keys(device.is_cuda() ? DispatchKey::CUDA : DispatchKey::CPU);
  Tensor twin = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, tensor.dtype());
  twin.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  twin._set_conj(tensor.is_conj());
  twin._set_neg(tensor.is_neg());
  return twin;
}

void change_tensors_in(c10::IValue& value, const std::function<Tensor(const Tensor&)>& change) {
  if (value.isTensor() && value.toTensor().defined()) {
    value = change(value.toTensor());
  } else if (value.isList()) {
    c10::impl::GenericList items = value.toList().copy();
    for (size_t place = 0; place < items.size(); place++) {
      c10::IValue item = items.get(place);
      change_tensors_in(item, change);
      items.set(place, item);
    }
    value = items;
  }
}

void call_with_sticky_errors(const c10::OperatorHandle& op, c10::Stack* stack) {
  TORCH_CHECK(sticky_error.empty(), sticky_error);
  try {
    c10::impl::ExcludeDispatchKeyGuard below_autograd(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    op.callBoxed(stack);
  } catch (const c10::Error& error) {
    if (!std::regex_search(error.msg(), kAssertedOnAGpu)) throw;
    sticky_error = "CUDA error: device-side assert triggered";
    TORCH_CHECK(false, sticky_error);
  }
}

struct Written {
  Tensor on_gpu, on_host;
};

void compute_on_the_host(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_a_copy = schema.name() == "aten::copy_";
  std::vector<Written> written;
  auto value = stack->end() - schema.arguments().size();
  for (const c10::Argument& argument : schema.arguments()) {
    const bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
    const bool holds_indices = argument.name() == "indices" && value->isList();
    if (value->isDevice()) *value = kHost;
    change_tensors_in(*value++, [&](const Tensor& tensor) {
      if (tensor.is_cpu()) {
        TORCH_CHECK(is_a_copy || holds_indices || (tensor.dim() == 0 && !is_written),
                    "Expected all tensors to be on the same device, but ", argument.name(), " is on cpu in ", schema.name());
        return tensor;
      }
      Tensor on_host = relabelled(tensor, kHost);
      if (is_written) written.push_back({tensor, on_host});
      return on_host;
    });
  }
  call_with_sticky_errors(op, stack);
  for (auto& [on_gpu, on_host] : written) {  // a kernel may have resized its `out`
    if (on_gpu.sizes() == on_host.sizes() && on_gpu.const_data_ptr() == on_host.const_data_ptr()) continue;
    c10::TensorImpl* resized = on_gpu.unsafeGetTensorImpl();
    resized->set_storage_keep_dtype(relabelled(on_host, kGpu).storage());
    resized->set_sizes_and_strides(on_host.sizes(), on_host.strides(), on_host.storage_offset());
  }
  for (auto result = stack->end() - schema.returns().size(); result != stack->end(); result++) {
    change_tensors_in(*result, [&](const Tensor& tensor) {
      for (auto& [on_gpu, on_host] : written)
        if (on_host.is_same(tensor)) return on_gpu;
      return is_a_copy ? tensor : relabelled(tensor, kGpu);
    });
  }
}

// For the ops that touch only a tensor's description, whose CPU kernels therefore serve any device.
void use_the_cpus_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

void register_kernels() {
  const std::set<std::string> views = {"as_strided", "is_set_to",       "resize_",      "set_",          "unfold",
                                       "view",       "view_as_complex", "view_as_real", "_reshape_alias"};
  const std::set<std::string> asking_for_the_device = {"copy_", "convolution", "convolution_backward"};
  auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  for (const c10::OperatorName& full : c10::Dispatcher::singleton().getAllOpNames()) {
    auto op = c10::Dispatcher::singleton().findSchema(full);
    if (!op || full.getNamespace() != "aten" || op->hasKernelForDispatchKey(DispatchKey::CUDA)) continue;
    const std::string name = full.name.substr(std::strlen("aten::"));
    const bool has_a_kernel = op->hasKernelForDispatchKey(DispatchKey::CPU) || asking_for_the_device.count(name);
    if (!has_a_kernel || name.find("_for_cpu") != name.npos) continue;
    library->impl(c10::toString(full).c_str(), views.count(name)
                                                   ? torch::CppFunction::makeFromBoxedFunction<&use_the_cpus_kernel>()
                                                   : torch::CppFunction::makeFromBoxedFunction<&compute_on_the_host>());
  }
}

int64_t choose_an_attention(const Tensor& query, const Tensor&, const Tensor&, const std::optional<Tensor>&, double, bool,
                            std::optional<double>, bool shares_heads) {
  const bool is_fused = query.dim() == 4 && query.element_size() <= 4 && !shares_heads &&
                        at::globalContext().userEnabledMemEfficientSDP();
  return static_cast<int64_t>(is_fused ? at::SDPBackend::efficient_attention : at::SDPBackend::math);
}

struct OneGpu : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  int getNumGPUs() const override { return 1; }
};

}  // namespace

extern "C" void install() {
  static c10::impl::FakeGuardImpl<c10::kCUDA> guard;
  c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)].store(&guard);
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) OneGpu();  // torch has made its own already
  c10::SetAllocator(c10::kCUDA, &gpu_allocator);
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(&choose_an_attention);
  register_kernels();
}
