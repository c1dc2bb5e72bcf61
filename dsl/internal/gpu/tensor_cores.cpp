// One instruction multiplies 16 rows by 8 columns. Its operands come in blocks of 8 rows or columns
// by 16 bytes of depth, of which each lane has one word.
#include "dsl/internal/gpu/tensor_cores.h"

#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/ir/factors.h"
#include "runtime/kernel.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;
using Halide::reinterpret;

const Halide::Type kWord = Halide::UInt(32);

class Multiplication {
 public:
  Multiplication(Code& code, const Layout& layout, Values& values, const Stage& stage, Cursor at)
      : code_(code),
        layout_(layout),
        values_(values),
        stage_(stage),
        intrinsic_(*stage.intrinsic),
        at_(std::move(at)) {
    const std::vector<LoopLayout>& loops = layout.of(stage).loops;
    const auto tile = loops.begin() + static_cast<ptrdiff_t>(stage.fragment_depth());
    const FragmentAxes axes = stage.fragments.value_or(FragmentAxes{});
    const auto [left, right] = factors_along(stage, axes.rows);
    for (auto loop = tile - 1; loop != loops.end(); ++loop) at_.loops[loop->variable] = 0;
    at_.rank = 0, at_.team = 1;
    depth_ = &tile[-1];
    rows_ = {left, axes.rows, tile[0].variable, tile[axes.cols.empty() ? 1 : 2].variable,
             as_constant(tile[0].extent).value_or(0)};
    cols_ = {right, axes.cols, "no_blocks", "no_cols", 1};
    if (!axes.cols.empty())
      cols_ = {right, axes.cols, tile[1].variable, tile[4].variable,
               as_constant(tile[1].extent).value_or(0)};

    // The order of the terms is free if neither operand has one of its own.
    const int steps = as_constant(depth_->extent).value_or(0) / intrinsic_.k;
    if (!reads_inside(left) && !reads_inside(right))
      words_together_ = steps % 2 == 0 ? runtime::kGpuAlignment / 4 : 2;
    steps_together_ = std::max(words_together_ / 2, 1);
    rounds_ = steps / steps_together_;
  }

  void add_to(const Accumulators& sums) {
    code_.unrolled(rounds_, [&](const Expr& round) {
      const Expr first = round * steps_together_ * intrinsic_.k;
      const std::string a = fetch(rows_, first), b = fetch(cols_, first);
      code_.unrolled(steps_together_, [&](const Expr& step) {
        code_.unrolled(cols_.blocks, [&](const Expr& col) {
          code_.unrolled(rows_.blocks / 2, [&](const Expr& row) {
            const auto word = [&](const std::string& array, const Expr& block, int half) {
              return load(kWord, array, slot(block, (step * 2) + half));
            };
            Index operands = {word(a, row * 2, 0), word(a, (row * 2) + 1, 0),
                              word(a, row * 2, 1), word(a, (row * 2) + 1, 1),
                              word(b, col, 0),     word(b, col, 1)};
            std::array<Bindings, 4> places;
            for (int i = 0; Bindings& loops : places) {
              loops = at_.loops;
              loops[rows_.block_loop] = (row * 2) + (i / 2);
              loops[cols_.block_loop] = col;
              loops[cols_.inner_loop] = i++ % 2;
              operands.push_back(sums.load(loops)[0]);
            }
            const Expr results = code_.bind(multiply_matrices(intrinsic_.assembly, operands));
            for (int i = 4; i-- > 0;)
              code_.add(sums.store(places[i], 0, ir::Shuffle::make_extract_element(results, i)));
          });
        });
      });
    });
  }

 private:
  // The rows or the columns of the tile.
  struct Side {
    Expr operand;
    std::string axis;
    std::string block_loop, inner_loop;  // over eights of them, and over single ones
    int blocks;
  };

  bool reads_inside(const Expr& e) const {
    return std::ranges::any_of(reads_in(e), [&](const Read& read) {
      return layout_.nest.definition->readable(read.name) < 0 && layout_.nest.stage(read.name).at;
    });
  }

  int per_word() const { return 4 / bytes_of(intrinsic_.operand); }
  Expr slot(const Expr& block, const Expr& word) const {
    return (block * steps_together_ * 2) + word;
  }

