// A function for each operator, made from the library's table of signatures.

function writeParam(view, at, title, param, value) {
  if (param.kind === "choice" && !param.choices.includes(value))
    throw new RangeError(`${title} is ${value}, expected one of ${param.choices.join(", ")}`);
  const number = param.kind === "choice" ? param.choices.indexOf(value) : value;
  const fits = param.kind === "real" ? typeof number === "number"
    : param.kind === "boolean" ? typeof number === "boolean" : Number.isSafeInteger(number);
  if (!fits) throw new TypeError(`${title} is ${value}, expected ${{ real: "a number", boolean: "true or false", integer: "a whole number" }[param.kind]}`);
  if (param.kind === "real") view.setFloat64(at, number, true);
  else view.setBigInt64(at, BigInt(number), true);
}

// The arguments of one call, in the module's memory.
class Call {
  constructor(instance, memory, arena, op, given, options) {
    Object.assign(this, { instance, memory, arena, op });
    // For each tensor that has been described: it, and where its data is.
    this.placed = new Map();
    this.list = arena.zeros(4 * op.tensors.length);
    this.params = arena.zeros(op.params_size);
    this.#writeParams(options);
    for (const spec of op.tensors) {
      const value = spec.offset !== undefined ? options[spec.name] : given[spec.argument];
      if (spec.role !== "output" && (spec.offset === undefined || value != null)) this.add(spec, value);
    }
  }

  #writeParams(options) {
    const { op, params, instance: { view } } = this;
    const settable = op.params.filter((param) => param.kind !== "packed");
    const names = new Set([...settable, ...op.tensors.filter((t) => t.offset !== undefined)].map((p) => p.list ?? p.name)).add("out");
    const unknown = Object.keys(options).find((name) => !names.has(name));
    if (unknown !== undefined) throw new TypeError(`${op.name}: there is no option ${unknown}: there are ${[...names].join(", ")}`);
    view.setUint32(params, op.params_size, true);
    for (const param of settable) {
      const name = param.list ?? param.name, at = params + param.offset;
      let value = Object.hasOwn(options, name) ? options[name] : undefined;
      if (param.list !== undefined && Array.isArray(value)) {
        const list = settable.filter((other) => other.list === name);
        if (value.length !== list.length) throw new RangeError(`${op.name}: ${name} has ${value.length} numbers, expected ${list.length}`);
        value = value[list.indexOf(param)];
      }
      if (value != null) writeParam(view, at, `${op.name}: ${name}`, param, value);
      else if (param.kind === "real") view.setFloat64(at, param.default ?? NaN, true);
      else view.setBigInt64(at, BigInt(param.default ?? -(2n ** 63n)), true);
    }
  }

  add(spec, value) {
    const title = `${this.op.name}: ${spec.name}`;
    if (value?.packed === undefined) {
      const tensor = tensorOf(title, value);
      // An array that is given twice is copied once, so that a call can be in place.
      const earlier = [...this.placed.values()].find((other) => other.tensor.data === tensor.data);
      return this.describe(spec, tensor, earlier?.address ?? this.arena.place(tensor));
    }
    const address = this.memory.addressOf(value);
    if (value.packed[spec.name] === undefined || !spec.constant || address === undefined) throw new TypeError(`${title} cannot be this packed weight, or that was freed`);
    this.instance.view.setUint32(this.params + this.op.params.find((p) => p.kind === "packed").offset, address, true);
    return this.describe(spec, value.packed[spec.name], 0);
  }

  describe(spec, tensor, address) {
    const described = this.arena.describe(tensor, address);
    this.instance.view.setUint32(spec.offset !== undefined ? this.params + spec.offset : this.list + 4 * spec.argument, described, true);
    this.placed.set(spec, { tensor, address });
  }

  run(index, out) {
    const { instance, arena, op, list, params } = this;
    const outputs = op.tensors.filter((spec) => spec.role === "output");
    const given = Array.isArray(out) ? out : [out];
    if (out != null && given.length !== outputs.length) throw new RangeError(`${op.name}: out has ${given.length} tensors, expected ${outputs.length}`);
    const shapes = outputs.map(() => arena.zeros(SHAPE_BYTES));
    instance.check(instance.call("shapes", index, list, arena.pointers(shapes), params));
    outputs.forEach((spec, i) => {
      if (given[i] != null) return this.add(spec, given[i]);
      const type = arena.shapeAt(shapes[i]), address = arena.allocate(bytesIn(type));
      return this.describe(spec, emptyLike(type), address);
    });
    instance.check(instance.call("call", index, 0, list, params));
    const results = op.tensors.filter((spec) => spec.role !== "input" && this.placed.has(spec))
      .map((spec) => arena.fetch(this.placed.get(spec).tensor, this.placed.get(spec).address));
    return results.length === 1 ? results[0] : results;
  }

  pack(index) {
    const { instance, arena, op, list, params } = this;
    const size = arena.zeros(4);
    instance.check(instance.call("packed_size", index, list, size, params));
    const bytes = instance.view.getUint32(size, true), address = instance.allocate(bytes);
    const status = instance.call("pack", index, 0, list, address, bytes, params);
    if (status !== 0) instance.free(address);
    instance.check(status);
    const packed = {};
    for (const [spec, { tensor: { shape, dtype } }] of this.placed) {
      if (spec.constant) packed[spec.name] = { shape: [...shape], dtype };
    }
    return this.memory.own({ packed }, address);
  }
}

export async function load(options = {}) {
  const instance = await Instance.start(options), memory = memoryFunctions(instance);
  const { operators } = JSON.parse(instance.text(instance.call("signatures")));

  // The required tensors come first, and then an object with all the rest.
  function withCall(op, given, f) {
    const count = op.tensors.filter((spec) => spec.argument !== undefined && spec.role !== "output").length;
    const options = given[count] ?? {};
    if (given.length < count || given.length > count + 1 || typeof options !== "object" || isTyped(options))
      throw new TypeError(`${op.name}: expected ${count} tensors, and perhaps an object of options`);
    return Arena.use(instance, (arena) => f(new Call(instance, memory, arena, op, given, options), options));
  }

  const functionOf = (op, index) => (...given) => withCall(op, given, (call, { out }) => call.run(index, out));
  return {
    ops: Object.fromEntries(operators.map((op, index) => [op.name, functionOf(op, index)])),
    pack(name, ...given) {
      const index = operators.findIndex((op) => op.name === name);
      if (index < 0) throw new RangeError(`${NAME}: there is no operator ${name}`);
      return withCall(operators[index], given, (call) => call.pack(index));
    },
    allocate: memory.allocate,
    free: memory.free,
    close: () => instance.close(),
  };
}
