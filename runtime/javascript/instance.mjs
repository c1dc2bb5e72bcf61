// Starting the WebAssembly and its workers. A generated module is a constant NAME, this file,
// tensors.mjs, and then either operators.mjs or model.mjs.

const IN_NODE = typeof process === "object" && process.versions?.node !== undefined;
const WORKER_NAME = `halyard worker of ${NAME}`;
const PAGE_BYTES = 65536;
const SECONDS_TO_START = 30;

const fromNode = (name) => import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${name}`);

// A value as it would be written in a program.
const shown = (value) =>
  typeof value === "string"
    ? JSON.stringify(value)
    : typeof value === "bigint"
      ? `${value}n`
      : String(value);

function checkOptions(title, options, names) {
  if (typeof options !== "object" || options === null)
    throw new TypeError(`${title}: the options are ${shown(options)}, expected an object`);
  const unknown = Object.keys(options).find((name) => !names.includes(name));
  if (unknown !== undefined)
    throw new TypeError(`${title}: there is no option ${unknown}: there are ${names.join(", ")}`);
}

// Takes the bytes themselves, a URL, or in Node a path.
async function bytesOf(source) {
  if (ArrayBuffer.isView(source))
    return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (typeof source.byteLength === "number") return new Uint8Array(source);
  if (typeof source !== "string" && !(source instanceof URL))
    throw new TypeError(`${NAME}: ${source} is no ArrayBuffer, typed array, URL or path`);
  if (IN_NODE && !/^https?:/.test(source)) {
    const { readFile } = await fromNode("fs/promises");
    return readFile(/^file:/.test(source) ? new URL(source) : source);
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`${NAME}: ${source} cannot be read: HTTP ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

// `host` has what runtime/os/wasm_javascript.cpp imports. A worker only ever asks for the time.
async function instantiate(module, memory, host = {}) {
  const absent = () => 0;
  const milliseconds = () => performance.timeOrigin + performance.now();
  const halyard = {
    threads: absent,
    start: absent,
    size: absent,
    read: absent,
    milliseconds,
    ...host,
  };
  return (await WebAssembly.instantiate(module, { env: { memory }, halyard })).exports;
}

// Gives a worker that has the module and waits to be started.
async function spawn(module, memory) {
  const url = new URL(import.meta.url);
  const worker = IN_NODE
    ? new (await fromNode("worker_threads")).Worker(url, { workerData: WORKER_NAME, execArgv: [] })
    : new Worker(url, { type: "module", name: WORKER_NAME });
  const on = (event, f) => (IN_NODE ? worker.once(event, f) : worker.addEventListener(event, f));
  let timer;
  try {
    await new Promise((resolve, reject) => {
      const fail = (why) => reject(new Error(`${NAME}: a worker ${why}`));
      const doubt = `is ${url} still this module?`;
      on("message", resolve);
      on("error", (e) => fail(`did not start: ${e.message ?? url}`));
      on("exit", () => fail(`ended: ${doubt}`));
      timer = setTimeout(fail, SECONDS_TO_START * 1000, `did not answer in time: ${doubt}`);
      worker.postMessage({ module, memory });
    });
  } catch (error) {
    worker.terminate();
    throw error;
  } finally {
    clearTimeout(timer);
  }
  worker.unref?.();
  return worker;
}

function serve(port) {
  let exports;
  port.onmessage = async ({ data: { module, memory, worker, stackTop } }) => {
    if (module !== undefined) {
      exports = await instantiate(module, memory);
      return port.postMessage("ready");
    }
    exports.__stack_pointer.value = stackTop;
    exports.__wasm_init_tls(stackTop);
    exports.run_worker(worker);
  };
}

if (IN_NODE) {
  fromNode("worker_threads").then((own) => own.workerData === WORKER_NAME && serve(own.parentPort));
} else if (globalThis.name === WORKER_NAME) {
  serve(globalThis);
}

const stop = (workers) => workers.splice(0).forEach((worker) => worker.terminate());
// The workers would keep the memory of a library that was never closed.
const abandoned = new FinalizationRegistry(stop);

