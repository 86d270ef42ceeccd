#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <vector>

#include "backend/cpu/machine_code.h"
#include "backend/cpu/processor_x86.h"
#include "core/fail.h"

// Other libraries in the process may export another version of Xbyak.
#define Xbyak plait_xbyak  // NOLINT(readability-identifier-naming)
#include <xbyak/xbyak.h>

namespace plait::cpu {

using expr::Primitive;

bool can_assemble(DType compute) { return is_floating(compute) && x86_vector_bytes() != 0; }

bool can_convert(DType compute, DType stored) {
  if (stored == compute) return true;
  return can_assemble(compute) &&
         (stored == bool_ || (compute == float32 ? is_half(stored) : stored == float32));
}

namespace {

using Xbyak::Xmm;
using Registers = std::span<const Xmm>;

/// The operands of `vcmpps`.
enum class Test : std::uint8_t {
  kEqual = 0,
  kUnordered = 3,
  kNotEqual = 4,
  kLess = 17,
  kLessEqual = 18
};

/// The instructions for one compute dtype and vector width. Register 0 and mask 2 are its own.
class VectorCode : public Xbyak::CodeGenerator {
 public:
  explicit VectorCode(DType compute)
      : CodeGenerator(Xbyak::DEFAULT_MAX_CODE_SIZE, Xbyak::AutoGrow),
        compute(compute),
        is_double(compute == float64),
        has_masks(x86_vector_bytes() == 64),
        lanes(x86_vector_bytes() / static_cast<int>(itemsize(compute))) {}

  [[nodiscard]] Xmm whole(int number) const { return sized(number, itemsize(compute)); }

  /// The part of a register that the lanes take at `bytes` each.
  [[nodiscard]] Xmm sized(int number, std::int64_t bytes) const {
    const auto bits = static_cast<int>(std::max<std::int64_t>(8 * bytes * lanes, 128));
    return Xmm(number,
               bits == 512   ? Xbyak::Operand::ZMM
               : bits == 256 ? Xbyak::Operand::YMM
                             : Xbyak::Operand::XMM,
               bits);
  }

  void broadcast(const Xmm& y, const Xbyak::Address& from) {
    is_double ? vbroadcastsd(static_cast<const Xbyak::Ymm&>(y), from) : vbroadcastss(y, from);
  }

  void apply(Primitive primitive, const Xmm& y, const Xmm& a, const Xmm& b) {
    switch (primitive) {
      case Primitive::kAdd:
        return is_double ? vaddpd(y, a, b) : vaddps(y, a, b);
      case Primitive::kSubtract:
        return is_double ? vsubpd(y, a, b) : vsubps(y, a, b);
      case Primitive::kMultiply:
        return is_double ? vmulpd(y, a, b) : vmulps(y, a, b);
      case Primitive::kDivide:
        return is_double ? vdivpd(y, a, b) : vdivps(y, a, b);
      // These two give `b` if either is NaN.
      case Primitive::kMaximum:
        return is_double ? vmaxpd(y, a, b) : vmaxps(y, a, b);
      case Primitive::kMinimum:
        return is_double ? vminpd(y, a, b) : vminps(y, a, b);
      case Primitive::kSqrt:
        return is_double ? vsqrtpd(y, a) : vsqrtps(y, a);
      default:
        return round(primitive, y, a);
    }
  }

  /// `y = test(x[0], x[1]) ? x[2] : x[3]`.
  void blend(Test test, const Xmm& y, Registers x) {
    const auto code = static_cast<std::uint8_t>(test);
    if (has_masks) {
      is_double ? vcmppd(k2, x[0], x[1], code) : vcmpps(k2, x[0], x[1], code);
      return is_double ? vblendmpd(y | k2, x[3], x[2]) : vblendmps(y | k2, x[3], x[2]);
    }
    is_double ? vcmppd(ymm0, x[0], x[1], code) : vcmpps(ymm0, x[0], x[1], code);
    vblendvps(y, x[3], x[2], ymm0);
  }

  /// A bool arrives as its byte's value.
  void load(const Xmm& y, DType stored, const Xbyak::Address& from) {
    const Xmm raw = sized(y.getIdx(), itemsize(stored));
    const Xmm words = sized(y.getIdx(), 4);
    read(raw, from, itemsize(stored));
    if (stored == compute) return;
    if (stored == float32) return vcvtps2pd(y, raw);
    if (stored == float16) return vcvtph2ps(y, raw);
    if (stored == bfloat16) {
      vpmovzxwd(y, raw);
      return vpslld(y, y, 16);
    }
    vpmovzxbd(words, raw);
    is_double ? vcvtdq2pd(y, words) : vcvtdq2ps(y, words);
  }