  Cursor cursor_at(const Side& side, const Expr& position, const Expr& depth) const {
    Cursor at = at_;
    at.loops[side.inner_loop] = position;
    at.loops[depth_->variable] = depth;
    return at;
  }

  // Returns the array that has the words of an operand, from this depth on.
  std::string fetch(const Side& side, const Expr& depth) {
    std::string array = code_.allocate(kWord, int64_t{2} * side.blocks * steps_together_);
    const auto keep = [&](const Expr& block, const Expr& word, const Expr& value) {
      code_.add(store(
          array, slot(block, word),
          intrinsic_.operand == f32
              ? reinterpret(kWord, call(Halide::Float(32), kToTf32, {reinterpret<float>(value)}))
              : value));
    };
    const auto read = as_read(side.operand);
    if (reads_inside(side.operand) && read &&
        layout_.of(layout_.nest.stage(read->name)).is_operand) {
      const bool transposed = as_loop(read->index.back()) == side.axis;
      if (!transposed || per_word() == 2) {
        load_blocks(side, depth, transposed, keep);
        return array;
      }
    }
    code_.unrolled(side.blocks, [&](const Expr& block) {
      for (int word = 0; word < 2 * steps_together_; word += words_together_) {
        const Index words =
            compute_words(side, (block * 8) + fragment_row(),
                          depth + (((word * 4) + (fragment_col() * words_together_)) * per_word()));
        for (int i = 0; i < words_together_; ++i) keep(block, word + i, words[i]);
      }
    });
    return array;
  }

  using Keep = std::function<void(const Expr& block, const Expr& word, const Expr& value)>;

  // By ldmatrix. Each eight lanes give the addresses of one block, in the order of the operands.
  void load_blocks(const Side& side, const Expr& depth, bool transposed, const Keep& keep) {
    const int blocks = side.blocks % 2 == 0 ? 2 : 1;
    const auto place_of = [&](const auto& matrix) {
      return &side == &rows_ ? std::pair(matrix % 2, matrix / 2 % 2)
                             : std::pair(matrix / 2 % blocks, matrix % 2);
    };
    const Expr line = thread_index() % 8;
    const auto [block, half] = place_of(thread_index() / 8);
    const Expr position = code_.name((block * 8) + (transposed ? 0 : line)),
               ahead = code_.name((half * (intrinsic_.k / 2)) + (transposed ? line : 0));
    code_.unrolled(side.blocks / blocks, [&](const Expr& i) {
      const Cursor at = cursor_at(side, (i * blocks * 8) + position, depth + ahead);
      const Expr words = code_.bind(
          load_matrices(2 * blocks, values_.address(stage_, side.operand, at), transposed));
      for (int matrix = 0; matrix < 2 * blocks; ++matrix) {
        keep((i * blocks) + place_of(matrix).first, place_of(matrix).second,
             ir::Shuffle::make_extract_element(words, matrix));
      }
    });
  }

  Index compute_words(const Side& side, const Expr& position, const Expr& depth) {
    const LoopLayout terms{"term", words_together_ * per_word(), Level::Kind::vectorized, true};
    const Index values = values_.compute_terms(
        stage_, side.operand, cursor_at(side, position, depth + loop_variable(terms.variable)),
        terms);
    const DType type = intrinsic_.operand;
    Index words;
    for (auto it = values.begin(); it != values.end(); it += per_word()) {
      const auto byte = [&](int i) { return cast(kWord, cast<uint8_t>(it[i])) << (8 * i); };
      words.push_back(per_word() == 1   ? reinterpret(kWord, it[0])
                      : per_word() == 2 ? join_halves(narrow(type, it[0]), narrow(type, it[1]))
                                        : byte(0) + byte(1) + byte(2) + byte(3));
    }
    return words;
  }

  Code& code_;
  const Layout& layout_;
  Values& values_;
  const Stage& stage_;
  const Intrinsic& intrinsic_;
  Cursor at_;
  const LoopLayout* depth_;
  Side rows_, cols_;
  // How many adjacent words of a row a lane takes, and for how many instructions that is.
  int words_together_ = 1, steps_together_, rounds_;
};

}  // namespace

void multiply_on_tensor_cores(Code& code, const Layout& layout, Values& values, const Stage& stage,
                              const Accumulators& sums, const Cursor& at) {
  Multiplication(code, layout, values, stage, at).add_to(sums);
}

}  // namespace halyard::internal::gpu
