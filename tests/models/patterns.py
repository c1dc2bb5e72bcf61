"""A graph for each pattern, in ONNX's syntax."""

CONV = "(T[2,4,7,6] x, T[6,4,3,3] w, T[6] wb, T[6,1,1] wc, T[6] wpositive) => (T[2,6,?,?] y) {%s}"
NHWC = """(T[2,7,6,4] x, T[6,3,3,4] w, T[6] wb) => (T[2,5,4,6] y) {
    planes = Transpose<perm=[0,3,1,2]>(x)  filters = Transpose<perm=[0,3,1,2]>(w)
    c = Conv(planes, filters)  pixels = Transpose<perm=[0,2,3,1]>(c)  %s}"""
LINEAR = "(T[2,5,8] x, T[8,12] w, T[12] wb) => (T[2,5,12] y) {p = MatMul(x, w) h = Add(wb, p) %s}"
RMS = """two = Constant<value=T {2}>()  eps = Constant<value=T {0.01}>()  last = Constant<value=int64[1] {-1}>()
    squares = Pow(s, two)  mean = ReduceMean(squares, last)  sum = Add(mean, eps)  root = Sqrt(sum)
    unit = Div(s, root)  y = Mul(w, unit)"""
ROPE = """(T[2,3,5,8] x, T[5,%s] %s, T[5,%s] %s) => (T[2,3,5,8] y) {%s
    first, second = Split<axis=-1, num_outputs=2>(x)  minus = Neg(second)  turned = Concat<axis=-1>(minus, first)
    a = Mul(x, cos)  b = Mul(turned, sin)  y = Add(a, b)}"""
ATTEND = """kt = Transpose<perm=[0,1,3,2]>(k)  raw = MatMul(q, kt)  scale = Constant<value=T {0.3}>()
    scores = Mul(raw, scale)  %s  p = Softmax(masked)  o = MatMul(p, v)"""
UNMASKED = "masked = Identity(scores)"
CAUSAL = """size = Constant<value_ints=[18,18]>()  low = Constant<value=T {-1e30}>()  full = Expand(low, size)
    one = Constant<value_int=1>()  mask = Trilu(full, one)  masked = Add(scores, mask)"""
BS3NH = """(T[2,18,48] qkv) => (T[2,18,2,8] y) {
    q3, k3, v3 = Split<axis=2, num_outputs=3>(qkv)  heads = Constant<value=int64[4] {2,18,2,8}>()
    q4 = Reshape(q3, heads)  k4 = Reshape(k3, heads)  v4 = Reshape(v3, heads)
    q = Transpose<perm=[0,2,1,3]>(q4)  k = Transpose<perm=[0,2,1,3]>(k4)  v = Transpose<perm=[0,2,1,3]>(v4)
    %s  y = Transpose<perm=[0,2,1,3]>(o)}"""
SBN3H = """(T[18,2,3,32] qkv) => (T[18,2,3,16] y) {
    sizes = Constant<value=int64[3] {8,8,16}>()  q4, k4, v4 = Split<axis=3>(qkv, sizes)
    q = Transpose<perm=[1,2,0,3]>(q4)  k = Transpose<perm=[1,2,0,3]>(k4)  v = Transpose<perm=[1,2,0,3]>(v4)
    %s  y = Transpose<perm=[2,0,1,3]>(o)}"""
QKV = "(T[2,4,18,8] q, T[2,%d,20,8] k, T[2,%d,20,8] v%s) => (T[2,4,18,8] o) {%s}"
ONE = "one = Constant<value=T {1}>()  gain = Add(one, scale)  scaled = Mul(h, gain)  y = Add(scaled, shift)"
MODULATE = "(T[2,5,8] x, T[2,1,8] scale, T[8] shift, T[8] w) => (T[2,5,8] y) {%s " + ONE + "}"