  /// A bool must be 0 or 1 already, and a bfloat16 rounded into the upper half of its lane.
  void store(const Xmm& x, DType stored, const Xbyak::Address& to) {
    if (stored == compute) return write(x, to, itemsize(stored));
    const Xmm raw = sized(0, itemsize(stored));
    const Xmm words = sized(0, 4);
    if (stored == float32) {
      vcvtpd2ps(raw, x);
    } else if (stored == float16) {
      vcvtps2ph(raw, x, 0);
    } else if (stored == bfloat16) {
      vpsrld(words, x, 16);
      narrow(raw, words, stored);
    } else {
      is_double ? vcvtpd2dq(words, x) : vcvtps2dq(words, x);
      narrow(raw, words, stored);
    }
    write(raw, to, itemsize(stored));
  }

  const DType compute;
  const bool is_double;
  const bool has_masks;
  const int lanes;
  /// In the tail, loads and stores touch only the lanes in mask 1 or, without masks, the first
  /// lane.
  bool is_in_tail = false;

 private:
  void round(Primitive primitive, const Xmm& y, const Xmm& a) {
    const std::uint8_t mode = primitive == Primitive::kRound   ? 8
                              : primitive == Primitive::kFloor ? 9
                              : primitive == Primitive::kCeil  ? 10
                                                               : 11;
    if (has_masks) return is_double ? vrndscalepd(y, a, mode) : vrndscaleps(y, a, mode);
    is_double ? vroundpd(y, a, mode) : vroundps(y, a, mode);
  }

  /// Without masks, it overwrites register 1.
  void narrow(const Xmm& raw, const Xmm& words, DType stored) {
    if (has_masks) return stored == bool_ ? vpmovdb(raw, words) : vpmovdw(raw, words);
    vextracti128(xmm1, ymm0, 1);
    vpackusdw(xmm0, xmm0, xmm1);
    if (stored == bool_) vpackuswb(xmm0, xmm0, xmm0);
  }

  template <class To, class From>
  void move_masked(const To& to, const From& from, std::int64_t item) {
    if (item == 8) return vmovupd(to, from);
    if (item == 4) return vmovups(to, from);
    item == 2 ? vmovdqu16(to, from) : vmovdqu8(to, from);
  }

  void read(const Xmm& raw, const Xbyak::Address& from, std::int64_t item) {
    if (is_in_tail && has_masks) return move_masked(raw | k1 | T_z, from, item);
    const std::int64_t bytes = is_in_tail ? item : item * lanes;
    const Xmm low(raw.getIdx());
    if (bytes >= 16) return vmovups(raw, from);
    if (bytes == 8) return vmovq(low, from);
    if (bytes == 4) return vmovd(low, from);
    vxorps(low, low, low);
    bytes == 2 ? vpinsrw(low, low, from, 0) : vpinsrb(low, low, from, 0);
  }

  void write(const Xmm& raw, const Xbyak::Address& to, std::int64_t item) {
    if (is_in_tail && has_masks) return move_masked(to | k1, raw, item);
    const std::int64_t bytes = is_in_tail ? item : item * lanes;
    const Xmm low(raw.getIdx());
    if (bytes >= 16) return vmovups(to, raw);
    if (bytes == 8) return vmovq(to, low);
    if (bytes == 4) return vmovd(to, low);
    bytes == 2 ? vpextrw(to, low, 0) : vpextrb(to, low, 0);
  }
};

/// A few instructions that make one vector from others.
struct Node {
  std::vector<int> operands;
  /// The result's register may be an operand's.
  std::function<void(const Xmm& result, Registers operands)> emit;
  bool is_invariant = false;
};

/// Gives registers to the nodes of one iteration of a loop. Those that do not fit go to the stack.
class RegisterFile {
 public:
  /// The registers below this belong to `VectorCode`.
  static constexpr int kFirst = 2;
  static constexpr int kSlotBytes = 64;

