// A compiled model, whose tensors go by their names.

const BOUND_TOO_SMALL = 5,
  RUN_BYTES = 40;
// For a size that depends on data. A run that needs more is repeated.
const FIRST_BOUND = 1024n;

function runModel(instance, arena, model, signature, given) {
  const names = signature.inputs.map(({ name }) => name);
  const unknown = Object.keys(given).find((name) => !names.includes(name));
  if (unknown !== undefined)
    throw new TypeError(`${NAME}: there is no input ${unknown}: there are ${names.join(", ")}`);
  const inputs = arena.zeros(TENSOR_BYTES * names.length);
  names.forEach((name, i) => {
    if (!Object.hasOwn(given, name)) throw new TypeError(`${NAME}: the input ${name} is missing`);
    const tensor = tensorOf(`${NAME}: ${name}`, given[name]);
    arena.describe(tensor, arena.place(tensor), inputs + TENSOR_BYTES * i);
  });

  const count = signature.outputs.length,
    run = arena.zeros(RUN_BYTES);
  const shapes = arena.zeros(SHAPE_BYTES * count),
    outputs = arena.zeros(TENSOR_BYTES * count);
  const typeOf = (i) => arena.shapeAt(shapes + SHAPE_BYTES * i);
  for (
    let bound = signature.needs_bound ? FIRST_BOUND : 0n;
    ;
    bound = instance.view.getBigInt64(run + 16, true)
  ) {
    instance.check(instance.call("shapes", 0, model, inputs, bound, shapes, 0));
    const addresses = signature.outputs.map((_, i) => {
      const address = arena.allocate(bytesIn(typeOf(i)));
      arena.describe(typeOf(i), address, outputs + TENSOR_BYTES * i);
      return address;
    });
    const { view } = instance;
    view.setUint32(run, RUN_BYTES, true);
    view.setBigInt64(run + 8, bound, true);
    view.setUint32(run + 24, shapes, true);
    const status = instance.call("run_with", 0, model, inputs, outputs, run);
    if (status === BOUND_TOO_SMALL) continue;
    instance.check(status);
    return Object.fromEntries(
      signature.outputs.map(({ name }, i) => [
        name,
        arena.fetch(emptyLike(typeOf(i)), addresses[i]),
      ]),
    );
  }
}

// In a function of its own, so that nothing keeps the file's bytes afterwards.
async function loadWeights(instance, weights) {
  instance.file = await bytesOf(weights);
  const title =
    typeof weights === "string" || weights instanceof URL ? weights : "the array of weights";
  return Arena.use(instance, (arena) => {
    const path = arena.place({ data: new TextEncoder().encode(`${title}\0`) }),
      result = arena.zeros(4);
    const status = instance.call("load", 0, path, result);
    instance.file = null;
    instance.check(status);
    return instance.view.getUint32(result, true);
  });
}

export async function load(options = {}) {
  const instance = await Instance.start(options, "weights");
  const signature = JSON.parse(instance.text(instance.call("signature")));
  let model;
  try {
    model = await loadWeights(
      instance,
      options.weights ?? new URL(`${NAME}.safetensors`, import.meta.url),
    );
  } catch (error) {
    instance.close();
    throw error;
  }
  const { allocate, free } = memoryFunctions(instance);
  return {
    inputs: signature.inputs,
    outputs: signature.outputs,
    run: (given = {}) =>
      Arena.use(instance, (arena) => runModel(instance, arena, model, signature, given)),
    allocate,
    free,
    close: () => instance.close(),
  };
}
