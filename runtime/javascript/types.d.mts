/** The array that holds each type. Those of f16 and bf16 hold the bits. */
export interface Arrays {
  f32: Float32Array;
  f64: Float64Array;
  f16: Uint16Array;
  bf16: Uint16Array;
  i8: Int8Array;
  i16: Int16Array;
  i32: Int32Array;
  i64: BigInt64Array;
  u8: Uint8Array;
  u16: Uint16Array;
  u32: Uint32Array;
  u64: BigUint64Array;
  bool: Uint8Array;
}
export type DType = keyof Arrays;

/** Its elements are compact, with the last axis innermost. */
export interface Tensor<T extends DType = DType> {
  data: Arrays[T];
  shape: number[];
  dtype: T;
}

/** Without a shape it has one axis, and without a type it has the array's own. */
export type Input<T extends DType = DType> =
  | Exclude<Arrays[T], Uint16Array>
  | { data: Arrays[T]; shape?: readonly number[]; dtype?: T };

/** The bytes themselves, a URL, or in Node a path. */
export type Source = ArrayBuffer | ArrayBufferView | { readonly href: string } | string;

export interface Options {
  /** By default 1. A page that asks for more must be cross-origin isolated. */
  threads?: number;
  /** By default, the .wasm file beside this module. */
  wasm?: Source;
  /** How many bytes the memory may grow to. By default 4 GiB, of which it only reserves the addresses. */
  memoryLimit?: number;
}

export interface Memory {
  /** Zeros in the module's own memory, which a call uses without a copy. */
  allocate<T extends DType = "f32">(shape: readonly number[], dtype?: T): Tensor<T>;
  /** For what allocate() or pack() has returned. */
  free(owned: object): void;
  /** Stops the workers, and lets go of the memory. */
  close(): void;
}
