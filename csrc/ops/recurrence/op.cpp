// The scans: running sums, products and extremes, and linear recurrences.
#include "ops/recurrence/op.h"

#include "glue/call/device.h"
#include "glue/forms/library.h"
#include "glue/call/planner.h"

namespace dimwise {
namespace {

class LineScan : public Call {
 public:
  LineScan(const Arguments& arguments, const Tensor& self, Scan op)
      : Call(arguments.name(), self),
        op_(op),
        dim_(meta.wrap_dim(arguments.integer("dim"))),
        reverse_(arguments.flag("reverse")),
        exclusive_(arguments.flag("exclusive")),
        skips_nan_(arguments.skips_nan()) {
    along.set(dim_);
    meta.can_overwrite_input = true;
  }

  void run(at::TensorList results) const override { scan(meta.self(), results); }

 protected:
  virtual at::ScalarType element_dtype(at::ScalarType result) const { return result; }
  virtual void read_others(Planner& /*planner*/) const {}

  void scan(const Tensor& input, at::TensorList results) const {
    const at::ScalarType dtype = element_dtype(results[0].scalar_type());
    warn_if_imaginary_part_is_lost(meta.op, input, dtype);
    Planner planner(input, dim_);
    planner.write(results);
    read_others(planner);
    Plan& plan = planner.finish();
    if (reverse_) plan.reverse();
    Device device(input);
    device.kernels().scan({op_, to_dtype(dtype), exclusive_, skips_nan_}, plan, device);
  }

  Scan op_;
  int64_t dim_;
  bool reverse_, exclusive_, skips_nan_;
};

class ArithmeticScan final : public LineScan {
 public:
  ArithmeticScan(const Arguments& arguments, Scan op)
      : LineScan(arguments, arguments.self(), op), given_dtype_(arguments.dtype()) {
    const at::ScalarType own = meta.self().scalar_type();
    meta.add_result_like_self(not_bool(given_dtype_.value_or(is_integral(own) ? at::kLong : own)));
  }

  void run(at::TensorList results) const override {
    const Tensor& self = meta.self();
    const bool cleans = skips_nan_ && hides_nan(self.scalar_type(), results[0].scalar_type());
    scan(cleans ? self.masked_fill(self.isnan(), op_ == Scan::Sum ? 0 : 1) : self, results);
  }

  // Without `dtype`, the elements are cast to out's.
  void take_outs(at::TensorList outs) override {
    const at::ScalarType dtype = not_bool(outs[0].scalar_type());
    TORCH_CHECK(!std::string_view(meta.op).ends_with('_') || given_dtype_.value_or(dtype) == dtype,
                meta.op, "(): Bad in-place call: dtype must be input's, ", dtype, ", but is ",
                given_dtype_.value_or(dtype));
    if (given_dtype_) check_out_dtype(meta.op, outs[0], *given_dtype_);
    dtype_for_out = dtype;
  }

 private:
  at::ScalarType not_bool(at::ScalarType dtype) const {
    TORCH_CHECK_NOT_IMPLEMENTED(dtype != at::kBool, meta.op,
                                "(): the result cannot be Bool; give it an integer dtype");
    return dtype;
  }

  OptionalDtype given_dtype_;
};

class ExtremeScan final : public LineScan {
 public:
  ExtremeScan(const Arguments& arguments, Scan op) : LineScan(arguments, arguments.self(), op) {
    const at::ScalarType dtype = meta.self().scalar_type();
    TORCH_CHECK_NOT_IMPLEMENTED(!at::isComplexType(dtype), meta.op,
                                "(): input must be real, since ", dtype, " numbers have no order");
    meta.add_result_like_self(dtype);
    meta.add_result_like_self(at::kLong);
  }
};

class LogarithmicScan final : public LineScan {
 public:
  LogarithmicScan(const Arguments& arguments, Scan op) : LineScan(arguments, arguments.self(), op) {
    const at::ScalarType dtype = floating_dtype(meta.self().scalar_type());
    meta.add_result_like_self(op == Scan::Shares ? widest_dtype(dtype) : dtype);
    if (op == Scan::Shares) meta.add_result_like_self(widest_dtype(dtype));
  }
};

// A base, so that it is there before the Call that refers to it.
struct Terms {
  Tensor terms;
};

// `b` has the part of self. The third input is the initial value, or the adjoint's scale.
class Recurrence final : private Terms, public LineScan {
 public:
  Recurrence(const Arguments& arguments, Scan op)
      : Terms{terms_of_recurrence(arguments.tensor("a"), arguments.tensor("b"))},
        LineScan(arguments, terms, op),
        a_(arguments.tensor("a")),
        third_(arguments.tensor(op == Scan::Recurrence ? "initial" : "scale")) {
    const Tensor& b = meta.self();
    meta.add_broadcast_input("a", a_, b.sym_sizes(), "b's shape");
    if (op == Scan::RecurrenceAdjoint) {
      reverse_ = !reverse_;  // the argument is the direction of the recurrence itself
      meta.add_broadcast_input("scale", third_, b.sym_sizes(), "b's shape");
    } else if (third_.defined()) {
      meta.add_broadcast_input("initial", third_,
                               reduced_sizes(b.sym_sizes(), along, third_.dim() == b.dim()),
                               "the shape of one step of b");
    }

    // A number, which comes as a 0-dim float64 tensor, does not widen the result.
    const bool is_number = arguments.tensor("b").dim() == 0 && b.dim() > 0;
    at::ScalarType dtype = (is_number ? a_ : b).scalar_type();
    bool complex = false;
    for (const Tensor* input : meta.inputs) {
      if (op == Scan::Recurrence && input != &b && input->dim() > 0)
        dtype = at::promoteTypes(dtype, input->scalar_type());
      complex |= input->is_complex();
    }
    dtype = floating_dtype(dtype);
    meta.add_result_like_self(complex ? at::promoteTypes(dtype, at::kComplexFloat) : dtype);
  }

