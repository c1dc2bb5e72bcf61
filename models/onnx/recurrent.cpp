// LSTM, GRU and RNN. The inputs of all steps are one product, and the rest is a recurrence.
#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

// One direction of a layer.
struct Cell {
  // `inputs` has the products with x, and the biases that can be added to those.
  std::vector<Value> states, extras;
  Value inputs, weight;
  int64_t size;
  std::vector<std::string> activations;
  std::optional<double> clip;

  Value part(const Value& gates, int64_t i) const { return gates.sliced(-1, i * size, size); }
  Value product(const Value& h, int64_t first, int64_t count) const {
    return matmul(h, weight.sliced(0, first * size, count * size).moved(0, 1));
  }
  Value activate(size_t which, const Value& x) const {
    return compute(activations[which],
                   {clip ? between(x, number_like(x, -*clip), number_like(x, *clip)) : x});
  }
};

struct Layer {
  int64_t gates, states;
  std::vector<std::string> activations;
  std::function<std::vector<Value>(const Cell&)> step;
  // Of a direction's two biases: the one for the inputs, and whatever else its steps need.
  std::function<std::vector<Value>(int direction, const Value& of_input, const Value& of_state)>
      biases;
};

// x is [T, B, I]. Returns the outputs as [T, B, H], and then the last states.
std::vector<Value> run_direction(Operation& op, const Layer& layer, const Value& x, int direction,
                                 bool backwards, Cell cell) {
  const Dim steps = x.dim(0), batch = x.dim(1);
  const int64_t width = layer.gates * cell.size;
  const auto own = [&](size_t input) { return widened(selected(op[input], 0, direction)); };
  const Value bias =
      op.has(3) ? own(3).reshaped({2, width}) : number_like(x, 0).broadcast({2, width});
  const std::vector<Value> biases =
      layer.biases(direction, selected(bias, 0, 0), selected(bias, 0, 1));
  const auto in_order = [&](const Value& v) { return backwards ? reversed(v, 0) : v; };
  const auto each_step = [&](const Value& v) { return v.broadcast(Dims{steps} + v.dims()); };
  expect_shape("R", own(2), {width, cell.size});
  std::vector<Value> sequences = {in_order(add(matmul(x, own(1).moved(0, 1)), biases[0])),
                                  each_step(own(2))},
                     initial;
  std::transform(biases.begin() + 1, biases.end(), std::back_inserter(sequences), each_step);
  // Past a sequence's end, its states stay as they are.
  std::optional<Value> is_live;
  if (op.has(4))
    sequences.push_back(in_order(
        *(is_live = less(along_axis(counting(steps), 0, 3), along_axis(op[4].cast(i64), 1, 3)))));
  const bool batch_first = op.integer("layout", 0) != 0;
  for (int64_t i = 0; i < layer.states; ++i)
    initial.push_back((op.has(5 + i) ? widened(selected(op[5 + i], batch_first ? 1 : 0, direction))
                                     : number_like(x, 0))
                          .broadcast({batch, cell.size}));

  const Value all =
      recurrence(initial, sequences,
                 [&](const std::vector<Value>& states, const std::vector<Value>& elements) {
                   cell.states = states, cell.inputs = elements[0], cell.weight = elements[1],
                   cell.extras.assign(elements.begin() + 2, elements.end());
                   std::vector<Value> next = layer.step(cell);
                   for (size_t i = 0; is_live && i < next.size(); ++i)
                     next[i] = where(elements.back(), next[i], states[i]);
                   return next;
                 });
  const Value y = in_order(selected(all, 1, 0).sliced(0, 1, steps));
  std::vector<Value> results = {is_live ? where(*is_live, y, number_like(y, 0)) : y};
  for (int64_t i = 0; i < layer.states; ++i)
    results.push_back(selected(selected(all, 0, steps), 0, i));
  return results;
}