// The library's C functions, and the memory that they work in.
class Instance {
  // The bytes of the one file that the library can open.
  file = null;
  #exports;
  #memory;
  #workers = [];
  // The memory has a new buffer each time that it grows, and views of the old ones stay valid.
  #buffers = new WeakSet();

  static async start(options, ...others) {
    checkOptions(NAME, options, ["threads", "wasm", "memoryLimit", ...others]);
    const { threads = 1, wasm, memoryLimit = 2 ** 32 } = options;
    if (!Number.isInteger(threads) || threads < 1 || threads > 256)
      throw new RangeError(`${NAME}: threads is ${shown(threads)}, expected 1 to 256`);
    if (threads > 1 && globalThis.crossOriginIsolated === false)
      throw new Error(
        `${NAME}: threads need a page that is cross-origin isolated: serve it with ` +
          "Cross-Origin-Opener-Policy: same-origin and Cross-Origin-Embedder-Policy: require-corp",
      );
    if (!(memoryLimit >= 2 ** 24 && memoryLimit <= 2 ** 32))
      throw new RangeError(`${NAME}: memoryLimit is ${memoryLimit}, expected 2^24 to 2^32 bytes`);
    const code = await bytesOf(wasm ?? new URL(`${NAME}.wasm`, import.meta.url));
    const module = await WebAssembly.compile(code);
    const self = new Instance();
    // It is shared even without threads, since a view of such memory survives its growth.
    const maximum = Math.floor(memoryLimit / PAGE_BYTES);
    self.#memory = new WebAssembly.Memory({ initial: 256, maximum, shared: true });
    let started = 0;
    self.#exports = await instantiate(module, self.#memory, {
      threads: () => threads,
      start(worker, stackTop) {
        self.#workers[started]?.postMessage({ worker, stackTop });
        return started++ < self.#workers.length;
      },
      size: () => self.file.length,
      read(offset, most, to) {
        const part = self.file.subarray(offset, offset + most);
        new Uint8Array(self.buffer).set(part, to >>> 0);
        return part.length;
      },
    });
    if (self.#exports[`${NAME}_last_error`] === undefined)
      throw new Error(`${NAME}: the WebAssembly is that of another library`);
    abandoned.register(self, self.#workers);
    const hire = async () => self.#workers.push(await spawn(module, self.#memory));
    const outcomes = await Promise.allSettled(Array.from({ length: threads - 1 }, hire));
    const failure = outcomes.find(({ status }) => status === "rejected");
    if (failure !== undefined) throw (self.close(), failure.reason);
    return self;
  }

  close() {
    stop(this.#workers);
    this.#exports = this.#memory = null;
  }

  #open() {
    if (this.#exports === null) throw new Error(`${NAME}: this library has been closed`);
    return this.#exports;
  }

  get buffer() {
    this.#open();
    const { buffer } = this.#memory;
    this.#buffers.add(buffer);
    return buffer;
  }

  holds(array) {
    return this.#buffers.has(array.buffer);
  }

  get view() {
    return new DataView(this.buffer);
  }

  call(name, ...words) {
    return this.#open()[`${NAME}_${name}`](...words);
  }

  // Throws the library's last error, unless the status is 0.
  check(status) {
    if (status !== 0)
      throw Object.assign(new Error(this.text(this.call("last_error"))), { status });
  }

  text(address) {
    const bytes = new Uint8Array(this.buffer, address >>> 0);
    return new TextDecoder().decode(bytes.slice(0, bytes.indexOf(0)));
  }

  // The memory is aligned to a cache line, and is not cleared.
  allocate(bytes) {
    const address = bytes < 2 ** 32 ? this.#open().malloc(bytes) >>> 0 : 0;
    if (address !== 0) return address;
    throw Object.assign(new RangeError(`${NAME}: could not allocate ${bytes} bytes`), {
      status: 3,
    });
  }

  free(address) {
    this.#exports?.free(address);
  }
}