  Results with_aten(const Arguments& /*arguments*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, meta.op,
                                "(): needs strided CPU or CUDA tensors of a dtype that "
                                "dimwise has kernels for, since torch has no such op");
  }

  Tensor aligned(std::string_view argument, const Tensor& tensor) const override {
    if (argument != "initial") return Call::aligned(argument, tensor);
    return as_one_step(tensor, dim_, meta.self().dim());
  }

 private:
  // Wide integers are not rounded to the result's precision on the way in.
  at::ScalarType element_dtype(at::ScalarType result) const override {
    const auto is_wide = [](const Tensor& t) {
      return is_integral(t.scalar_type()) && t.element_size() > 2;
    };
    return is_wide(meta.self()) || is_wide(a_) ? widest_dtype(result) : result;
  }

  void read_others(Planner& planner) const override {
    planner.read(kSecondInput, a_);
    if (!third_.defined()) return;
    op_ == Scan::Recurrence ? planner.read_per_slice(kThirdInput, third_)
                            : planner.read(kThirdInput, third_);
  }

  const Tensor& a_;
  const Tensor& third_;
};

}  // namespace

Tensor terms_of_recurrence(const Tensor& a, const Tensor& b) {
  if (b.layout() != at::kStrided) return b;
  const auto is_one = [](const c10::SymInt& size) { return TORCH_GUARD_OR_FALSE(size.sym_eq(1)); };
  at::SymDimVector sizes(b.sym_sizes());
  bool grows = a.dim() > b.dim();
  if (grows) sizes.insert(sizes.begin(), a.dim() - b.dim(), 1);
  for (int64_t d = 1; d <= a.dim(); ++d) {
    c10::SymInt& size = sizes.end()[-d];
    if (is_one(size) && !is_one(a.sym_size(-d))) size = a.sym_size(-d), grows = true;
  }
  return grows ? b.expand_symint(sizes) : b;
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string plain = "Tensor self, int dim, *, bool reverse=False";
  const std::string typed =
      "Tensor self, int dim, *, ScalarType? dtype=None, bool reverse=False, bool exclusive=False";
  define_op(library, {"cumsum", typed, {"out"}, InPlace::Yes},
            describe_as<ArithmeticScan>(Scan::Sum));
  define_op(library, {"cumprod", typed, {"out"}, InPlace::FromACopy},
            describe_as<ArithmeticScan>(Scan::Product));
  define_op(library, {"nancumsum", typed}, describe_as<ArithmeticScan>(Scan::Sum));
  define_op(library, {"nancumprod", typed}, describe_as<ArithmeticScan>(Scan::Product));
  define_op(library, {"cummax", plain, {"values", "indices"}}, describe_as<ExtremeScan>(Scan::Max));
  define_op(library, {"cummin", plain, {"values", "indices"}}, describe_as<ExtremeScan>(Scan::Min));
  define_op(library, {"logcumsumexp", plain + ", bool exclusive=False"},
            describe_as<LogarithmicScan>(Scan::LogSumExp));
  define_op(library, {"_shares", plain, {"own", "earlier"}},
            describe_as<LogarithmicScan>(Scan::Shares));
  define_op(library,
            {"linear_recurrence",
             "Tensor a, Tensor b, int dim, *, Tensor? initial=None, bool reverse=False"},
            describe_as<Recurrence>(Scan::Recurrence));
  define_op(library,
            {"_recurrence_adjoint", "Tensor a, Tensor b, int dim, Tensor scale, bool reverse"},
            describe_as<Recurrence>(Scan::RecurrenceAdjoint));
  for (const char* name : {"cumsum", "cumprod"}) {
    autocast_to_float(library, name, c10::DispatchKey::AutocastCUDA);
  }
}

}  // namespace dimwise
