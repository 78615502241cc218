// Stands in front of the operators that can be routed. It sends a call on to Python only if a kernel may gain on it,
// since that takes microseconds. interception.py builds it against the torch that is installed.
#include <ATen/core/Tensor.h>
#include <ATen/ops/cumsum_ops.h>
#include <ATen/ops/index_select_ops.h>
#include <ATen/ops/kthvalue_ops.h>
#include <ATen/ops/median_ops.h>
#include <ATen/ops/nanmedian_ops.h>
#include <ATen/ops/quantile_ops.h>
#include <ATen/ops/sort_ops.h>
#include <ATen/ops/sum_ops.h>
#include <ATen/ops/topk_ops.h>
#include <torch/library.h>

#include <string>

namespace {

// One operator's. Python owns it, and changes it while calls are under way.
struct State {
  int64_t fewest[2];  // the size from which a call is sent on: on the CPU, and on any other device
  int64_t passed_on;
};
constexpr int64_t NEVER = INT64_MAX;

// The Python kernels are registered for a key that no call has by itself.
constexpr auto TO_PYTHON = c10::DispatchKey::TESTING_ONLY_GenericMode;

// aoti_torch_get_current_cuda_stream and cuStreamIsCapturing, or null without CUDA.
int (*get_current_stream)(int32_t device, void** stream);
int (*get_capture_status)(void* stream, int* status);

bool is_capturing(const at::Tensor& x) {
  void* stream = nullptr;
  int status = 0;
  if (!x.is_cuda() || !get_current_stream || get_current_stream(x.get_device(), &stream)) return false;
  return stream && !get_capture_status(stream, &status) && status;
}

// The size of a call, as `Tree.routed_from` counts it. It is 0 for a call that no kernel takes.
template <class... Others> int64_t size_of(const at::Tensor& x, const Others&...) { return x.numel(); }

int64_t size_of(const at::Tensor& x, at::OptionalIntArrayRef dims, bool, std::optional<at::ScalarType> dtype) {
  return dims && dims->size() == 1 && !dtype ? x.numel() : 0;
}

int64_t size_of(const at::Tensor& x, int64_t dim, const at::Tensor& index) {
  return -x.dim() <= dim && dim < x.dim() && x.numel() ? x.numel() / x.size(dim) * index.numel() : 0;
}

// Whether all of a call's tensors are plain and dense, and so have sizes that can be read.
bool is_plain(c10::DispatchKeySet below, const at::Tensor& x) {
  const bool is_dense = c10::toFunctionalityKey(below.highestPriorityTypeId()) == c10::DispatchKey::Dense;
  return is_dense && !below.has_backend(c10::BackendComponent::MetaBit) && !x.key_set().has(c10::DispatchKey::Python);
}

template <class Op, class Schema = typename Op::schema> struct Interceptor;

template <class Op, class Result, class... Others> struct Interceptor<Op, Result(const at::Tensor&, Others...)> {
  static inline State* state;

  static Result call(c10::DispatchKeySet keys, const at::Tensor& x, Others... others) {
    keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    const int64_t fewest = __atomic_load_n(&state->fewest[!x.is_cpu()], __ATOMIC_RELAXED);
    if (fewest != NEVER) {
      if (is_plain(keys, x) && (size_of(x, others...) >= fewest || is_capturing(x))) keys = keys.add(TO_PYTHON);
      else __atomic_fetch_add(&state->passed_on, 1, __ATOMIC_RELAXED);
    }
    return Op::redispatch(keys, x, std::move(others)...);
  }

  static bool install_if_named(torch::Library& library, const std::string& name, State* own, c10::DispatchKey key) {
    if (name != std::string(Op::name) + (*Op::overload_name ? "." : "") + Op::overload_name) return false;
    state = own;
    library.impl(name.c_str(), torch::dispatch(key, TORCH_FN(call)));
    return true;
  }
};

template <class... Ops> bool install_one_of(const char* name, State* state, c10::DispatchKey key) {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  return (Interceptor<Ops>::install_if_named(*library, name, state, key) || ...);
}

}  // namespace

extern "C" void use_cuda(decltype(get_current_stream) stream, decltype(get_capture_status) status) {
  get_capture_status = status, get_current_stream = stream;
}

// `name` is as in "aten::sort.stable". It is never removed again.
extern "C" bool install(const char* name, State* state) {
  using namespace at::_ops;
  using Key = c10::DispatchKey;
  // torch composes these of other operators, and does so at the autograd keys unless those are switched off.
  for (Key key : {Key::AutogradCPU, Key::AutogradCUDA}) install_one_of<quantile, quantile_scalar>(name, state, key);
  return install_one_of<topk, kthvalue, median, median_dim, nanmedian, nanmedian_dim, quantile, quantile_scalar, sort_stable,
                        sum_dim_IntList, cumsum, index_select>(name, state, Key::BackendSelect);
}
