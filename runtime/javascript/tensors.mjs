// Typed arrays as DLPack's tensors.

// Each has its array, and DLPack's code. An array alone has the first type that uses it.
const DTYPES = {
  f32: [Float32Array, 2],
  f64: [Float64Array, 2],
  i8: [Int8Array, 0],
  i16: [Int16Array, 0],
  i32: [Int32Array, 0],
  i64: [BigInt64Array, 0],
  u8: [Uint8Array, 1],
  u16: [Uint16Array, 1],
  u32: [Uint32Array, 1],
  u64: [BigUint64Array, 1],
  f16: [Uint16Array, 2],
  bf16: [Uint16Array, 4],
  bool: [Uint8Array, 6],
};
// The sizes of a DLTensor and a halyard_shape.
const TENSOR_BYTES = 40,
  SHAPE_BYTES = 72;

const countOf = (shape) => shape.reduce((a, b) => a * b, 1);
const isTyped = (data) => ArrayBuffer.isView(data) && !(data instanceof DataView);

function checkType(title, { shape, dtype }) {
  if (!Object.hasOwn(DTYPES, dtype))
    throw new TypeError(
      `${title} has the type ${dtype}, which is none of ${Object.keys(DTYPES).join(", ")}`,
    );
  if (!Array.isArray(shape) || !shape.every((size) => Number.isSafeInteger(size) && size >= 0))
    throw new TypeError(`${title} needs a shape, as an array of whole numbers`);
}

// With its shape and type filled in, and checked against its data.
function tensorOf(title, given) {
  const data = isTyped(given) ? given : given?.data;
  if (!isTyped(data))
    throw new TypeError(`${title} must be a typed array, or have one as its data`);
  const kind = data[Symbol.toStringTag];
  const own =
    kind === "Float16Array" ? "f16" : Object.keys(DTYPES).find((t) => DTYPES[t][0].name === kind);
  const tensor = {
    data,
    shape: given.shape ?? [data.length],
    dtype: given.dtype ?? own ?? kind,
  };
  checkType(title, tensor);
  const expected = DTYPES[tensor.dtype][0].name;
  if (tensor.dtype !== own && kind !== expected)
    throw new TypeError(
      `${title} has the type ${tensor.dtype}, whose data is a ${expected}, not a ${kind}`,
    );
  if (kind === "Uint16Array" && given.dtype === undefined)
    throw new TypeError(`${title} is a Uint16Array, and so needs a dtype: f16, bf16 or u16`);
  if (countOf(tensor.shape) !== data.length)
    throw new RangeError(
      `${title} has ${data.length} elements, and the shape [${tensor.shape.join(", ")}]`,
    );
  // A result that was written to the caller's own tensor is that very object.
  return given.shape !== undefined && given.dtype !== undefined ? given : tensor;
}

// Whether two arrays have a byte in common.
const overlap = (a, b) =>
  a.buffer === b.buffer &&
  Math.max(a.byteOffset, b.byteOffset) <
    Math.min(a.byteOffset + a.byteLength, b.byteOffset + b.byteLength);

// What a call needs in the module's memory, until it ends.
class Arena {
  #instance;
  #owned = [];

  static use(instance, f) {
    const arena = new Arena();
    arena.#instance = instance;
    try {
      return f(arena);
    } finally {
      for (const address of arena.#owned) instance.free(address);
    }
  }

  allocate(bytes) {
    const address = this.#instance.allocate(bytes);
    this.#owned.push(address);
    return address;
  }

  zeros(bytes) {
    const address = this.allocate(bytes);
    new Uint8Array(this.#instance.buffer, address, bytes).fill(0);
    return address;
  }

  pointers(addresses) {
    const list = this.allocate(4 * addresses.length);
    new Uint32Array(this.#instance.buffer, list).set(addresses);
    return list;
  }

  // Where the library finds a tensor's data, which is copied unless it lies there already.
  place({ data }) {
    if (this.#instance.holds(data)) return data.byteOffset;
    const address = this.allocate(data.byteLength);
    new Uint8Array(this.#instance.buffer).set(
      new Uint8Array(data.buffer, data.byteOffset, data.byteLength),
      address,
    );
    return address;
  }

  // The opposite, for a tensor that the library has written.
  fetch(tensor, address) {
    const { data } = tensor;
    if (!this.#instance.holds(data))
      new Uint8Array(data.buffer, data.byteOffset).set(
        new Uint8Array(this.#instance.buffer, address, data.byteLength),
      );
    return tensor;
  }

  // Writes a DLTensor, and returns its address.
  describe({ shape, dtype }, data, at = this.zeros(TENSOR_BYTES)) {
    const sizes = this.allocate(8 * shape.length),
      view = this.#instance.view;
    const [array, code] = DTYPES[dtype];
    shape.forEach((size, i) => view.setBigInt64(sizes + 8 * i, BigInt(size), true));
    const cpu = 1,
      oneLane = 1 << 16;
    const words = [
      data,
      cpu,
      0,
      shape.length,
      code | (array.BYTES_PER_ELEMENT << 11) | oneLane,
      sizes,
    ];
    words.forEach((word, i) => view.setUint32(at + 4 * i, word, true));
    return at;
  }

  // Reads a halyard_shape.
  shapeAt(at) {
    const view = this.#instance.view;
    const isIt = ([array, code]) =>
      code === view.getUint8(at) && 8 * array.BYTES_PER_ELEMENT === view.getUint8(at + 1);
    const size = (_, i) => Number(view.getBigInt64(at + 8 + 8 * i, true));
    return {
      shape: Array.from({ length: view.getInt32(at + 4, true) }, size),
      dtype: Object.keys(DTYPES).find((name) => isIt(DTYPES[name])),
    };
  }
}

const bytesIn = ({ shape, dtype }) => countOf(shape) * DTYPES[dtype][0].BYTES_PER_ELEMENT;
const emptyLike = ({ shape, dtype }) => ({
  data: new DTYPES[dtype][0](countOf(shape)),
  shape,
  dtype,
});

// What a library of operators and a model both have.
function memoryFunctions(instance) {
  const addresses = new WeakMap();
  return {
    own: (object, address) => (addresses.set(object, address), object),
    addressOf: (object) => addresses.get(object),
    allocate(shape, dtype = "f32") {
      checkType(`${NAME}: a tensor`, { shape, dtype });
      const bytes = bytesIn({ shape, dtype }),
        address = instance.allocate(bytes);
      new Uint8Array(instance.buffer, address, bytes).fill(0);
      const tensor = {
        data: new DTYPES[dtype][0](instance.buffer, address, countOf(shape)),
        shape: [...shape],
        dtype,
      };
      addresses.set(tensor, address);
      return tensor;
    },
    free(object) {
      if (!addresses.has(object))
        throw new TypeError(`${NAME}: this is not from allocate() or pack(), or was freed before`);
      instance.free(addresses.get(object));
      addresses.delete(object);
      object.data = null;
    },
  };
}