Value run_layer(Operation& op, const Layer& layer) {
  expect_real(op[0]);
  for (const size_t i : {0, 1, 2}) expect_rank(fmt::format("input {}", i), op[i], 3, 3);
  const bool batch_first = op.integer("layout", 0) != 0;
  const int kind = parse_choice("direction", op.text("direction", "forward"),
                                {"forward", "reverse", "bidirectional"}),
            directions = kind == 2 ? 2 : 1;
  const Value x = widened(batch_first ? op[0].moved(0, 1) : op[0]);
  op.expect("hidden_size", op[2].size(2));
  const std::vector<std::string> names = op.words("activations");
  const size_t each = layer.activations.size();
  if (!names.empty() && names.size() < each * directions)
    fail("activations has {} names, expected {}", names.size(), each * directions);
  std::vector<std::vector<Value>> parts(1 + layer.states);
  for (int direction = 0; direction < directions; ++direction) {
    Cell cell{{},
              {},
              x,
              x,
              op[2].size(2),
              layer.activations,
              op.has("clip") ? std::optional(op.real("clip")) : std::nullopt};
    const std::vector<std::string> known = {
        "Relu",        "Tanh", "Sigmoid",  "LeakyRelu", "ThresholdedRelu",
        "HardSigmoid", "Elu",  "Softsign", "Softplus"};
    for (size_t i = 0; i < each && !names.empty(); ++i)
      cell.activations[i] = known[parse_choice("activation", names[(direction * each) + i], known)];
    for (size_t i = 0; const Value& result :
                       run_direction(op, layer, x, direction, kind == 1 || direction == 1, cell))
      parts[i++].push_back(unsqueezed(result, -3));
  }
  for (const std::vector<Value>& part : parts) {
    const Value joined = concatenated(part, -3).cast(op[0].dtype());
    op.more.push_back(batch_first ? joined.moved(-2, 0) : joined);
  }
  const Value y = op.more[0];
  op.more.erase(op.more.begin());
  return y;
}

// The gates are in the order input, output, forget, cell.
Value lstm(Operation& op) {
  const bool peeps = op.has(7), coupled = op.integer("input_forget", 0) != 0;
  const auto step = [=](const Cell& c) -> std::vector<Value> {
    const Value gates = add(c.product(c.states[0], 0, 4), c.inputs), &before = c.states[1];
    const auto gate = [&](int64_t i, const Value& cell) {
      return c.activate(
          0, peeps ? add(c.part(gates, i), mul(c.part(c.extras[0], i), cell)) : c.part(gates, i));
    };
    const Value input = gate(0, before),
                forget = coupled ? sub(number_like(input, 1), input) : gate(2, before);
    const Value cell = add(mul(forget, before), mul(input, c.activate(1, c.part(gates, 3))));
    return {mul(gate(1, cell), compute(c.activations[2], {cell})), cell};
  };
  return run_layer(
      op,
      {4, 2, {"Sigmoid", "Tanh", "Tanh"}, step, [&](int direction, const Value& a, const Value& b) {
         return peeps ? std::vector{add(a, b), widened(selected(op[7], 0, direction))}
                      : std::vector{add(a, b)};
       }});
}

// The gates are in the order update, reset, hidden.
Value gru(Operation& op) {
  const bool resets_product = op.integer("linear_before_reset", 0) != 0;
  const auto step = [=](const Cell& c) -> std::vector<Value> {
    const Value& h = c.states[0];
    const int64_t count = resets_product ? 3 : 2;
    const Value own = add(c.product(h, 0, count), c.extras[0].sliced(0, 0, count * c.size));
    const auto gate = [&](int64_t i) {
      return c.activate(0, add(c.part(c.inputs, i), c.part(own, i)));
    };
    const Value update = gate(0), recalled = resets_product ? mul(gate(1), c.part(own, 2))
                                                            : add(c.product(mul(gate(1), h), 2, 1),
                                                                  c.part(c.extras[0], 2));
    return {
        add(mul(sub(number_like(h, 1), update), c.activate(1, add(c.part(c.inputs, 2), recalled))),
            mul(update, h))};
  };
  return run_layer(op, {3, 1, {"Sigmoid", "Tanh"}, step, [](int, const Value& a, const Value& b) {
                          return std::vector{a, b};
                        }});
}

Value rnn(Operation& op) {
  const auto step = [](const Cell& c) {
    return std::vector{c.activate(0, add(c.product(c.states[0], 0, 1), c.inputs))};
  };
  return run_layer(op, {1, 1, {"Tanh"}, step, [](int, const Value& a, const Value& b) {
                          return std::vector{add(a, b)};
                        }});
}

void define_recurrent(Definitions& d) { d.insert({{"LSTM", lstm}, {"GRU", gru}, {"RNN", rnn}}); }

HALYARD_DEFINITIONS(define_recurrent);

}  // namespace
}  // namespace halyard::graph::internal