  /// `pinned` has the register that holds each node throughout the loop, or -1. Those are the
  /// registers from `end` on.
  RegisterFile(VectorCode& code, const std::vector<Node>& nodes, const std::vector<int>& pinned,
               int end)
      : code_(code), nodes_(nodes), homes_(pinned), last_uses_(nodes.size(), -1), held_(end, -1) {
    for (int node = 0; node < std::ssize(nodes); ++node) {
      for (const int operand : nodes[node].operands) last_uses_[operand] = node;
    }
  }

  void emit_all() {
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (homes_[node] >= 0) continue;
      std::vector<Xmm> operands;
      for (const int operand : nodes_[node].operands) {
        if (homes_[operand] < 0) code_.vmovups(take(operand, node, node), slot(operand));
        operands.push_back(code_.whole(homes_[operand]));
      }
      nodes_[node].emit(take(node, node, node + 1), operands);
    }
  }

 private:
  [[nodiscard]] Xbyak::Address slot(int node) const {
    return code_.ptr[code_.rsp + static_cast<std::size_t>(node) * kSlotBytes];
  }

  /// Takes a register that nothing from `needed_from` on reads, or else the one needed longest.
  Xmm take(int node, int user, int needed_from) {
    const auto spill_priority = [&](int held) {
      if (held < 0 || last_uses_[held] < needed_from) return std::numeric_limits<int>::max();
      return std::ranges::count(nodes_[user].operands, held) != 0 ? -1 : last_uses_[held];
    };
    const auto chosen =
        std::ranges::max_element(held_.begin() + kFirst, held_.end(), {}, spill_priority);
    const Xmm vector = code_.whole(static_cast<int>(chosen - held_.begin()));
    if (*chosen >= 0) {
      if (last_uses_[*chosen] >= needed_from) code_.vmovups(slot(*chosen), vector);
      homes_[*chosen] = -1;
    }
    *chosen = node;
    homes_[node] = vector.getIdx();
    return vector;
  }

  VectorCode& code_;
  const std::vector<Node>& nodes_;
  std::vector<int> homes_;
  std::vector<int> last_uses_;
  /// By register.
  std::vector<int> held_;
};

/// Turns steps into nodes, and those into a loop. Its arguments are in `rdi` and `rsi`, and `rax`
/// counts the elements.
class LoopBuilder {
 public:
  LoopBuilder(VectorCode& code, const expr::Formula& formula, std::span<const ValuePlace> known)
      : code_(code), formula_(formula), known_(known) {}

  void add_result(const ValuePlace& place) {
    int value = node_for(place.value);
    if (place.dtype == bool_ && !is_comparison(place.value)) value = truth_of(value);
    if (place.dtype == bfloat16 && !fits_bfloat16(place.value)) value = rounded_to_bfloat16(value);
    add({value},
        [this, place](const Xmm&, Registers x) { code_.store(x[0], place.dtype, address(place)); });
    hold_pointer(place);
  }

  void finish() {
    VectorCode& c = code_;
    const auto frame = static_cast<std::uint32_t>(nodes_.size() * RegisterFile::kSlotBytes);
    c.sub(c.rsp, frame);
    for (std::size_t i = 0; i < held_pointers_.size(); ++i)
      c.mov(Xbyak::Reg64(kPointerRegisters[i]), pointer_in_list(held_pointers_[i]));
    pin_invariants();

    Xbyak::Label iteration;
    Xbyak::Label tail;
    Xbyak::Label done;
    c.xor_(c.eax, c.eax);
    c.sub(c.rsi, c.lanes);
    c.jl(tail, VectorCode::T_NEAR);
    c.L(iteration);
    emit_iteration();
    c.add(c.rax, c.lanes);
    c.cmp(c.rax, c.rsi);
    c.jle(iteration, VectorCode::T_NEAR);
    c.L(tail);
    c.add(c.rsi, c.lanes);
    c.sub(c.rsi, c.rax);
    c.jle(done, VectorCode::T_NEAR);
    emit_tail();
    c.L(done);
    c.add(c.rsp, frame);
    c.vzeroupper();
    c.ret();
    for (auto& [bits, literal] : literals_) {
      c.L(literal.label);
      c.dq(bits);
    }
    c.readyRE();
  }

 private:
  static constexpr std::array kPointerRegisters = {Xbyak::Operand::RCX, Xbyak::Operand::RDX,
                                                   Xbyak::Operand::R8, Xbyak::Operand::R9,
                                                   Xbyak::Operand::R10};

  struct Literal {
    int node = -1;
    Xbyak::Label label;
  };

