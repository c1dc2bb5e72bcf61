// A function for each operator, made from the library's table of signatures.

const UNSET_INT = -(2n ** 63n);
// For each kind of parameter: what it must be, in words and as a test.
const KINDS = {
  real: ["a number", (value) => typeof value === "number"],
  integer: ["a whole number", Number.isSafeInteger],
  boolean: ["true or false", (value) => typeof value === "boolean"],
};

const isOptional = (spec) => spec.offset !== undefined;
const nameOf = (spec) => spec.list ?? spec.name;

// The number that the params struct has for a parameter.
function valueOf(op, param, options) {
  const name = nameOf(param);
  let value = Object.hasOwn(options, name) ? options[name] : null;
  if (param.list !== undefined && Array.isArray(value)) {
    const list = op.params.filter((other) => other.list === name);
    if (value.length !== list.length)
      throw new RangeError(
        `${op.name}: ${name} has ${value.length} numbers, expected ${list.length}`,
      );
    value = value[list.indexOf(param)];
  }
  if (value == null) return param.default ?? (param.kind === "real" ? NaN : UNSET_INT);
  const [expected, fits] = KINDS[param.kind] ?? [
    `one of ${param.choices.join(", ")}`,
    (word) => param.choices.includes(word),
  ];
  if (!fits(value))
    throw new TypeError(`${op.name}: ${name} is ${shown(value)}, expected ${expected}`);
  return param.choices?.indexOf(value) ?? value;
}

// The arguments of one call, in the module's memory.
class Call {
  // For each tensor that has been described: it, and where its data is.
  placed = new Map();

  // The required tensors come first, and then an object with all the rest.
  constructor(instance, memory, arena, op, given) {
    Object.assign(this, { instance, memory, arena, op });
    const inputs = op.tensors.filter((spec) => spec.role !== "output");
    const required = inputs.filter((spec) => !isOptional(spec)).map(nameOf);
    const params = op.params.filter((param) => param.kind !== "packed");
    const names = [...new Set([...params, ...inputs.filter(isOptional)].map(nameOf)), "out"];
    const options = (this.options = given[required.length] ?? {});
    const isTensor = isTyped(options) || (isTyped(options.data) && !names.includes("data"));
    if (given.length < required.length || given.length > required.length + 1 || isTensor)
      throw new TypeError(
        `${op.name} takes (${[...required, `{${names.join(", ")}}`].join(", ")})`,
      );
    checkOptions(op.name, options, names);

    this.list = arena.zeros(4 * op.tensors.length);
    this.params = arena.zeros(op.params_size);
    const { view } = instance;
    view.setUint32(this.params, op.params_size, true);
    for (const param of params) {
      const at = this.params + param.offset,
        value = valueOf(op, param, options);
      if (param.kind === "real") view.setFloat64(at, value, true);
      else view.setBigInt64(at, BigInt(value), true);
    }
    for (const spec of inputs) {
      const value = isOptional(spec) ? options[spec.name] : given[spec.argument];
      if (value?.packed !== undefined) this.addPacked(spec, value);
      else if (value != null || !isOptional(spec)) this.add(spec, value);
    }
  }

  add(spec, value) {
    const tensor = tensorOf(`${this.op.name}: ${spec.name}`, value);
    let address;
    for (const [earlier, placed] of this.placed) {
      const { data } = placed.tensor;
      // An array that is given twice is copied once, so that a call can be in place. Other copies
      // hide an overlap from the library, which matters only if both are written back.
      if (data === tensor.data) address = placed.address;
      else if (earlier.role !== "input" && spec.role !== "input" && overlap(data, tensor.data))
        throw new RangeError(`${this.op.name}: ${spec.name} overlaps ${earlier.name}`);
    }
    this.describe(spec, tensor, address ?? this.arena.place(tensor));
  }

  addPacked(spec, value) {
    const title = `${this.op.name}: ${spec.name}`,
      address = this.memory.addressOf(value);
    if (address === undefined)
      throw new TypeError(`${title} was freed, or packed by another library`);
    if (!spec.constant || value.packed[spec.name] === undefined)
      throw new TypeError(`${title} is not what was packed`);
    const { offset } = this.op.params.find((param) => param.kind === "packed");
    this.instance.view.setUint32(this.params + offset, address, true);
    this.describe(spec, value.packed[spec.name], 0);
  }

  describe(spec, tensor, address) {
    const described = this.arena.describe(tensor, address);
    const at = isOptional(spec) ? this.params + spec.offset : this.list + 4 * spec.argument;
    this.instance.view.setUint32(at, described, true);
    this.placed.set(spec, { tensor, address });
  }

  run(index) {
    const { instance, arena, op, list, params } = this;
    const outputs = op.tensors.filter((spec) => spec.role === "output");
    const given = [this.options.out ?? outputs.map(() => null)].flat();
    if (given.length !== outputs.length)
      throw new RangeError(
        `${op.name}: out has ${given.length} tensors, expected ${outputs.length}`,
      );
    const shapes = outputs.map(() => arena.zeros(SHAPE_BYTES));
    instance.check(instance.call("shapes", index, list, arena.pointers(shapes), params));
    outputs.forEach((spec, i) => {
      if (given[i] != null) return this.add(spec, given[i]);
      const type = arena.shapeAt(shapes[i]);
      const address = arena.allocate(bytesIn(type));
      return this.describe(spec, emptyLike(type), address);
    });
    instance.check(instance.call("call", index, 0, list, params));
    const written = op.tensors.filter((spec) => spec.role !== "input" && this.placed.has(spec));
    const results = written.map((spec) => this.placed.get(spec));
    for (const { tensor, address } of results) arena.fetch(tensor, address);
    return results.length === 1 ? results[0].tensor : results.map(({ tensor }) => tensor);
  }

  pack(index) {
    const { instance, arena, list, params } = this;
    const size = arena.zeros(4);
    instance.check(instance.call("packed_size", index, list, size, params));
    const bytes = instance.view.getUint32(size, true);
    const address = instance.allocate(bytes);
    const status = instance.call("pack", index, 0, list, address, bytes, params);
    if (status !== 0) instance.free(address);
    instance.check(status);
    const packed = {};
    for (const [spec, { tensor }] of this.placed) {
      if (spec.constant) packed[spec.name] = { shape: [...tensor.shape], dtype: tensor.dtype };
    }
    return this.memory.own({ packed }, address);
  }
}

export async function load(options = {}) {
  const instance = await Instance.start(options);
  const memory = memoryFunctions(instance);
  const { operators } = JSON.parse(instance.text(instance.call("signatures")));
  const perform = (action, index, given) =>
    Arena.use(instance, (arena) =>
      new Call(instance, memory, arena, operators[index], given)[action](index),
    );

  return {
    ops: Object.fromEntries(
      operators.map(({ name }, index) => [name, (...given) => perform("run", index, given)]),
    ),
    pack(name, ...given) {
      const index = operators.findIndex((op) => op.name === name);
      if (index < 0) throw new RangeError(`${NAME}: there is no operator ${name}`);
      return perform("pack", index, given);
    },
    allocate: memory.allocate,
    free: memory.free,
    close: () => instance.close(),
  };
}
