"""Libraries for WebAssembly: from JavaScript in Node and in Chromium, and linked into C programs."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
import transformers

from bench import browser
from bench.models import published
from tests.models.harness import parse
from tests.models.reference import in_float64
from tests.package.projects import Project
from tests.platforms.test_archives import check_symbols
from tests.platforms.toolchains import (
    ON_CPU,
    PRINTED,
    TWO_LIBRARIES,
    compile_model,
    for_emscripten,
    needs,
    two_libraries,
)
from tests.support.machine import BUILD, ROOT, halyard, run, samples, slow


def node(directory, script):
    needs("node")
    (directory / "main.mjs").write_text(script)
    return run("node", directory / "main.mjs")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a site ä")
    halyard(
        "generate",
        "rmsnorm",
        "linear",
        "maxpool2d",
        "cache_write",
        "add_rmsnorm",
        "--platform",
        "wasm",
        "-o",
        directory,
    )
    shutil.copy(ROOT / "tests" / "platforms" / "operators.mjs", directory)
    return directory


CHECK = 'const [{load}, {check, checkHeap}] = [await import("./ops.mjs"), await import("./operators.mjs")];'


def test_operators_are_right_in_node(site):
    check_symbols("wasm", site, "ops")
    assert (
        node(site, CHECK + "console.log(await check(load, 1), await check(load, 3));")
        == "right right\n"
    )


def test_the_heap_wastes_nothing(site):
    assert node(site, CHECK + "console.log(await checkHeap(load));") == "right\n"


def test_a_worker_that_never_answers_is_an_error(site, tmp_path):
    for file in ("ops.mjs", "ops.wasm"):
        shutil.copy(site / file, tmp_path)
    script = """
        import {writeFileSync} from "node:fs";
        import {load} from "./ops.mjs";
        writeFileSync(new URL("ops.mjs", import.meta.url), "setInterval(() => {}, 1000);");
        const wait = setTimeout;
        globalThis.setTimeout = (f, _, ...given) => wait(f, 100, ...given);
        await load({threads: 2}).catch((error) => console.log(error.message));"""
    assert "ops: a worker did not answer in time" in node(tmp_path, script)


def test_only_what_was_generated_is_declared(tmp_path):
    knobs = [
        "--knob",
        "task_cols=8",
        "--knob",
        "tile_rows=32",
    ]  # only WebAssembly has that first value
    halyard(
        "generate", "linear_quantized:f32:format=q8_0", *knobs, "--platform", "wasm", "-o", tmp_path
    )
    declared = (tmp_path / "ops.d.mts").read_text()
    assert '"linear_quantized"<T extends "f32" = "f32">' in declared
    assert 'format: "q8_0";' in declared and 'arithmetic?: "float" | "int8";' in declared


@slow
def test_a_model_is_right_in_node(tmp_path):
    model = parse(
        "(T[n,24] x, T[24,40] w) => (T[] y, int64[] at) {p = MatMul(x, w) y = Relu(p) at = NonZero(y)}"
    )
    onnx.save(model, tmp_path / "model.onnx")
    halyard("compile", tmp_path / "model.onnx", "--platform", "wasm", "-o", tmp_path)
    x = np.random.default_rng(0).standard_normal((90, 24), np.float32)
    script = f"""
        import {{load}} from "./model.mjs";
        const model = await load(), x = {{data: Float32Array.from({x.flatten().tolist()}), shape: [90, 24]}};
        const {{y, at}} = model.run({{x}}), why = (f) => f().then(() => "", (error) => error.message);
        console.log(JSON.stringify([[...y.data], at.shape, Array.from(at.data, Number), [
          await why(async () => model.run({{}})),
          await why(async () => model.run({{x: {{...x, shape: [24, 90]}}}})),
          await why(() => load({{weights: new Uint8Array(9)}}))]]));"""
    y, shape, at, errors = json.loads(node(tmp_path, script))
    expected = in_float64(model, {"x": x})
    np.testing.assert_allclose(y, expected[0].flatten(), atol=1e-5)
    # There are more of them than the first bound allows.
    assert shape[1] > 1024 and np.array_equal(np.reshape(at, shape), expected[1])
    for error, part in zip(
        errors, ["input x is missing", "[24, 90]", "is not the file of weights"], strict=True
    ):
        assert part in error


@slow
def test_the_manuals_samples_run(site, tmp_path):
    for_operators, for_model = samples("platforms.md", "js")
    assert node(site, for_operators.replace("llm.mjs", "ops.mjs")) == "[ 2, 2 ] 0.849\n"
    compile_model(tmp_path, "--platform", "wasm")
    shutil.copy(next(tmp_path.glob("*/model.safetensors")), tmp_path)
    assert node(tmp_path, for_model) == "5 6\n"


@slow
def test_operators_are_right_in_chromium(site):
    needs("chromium")
    assert browser.evaluate(site, CHECK + "return check(load, 1)") == "right"
    assert browser.evaluate(site, CHECK + "return check(load, 3)", isolated=True) == "right"
    with pytest.raises(RuntimeError, match="cross-origin isolated"):
        browser.evaluate(site, CHECK + "return check(load, 3)")


@slow
def test_the_declarations_hold_a_caller_to_the_types(site):
    needs("tsc")
    (site / "caller.mts").write_text("""
        import { load, Tensor } from "./ops.mjs";
        const library = await load({ threads: 2 }), x = library.allocate([2, 3]);
        const gains: Float32Array = library.ops.rmsnorm(x.data, x.data).data;
        const y: Tensor<"f32"> = library.ops.linear(x, library.pack("linear", x, x), { activation: "gelu", out: x });
        const narrow = { data: new Uint16Array(1), shape: [1], dtype: "bf16" as const };
        library.ops.maxpool2d(library.ops.linear(x, narrow), { kernel: [1, 1] });
        // @ts-expect-error
        library.ops.maxpool2d(narrow, { kernel: [1, 1] });
        // @ts-expect-error
        library.ops.linear(x, y, { activation: "tanh" });
        // @ts-expect-error
        library.ops.maxpool2d(x);
        // @ts-expect-error
        library.ops.rmsnorm(new Int8Array(1), x);""")
    run(
        "tsc",
        "--strict",
        "--noEmit",
        "--target",
        "es2022",
        "--module",
        "node16",
        site / "caller.mts",
    )


TYPING = """
const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), {src: "index.html"}));
const part = (id) => frame.contentDocument.getElementById(id);
while (!/Ranked|not/.test(part("status")?.textContent)) await new Promise((go) => setTimeout(go, 50));
part("sentences").value += "\\n" + %s.join("\\n");
part("query").value = "Will I need an umbrella?";
part("query").dispatchEvent(new Event("input"));
return [...part("ranking").children].map((item) => [item.lastChild.textContent, item.firstChild.textContent]);
"""


@slow
def test_the_page_ranks_as_transformers_does(tmp_path):
    needs("chromium")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    vocabulary = tokenizer.get_vocab()
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    site = tmp_path / "site"
    run(
        ROOT / "examples" / "web" / "build.sh",
        BUILD / "halyard",
        site,
        published.file_of("minilm"),
        tmp_path / "vocab.txt",
    )
    assert sum((site / f"minilm.{kind}").stat().st_size for kind in ("wasm", "mjs")) < 1_000_000

    awkward = ["Crème BRÛLÉE isn't $5.50!", "<b>東京</b> 🙂 unpronounceabilityzqx", "word " * 300]
    ranking = browser.evaluate(site, TYPING % json.dumps(awkward))
    assert len(ranking) == 11 and ranking[0][0].startswith("Heavy rain")
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float64)

    def embed(text):
        ids = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
        return torch.nn.functional.normalize(
            model(**ids).last_hidden_state[0].mean(0).detach(), dim=0
        )

    query = embed("Will I need an umbrella?")
    for text, shown in ranking:
        assert abs(float(shown) - embed(text) @ query) < 0.0051, text


@slow
@pytest.mark.parametrize("flags", [[], ["-pthread", "-sEXIT_RUNTIME"]])
def test_emscripten_links_two_libraries_with_threads_or_without(tmp_path, flags):
    needs("emcc", "node")
    two_libraries(tmp_path, "--platform", "wasm")
    settings = "-O1", "-sSTACK_SIZE=1MB", "-sINITIAL_MEMORY=64MB", "-sNODERAWFS", *flags
    run("emcc", "-I.", TWO_LIBRARIES, "libmine.a", "libmodel.a", *settings, cwd=tmp_path)
    assert run("node", "a.out.js", cwd=tmp_path) == PRINTED


@slow
def test_so_does_wasi(tmp_path):
    two_libraries(tmp_path, "--platform", "wasm")
    zig = "env", f"ZIG_GLOBAL_CACHE_DIR={tmp_path}", BUILD / "halyard-toolchain" / "ziglang" / "zig"
    run(
        *zig,
        "cc",
        "-target",
        "wasm32-wasi",
        "-O1",
        "-I.",
        TWO_LIBRARIES,
        "libmine.a",
        "libmodel.a",
        "-o",
        "app.wasm",
        cwd=tmp_path,
    )
    script = """
        import { readFileSync } from "node:fs";
        process.removeAllListeners("warning");
        const wasi = new (await import("node:wasi")).WASI({ version: "preview1", preopens: { ".": process.cwd() } });
        const { instance } = await WebAssembly.instantiate(readFileSync("app.wasm"), wasi.getImportObject());
        wasi.start(instance);"""
    (tmp_path / "main.mjs").write_text(script)
    assert run("node", "main.mjs", cwd=tmp_path) == PRINTED


@slow
def test_every_operator_is_right_in_node(prefix, tmp_path):
    project = Project(tmp_path)
    project.source = ROOT / "tests" / "cross"
    project.configure(prefix, CMAKE_CXX_FLAGS="", **for_emscripten(prefix))
    project.build()
    assert "[  PASSED  ]" in run("node", project.binary / "library_tests.js", ON_CPU)