# Each is one group of this name.
STACKED = {
    "attention.BS3NH": BS3NH % (ATTEND % UNMASKED),
    "attention.BS3NH causal": BS3NH % (ATTEND % CAUSAL),
    "attention.SBN3H": SBN3H % (ATTEND % UNMASKED),
}
CONVOLUTIONS = {
    "conv2d.nchw_oihw": CONV % "y = Conv<strides=[2,1], dilations=[1,2]>(x, w)",
    "conv2d.nchw_oihw_bias": CONV % "y = Conv<pads=[1,2,1,2]>(x, w, wb)",
    "conv2d.nchw_oihw_bias_relu": CONV % "c = Conv(x, w)  h = Add(wc, c)  y = Relu(h)",
    "conv2d.nchw_oihw_bias_relu norm": CONV
    % "c = Conv(x, w, wb)  h = BatchNormalization(c, wb, wpositive, wb, wpositive)  y = Relu(h)",
    "conv2d.nhwc_ohwi": NHWC % "y = Identity(pixels)",
    "conv2d.nhwc_ohwi_bias": NHWC % "y = Add(pixels, wb)",
    "conv2d.nhwc_ohwi_bias_relu": NHWC % "h = Add(pixels, wb)  y = Relu(h)",
}
PATTERNS = {
    **CONVOLUTIONS,
    **STACKED,
    "conv2d.nchw_oihw_silu": CONV % 'c = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)  s = Sigmoid(c)  y = Mul(c, s)',
    "conv2d.nchw_oihw_bias_relu line": "(T[2,4,9] x, T[6,4,3] w, T[6] wb, T[6] wpositive) => (T[] y) {"
        'c = Conv(x, w, "") h = BatchNormalization(c, wb, wb, wb, wpositive) y = Relu(h)}',
    "conv2d.nchw_oihw normalised": CONV % "a = Constant<value_ints=[1,2,3]>() n = ReduceL2(w, a) u = Div(w, n) y = Conv(x, u)",
    "conv2d.nchw_oihw_bias wide": "(T[1,16,13,14] x, T[20,16,3,3] w, T[20] wb) => (T[] y) {y = Conv<pads=[1,1,1,1]>(x, w, wb)}",
    "linear": "(T[5,8] x, T[12,8] v) => (T[5,12] y) {y = Gemm<transB=1>(x, v)}",
    "linear_bias_relu": LINEAR % "y = Relu(h)",
    "linear_bias_gelu": LINEAR % "y = Gelu(h)",
    "linear_bias_gelu_tanh": LINEAR % 'y = Gelu<approximate="tanh">(h)',
    "linear_bias_silu": LINEAR % "s = Sigmoid(h)  y = Mul(s, h)",
    "matmul": "(T[2,1,5,8] a, T[3,7,8] b) => (T[2,3,5,7] y) {t = Transpose<perm=[0,2,1]>(b)  y = MatMul(a, t)}",
    "swiglu": "(T[5,8] gate, T[5,8] up) => (T[5,8] y) {s = Sigmoid(gate)  h = Mul(gate, s)  y = Mul(up, h)}",
    "rmsnorm": "(T[2,5,8] s, T[8] w) => (T[2,5,8] y) {%s}" % RMS,
    "add_rmsnorm": "(T[5,8] a, T[5,8] b, T[8] w) => (T[5,8] y, T[5,8] s) {s = Add(a, b) %s}" % RMS,
    "layernorm": "(T[5,8] x, T[8] w, T[8] wb) => (T[5,8] y) {y = LayerNormalization<epsilon=0.1>(x, w, wb)}",
    "modulate": MODULATE % "h = Identity(x)",
    "layernorm_modulate": MODULATE % "ones = Constant<value=T[8] {1,1,1,1,1,1,1,1}>()  h = LayerNormalization(x, ones)",
    "rope": ROPE % (4, "wc", 4, "ws", "cos = Concat<axis=1>(wc, wc)  sin = Concat<axis=1>(ws, ws)"),
    "rope of any angles": ROPE % (8, "cos", 8, "sin", ""),
    "attention": QKV % (4, 4, "", ATTEND % UNMASKED),
    "attention biased": QKV % (1, 1, ", T[2,1,1,20] bias", ATTEND % "masked = Add(bias, scores)"),
}  # fmt: skip