  int add(std::vector<int> operands, decltype(Node::emit) emit, bool is_invariant = false) {
    nodes_.push_back({std::move(operands), std::move(emit), is_invariant});
    return static_cast<int>(nodes_.size()) - 1;
  }

  int literal(std::uint64_t bits) {
    Literal& found = literals_[bits];
    const auto emit = [this, &found](const Xmm& y, Registers) {
      code_.broadcast(y, code_.ptr[code_.rip + found.label]);
    };
    if (found.node < 0) found.node = add({}, emit, true);
    return found.node;
  }

  int number(double value) {
    return literal(code_.is_double ? std::bit_cast<std::uint64_t>(value)
                                   : std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  }

  int apply(Primitive primitive, int a, int b) {
    return add({a, b}, [this, primitive](const Xmm& y, Registers x) {
      code_.apply(primitive, y, x[0], x[1]);
    });
  }

  int blend(Test test, std::vector<int> operands) {
    return add(std::move(operands),
               [this, test](const Xmm& y, Registers x) { code_.blend(test, y, x); });
  }

  int truth_of(int node) { return blend(Test::kNotEqual, {node, number(0), number(1), number(0)}); }

  int rounded_to_bfloat16(int node) {
    const int rounded = add({node, literal(1), literal(0x7fff)}, [this](const Xmm& y, Registers x) {
      const Xmm carry = code_.whole(0);
      code_.vpsrld(carry, x[0], 16);
      code_.vandps(carry, carry, x[1]);
      code_.vpaddd(carry, carry, x[2]);
      code_.vpaddd(y, x[0], carry);
    });
    return blend(Test::kUnordered, {node, node, literal(0x7fc00000), rounded});
  }

  [[nodiscard]] const ValuePlace* place_of(int value) const {
    const auto found = std::ranges::find(known_, value, &ValuePlace::value);
    return found == known_.end() ? nullptr : &*found;
  }
  [[nodiscard]] const expr::Formula::Step& step_of(int value) const {
    return formula_.steps()[value - formula_.arity()];
  }
  [[nodiscard]] bool is_comparison(int value) const {
    return place_of(value) == nullptr && step_of(value).primitive >= Primitive::kEqual &&
           step_of(value).primitive <= Primitive::kLessEqual;
  }

  /// Whether a value is only picked from bfloat16s, or has its sign changed, and needs no rounding.
  [[nodiscard]] bool fits_bfloat16(int value, int depth = 0) const {
    if (const ValuePlace* place = place_of(value)) return place->dtype == bfloat16;
    constexpr int kDeepestSearch = 4;
    const auto& [primitive, operands, constant] = step_of(value);
    const auto fits = [&](int operand) {
      return operand < 0 || (depth < kDeepestSearch && fits_bfloat16(operand, depth + 1));
    };
    if (primitive == Primitive::kConstant)
      return (std::bit_cast<std::uint32_t>(static_cast<float>(constant)) & 0xffff) == 0;
    if (primitive == Primitive::kSelect) return fits(operands[1]) && fits(operands[2]);
    return primitive >= Primitive::kMaximum && primitive <= Primitive::kAbs &&
           std::ranges::all_of(operands, fits);
  }

  /// A comparison is made again for each choice, so that its result needs no register.
  int choose(int condition, int if_true, int if_false) {
    if (!is_comparison(condition))
      return blend(Test::kNotEqual, {node_for(condition), number(0), if_true, if_false});
    constexpr std::array kTests = {Test::kEqual, Test::kNotEqual, Test::kLess, Test::kLessEqual};
    const auto& [primitive, operands, constant] = step_of(condition);
    return blend(kTests.at(static_cast<int>(primitive) - static_cast<int>(Primitive::kEqual)),
                 {node_for(operands[0]), node_for(operands[1]), if_true, if_false});
  }

  int node_for(int value) {
    if (const auto found = nodes_by_value_.find(value); found != nodes_by_value_.end())
      return found->second;
    const ValuePlace* place = place_of(value);
    const int node = place != nullptr ? read(*place) : compute(value);
    return nodes_by_value_[value] = node;
  }

  int read(const ValuePlace& place) {
    if (!place.is_uniform) hold_pointer(place);
    const auto emit = [this, place](const Xmm& y, Registers) {
      if (!place.is_uniform) return code_.load(y, place.dtype, address(place));
      code_.mov(code_.r11, pointer_in_list(place.pointer));
      code_.broadcast(y, code_.ptr[code_.r11]);
    };
    const int node = add({}, emit, place.is_uniform);
    return place.dtype == bool_ ? apply(Primitive::kMinimum, node, number(1)) : node;
  }

  int compute(int value) {
    const auto& [primitive, operands, constant] = step_of(value);
    if (primitive == Primitive::kConstant) return number(constant);
    if (is_comparison(value) || primitive == Primitive::kSelect) {
      const bool selects = primitive == Primitive::kSelect;
      const int if_true = selects ? node_for(operands[1]) : number(1);
      const int if_false = selects ? node_for(operands[2]) : number(0);
      return choose(selects ? operands[0] : value, if_true, if_false);
    }
    const int a = node_for(operands[0]);
    if (primitive == Primitive::kNegative || primitive == Primitive::kAbs) {
      return add({number(-0.0), a},
                 [this, negates = primitive == Primitive::kNegative](const Xmm& y, Registers x) {
                   negates ? code_.vxorps(y, x[0], x[1]) : code_.vandnps(y, x[0], x[1]);
                 });
    }
    const int result = apply(primitive, a, operands[1] < 0 ? a : node_for(operands[1]));
    const bool picks = primitive == Primitive::kMaximum || primitive == Primitive::kMinimum;
    return picks ? blend(Test::kUnordered, {a, a, a, result}) : result;
  }

  void hold_pointer(const ValuePlace& place) {
    if (held_pointers_.size() < kPointerRegisters.size()) held_pointers_.push_back(place.pointer);
  }

  [[nodiscard]] Xbyak::Address pointer_in_list(int pointer) const {
    return code_.ptr[code_.rdi + pointer * sizeof(void*)];
  }

  Xbyak::Address address(const ValuePlace& place) {
    const std::size_t held =
        std::ranges::find(held_pointers_, place.pointer) - held_pointers_.begin();
    const bool is_held = held < held_pointers_.size();
    if (!is_held) code_.mov(code_.r11, pointer_in_list(place.pointer));
    const Xbyak::Reg64 base = is_held ? Xbyak::Reg64(kPointerRegisters.at(held)) : code_.r11;
    return code_.ptr[base + code_.rax * static_cast<int>(itemsize(place.dtype))];
  }

  void pin_invariants() {
    const int fewest_left = code_.has_masks ? 16 : 9;
    free_end_ = code_.has_masks ? 32 : 16;
    for (const Node& node : nodes_) {
      const bool pins = node.is_invariant && free_end_ > fewest_left;
      pinned_.push_back(pins ? --free_end_ : -1);
      if (pins) node.emit(code_.whole(free_end_), {});
    }
  }

  void emit_iteration() { RegisterFile(code_, nodes_, pinned_, free_end_).emit_all(); }

  /// `rsi` has the number of elements that are left.
  void emit_tail() {
    VectorCode& c = code_;
    c.is_in_tail = true;
    if (c.has_masks) {
      c.mov(c.r11d, -1);
      c.bzhi(c.r11d, c.r11d, c.esi);
      c.kmovw(c.k1, c.r11d);
      return emit_iteration();
    }
    Xbyak::Label element;
    c.L(element);
    emit_iteration();
    c.inc(c.rax);
    c.dec(c.rsi);
    c.jg(element, VectorCode::T_NEAR);
  }

  VectorCode& code_;
  const expr::Formula& formula_;
  std::span<const ValuePlace> known_;
  std::vector<Node> nodes_;
  std::map<int, int> nodes_by_value_;
  std::map<std::uint64_t, Literal> literals_;
  std::vector<int> held_pointers_;
  std::vector<int> pinned_;
  int free_end_ = 0;
};

}  // namespace

MachineLoop assemble(const expr::Formula& formula, DType compute, std::span<const ValuePlace> known,
                     std::span<const ValuePlace> results) {
  static auto& kept = *new std::vector<std::unique_ptr<VectorCode> >;
  try {
    auto code = std::make_unique<VectorCode>(compute);
    LoopBuilder builder(*code, formula, known);
    for (const ValuePlace& result : results) builder.add_result(result);
    builder.finish();
    return kept.emplace_back(std::move(code))->getCode<MachineLoop>();
  } catch (const Xbyak::Error& error) {
    fail(ErrorKind::kRuntime, "could not make machine code for a formula: {}", error.what());
  }
}

}  // namespace plait::cpu
