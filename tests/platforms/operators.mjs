// The JavaScript module of a library of operators, against sums in float64. It runs in Node and in a page.

function assert(condition, what) {
  if (!condition) throw new Error(`it is not so that ${what}`);
}

function assertClose(tensor, shape, expected, what) {
  assert(
    `${tensor.shape}` === `${shape}` && tensor.data.length === expected.length,
    `${what} has its shape`,
  );
  assert(
    expected.every((value, i) => Math.abs(tensor.data[i] - value) < 1e-5),
    `${what} is right`,
  );
}

function assertRefused(message, f) {
  try {
    f();
  } catch (error) {
    return assert(error.message.includes(message), `"${error.message}" says "${message}"`);
  }
  return assert(false, `a call is refused with "${message}"`);
}

const waves = (...shape) => ({
  data: Float32Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) =>
    Math.sin(i * shape.length + shape[0]),
  ),
  shape,
});
const sum = (count, f) => Array.from({ length: count }, (_, i) => f(i)).reduce((a, b) => a + b);

function rmsnorm({ data, shape: [rows, n] }, weight, eps) {
  const roots = Array.from({ length: rows }, (_, row) =>
    Math.sqrt(sum(n, (k) => data[row * n + k] ** 2) / n + eps),
  );
  return Array.from(data, (value, i) => (value / roots[Math.floor(i / n)]) * weight[i % n]);
}

export async function check(load, threads) {
  const library = await load({ threads }),
    { ops } = library;

  const x = waves(600, 2000),
    gains = waves(2000).data,
    normal = rmsnorm(x, gains, 0.5);
  for (let i = 0; i < 3; ++i)
    assertClose(ops.rmsnorm(x, gains, { eps: 0.5 }), x.shape, normal, "rmsnorm");

  // The view outlives the growth of the memory.
  const own = library.allocate(x.shape);
  own.data.set(x.data);
  library.free(library.allocate([1 << 26]));
  assert(ops.rmsnorm(own, gains, { eps: 0.5, out: own }) === own, "the result is out itself");
  assertClose(own, x.shape, normal, "rmsnorm in the module's memory");
  library.free(own);
  ops.rmsnorm(x, gains, { eps: 0.5, out: x });
  assertClose(x, x.shape, normal, "rmsnorm in place");

  const a = waves(5, 7),
    weight = waves(11, 7),
    bias = waves(11),
    residual = waves(5, 11);
  const product = Array.from(residual.data, (r, i) => {
    const dot = sum(7, (k) => a.data[Math.floor(i / 11) * 7 + k] * weight.data[(i % 11) * 7 + k]);
    return Math.max(dot + bias.data[i % 11] + r, 0);
  });
  const options = { bias, residual, activation: "relu" },
    packed = library.pack("linear", a, weight, options);
  assertClose(ops.linear(a, weight, options), [5, 11], product, "linear");
  assertClose(ops.linear(a, packed, options), [5, 11], product, "packed linear");
  library.free(packed);

  const image = { data: Float32Array.of(1, 5, 2, 7, 3, 4), shape: [1, 1, 2, 3] };
  assertClose(
    ops.maxpool2d(image, { kernel: [1, 2], stride: 1 }),
    [1, 1, 2, 2],
    [5, 5, 7, 4],
    "maxpool2d",
  );
  const cache = { data: new Float32Array(3), shape: [3, 1, 1] };
  ops.cache_write(cache, { data: Float32Array.of(9), shape: [1, 1, 1] }, BigInt64Array.of(2n));
  assertClose(cache, [3, 1, 1], [0, 0, 9], "cache_write");

  assertRefused("rmsnorm: weight has shape [11], expected [N=7]", () => ops.rmsnorm(a, bias));
  assertRefused("x has 35 elements, and the shape [5, 8]", () =>
    ops.rmsnorm({ ...a, shape: [5, 8] }, bias),
  );
  assertRefused("x must be a typed array", () => ops.rmsnorm([1, 2], bias));
  assertRefused("bf16, whose data is a Uint16Array", () =>
    ops.rmsnorm({ ...a, dtype: "bf16" }, bias),
  );
  assertRefused("there is no option epsilon", () => ops.rmsnorm(bias, bias, { epsilon: 1 }));
  assertRefused('activation is "tanh", expected one of', () =>
    ops.linear(a, weight, { activation: "tanh" }),
  );
  assertRefused("kernel has 3 numbers, expected 2", () =>
    ops.maxpool2d(image, { kernel: [1, 1, 1] }),
  );
  assertRefused("takes (x, weight, {activation, bias, residual, out})", () =>
    ops.linear(a, weight, bias),
  );
  assertRefused("was freed", () => ops.linear(a, packed));
  assertRefused("was freed before", () => library.free(packed));
  assertRefused("could not allocate", () => library.allocate([2 ** 20, 2 ** 12]));
  assertRefused("needs a dtype", () => ops.rmsnorm(new Uint16Array(1), bias));
  const both = new Float32Array(6),
    part = (start) => ({ data: both.subarray(start, start + 4), shape: [1, 4] });
  assertRefused("overlaps", () =>
    ops.add_rmsnorm(part(0), part(0), waves(4), { out: [part(0), part(2)] }),
  );
  library.close();
  assertRefused("has been closed", () => ops.rmsnorm(bias, bias));
  return "right";
}

// Tensors of any sizes never overlap, and what they leave behind is joined up again.
export async function checkHeap(load) {
  const megabyte = 2 ** 20,
    library = await load({ memoryLimit: 64 * megabyte }),
    live = [];
  let seed = 1;
  const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
  const freeOne = () => {
    const [[tensor, mark]] = live.splice(below(live.length), 1);
    assert(
      tensor.data.every((byte) => byte === mark),
      "a tensor keeps its bytes",
    );
    library.free(tensor);
  };
  for (let i = 0; i < 3000; ++i) {
    while (live.length > below(60)) freeOne();
    const tensor = library.allocate([below(4 ** below(10))], "u8");
    assert(tensor.data.byteOffset % 64 === 0, "a tensor is aligned");
    live.push([tensor, tensor.data.fill(i)[0]]);
  }
  while (live.length > 0) freeOne();
  library.allocate([62 * megabyte], "u8");
  assertRefused("could not allocate", () => library.allocate([megabyte], "u8"));

  // Addresses above 2 GiB reach JavaScript as negative numbers.
  const whole = await load();
  whole.allocate([2100 * megabyte], "u8");
  const x = whole.allocate([2]);
  x.data.set([3, 4]);
  whole.ops.rmsnorm(x, Float32Array.of(1, 2), { eps: 12.5, out: x });
  assertClose(x, [2], [0.6, 1.6], "rmsnorm above 2 GiB");
  return "right";
}
