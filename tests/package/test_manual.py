"""The manual's samples, links and generated page. The tutorial's and Python's are tested beside them."""

import re
import shlex

import numpy as np
import onnx
import pytest

from tests.models.harness import parse
from tests.package.projects import ISA, Project, lists
from tests.support.machine import ROOT, halyard, run, samples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What goes around each of a page's samples, in order.
CPP = {
    "../README.md": ["namespace readme {{\n{}}}"],
    "dsl.md": [
        "{}",
        "{}",
        "{}",
        "{}",
        """void scan(Op& op) {{
  auto x = op.input("x", "[M, N]"), y = op.output("y", "[M, N]");
  {}
  auto [row, col] = op.loops("row", "col");
  y(row, col) = sums(row, col);
}}""",
    ],
    "schedules.md": [
        "auto scheduled_rope() {{\n{}return rope;\n}}",
        "void store_weights(Schedule& s) {{\n{}}}",
        "namespace schedules {{\n{}}}",
        "void schedule_product(Schedule& s) {{\n{}}}",
        "void call(const Callable& rope, DLTensor x, DLTensor cos, DLTensor sin, DLTensor y) {{\n{}}}",
    ],
    "graphs.md": ["void compile_conv(const std::vector<double>& weights) {{\n{}}}", "{}"],
    "manifest.md": ["{}"],
}
CPP_MAIN = """
int main(int argc, char** argv) {
  if (argc > 1) return halyard::main(argc, argv);
  Schedule s = customize("rmsnorm", readme::rmsnorm);
  readme::schedule_rmsnorm(s);
  s.build();
  s = customize("rmsnorm", {.target = "cuda"});
  schedules::schedule_rmsnorm_gpu(s);
  s.lowered();
  s = customize("linear");
  schedule_product(s);
  s.lowered();
  s = customize("linear", {.dtype = bf16});
  store_weights(s);
  s.lowered();
  customize("scan", scan).lowered();
  customize("statistics", statistics).lowered();

  uint16_t data[] = {0x3f80, 0x4000}, zero = 0, one = 0x3f80;
  int64_t ones[] = {1, 1, 2};
  const auto tensor = [&](void* p, int rank) {
    return DLTensor{p, {kDLCPU, 0}, rank, {kDLBfloat, 16, 1}, ones, nullptr, 0};
  };
  DLTensor x = tensor(data, 3);
  call(scheduled_rope(), x, tensor(&zero, 2), tensor(&one, 2), x);
  std::cout << std::hex << "turned " << data[0] << " " << data[1] << "\\n";

  compile_conv(std::vector<double>(64 * 3 * 7 * 7, 0.5));
  Graph graph;
  graph.output("y", compute("Relu", {graph.input("x", f32, {2})}));
  compile(partition(graph), "out", {.name = "resnet"});
}
"""
C_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "llm.h"
#include "model.h"
#include "resnet.h"
static void my_parallel_for(void* user, int32_t n, void (*task)(void*, int32_t), void* closure) {{
  while (n-- > 0) task(closure, n);
}}
int main(void) {{
  float image[] = {{-2, 3}}, scores[2], matrix[] = {{1, 2, 3, 4}};
  int64_t shape[] = {{2, 2}};
  {{
    {0}
  }}
  {{
    void* memory = NULL;
    size_t bytes = 0;
    {1}
  }}
  {{
    DLTensor x = {{image, {{kDLCPU, 0}}, 1, {{kDLFloat, 32, 1}}, shape, NULL, 0}}, weight = x, y = x;
    weight.data = matrix, weight.ndim = 2, y.data = scores;
    {2}
    printf("%g %g, ", scores[0], scores[1]);
  }}
  {3}
  printf("%g %g, ", scores[0], scores[1]);
  {{
    int64_t numbers[] = {{1, 2}}, tokens = 2, results[2];
    model_model* model;
    halyard_context context = HALYARD_CONTEXT_INIT;
    model_load(NULL, "out/model.safetensors", &model);
    {4}
    printf("%d", (int)results[1]);
  }}
}}
"""


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory):
    text = "".join(
        around.format(sample) + "\n"
        for page, arounds in CPP.items()
        for around, sample in zip(arounds, samples(page, "cpp"), strict=True)
    )
    includes = re.findall(r"^#include.*\n", text, re.MULTILINE)
    includes += [f'#include "{name}.h"\n' for name in ("generators/program", "schedules/tiles")]
    start = "#include <iostream>\nusing namespace halyard;\nusing namespace halyard::graph;\n"
    project = Project(
        tmp_path_factory.mktemp("manual"),
        CMakeLists_txt=lists(
            "add_executable(manual manual.cpp)\n"
            "target_link_libraries(manual PRIVATE Halyard::generator)"
        ),
        manual_cpp="".join(includes) + start + re.sub("#include.*", "", text) + CPP_MAIN,
    )
    project.configure(prefix)
    project.build()
    return project


def test_the_cpp_and_c_samples_run(project):
    here = {"cwd": project.binary}
    printed = run("./manual", **here)
    assert "turned 4000 bf80" in printed and (project.binary / "out" / "libnet.a").exists()
    for target in ("cpu", "cuda"):
        assert "peak" in run("./manual", "show", "my_softmax", "--target", target, **here)
        assert "block_reduction" in run("./manual", "show", "alibi", "--target", target, **here)

    halyard("generate", "linear", ISA, "--name", "llm", "-o", "out", **here)
    onnx.save(
        parse("(int64[batch,tokens] ids) => (int64[] y) {y = Neg(ids)}"),
        project.binary / "neg.onnx",
    )
    halyard("compile", "neg.onnx", ISA, "-o", "out", **here)
    parts = samples("embedding.md", "c") + samples("models.md", "c")
    (project.binary / "app.c").write_text(C_MAIN.format(*parts))
    run("cc", "app.c", "-Iout", "-Lout", "-lllm", "-lresnet", "-lmodel", "-lm", "-pthread", **here)
    assert len(parts) == 5 and run("./a.out", **here) == "3 7\n4 6, 0 3, -2"


def test_the_cmake_samples_configure(prefix, tmp_path):
    for i, page in enumerate(("../README.md", "cmake.md")):
        body = "add_executable(app app.c)\n" + samples(page, "cmake")[0]
        (tmp_path / str(i)).mkdir()
        files = {"app_c": "", "my_ops_cpp": "", "tuned_jsonl": ""}
        project = Project(tmp_path / str(i), CMakeLists_txt=lists(body, bring=""), **files)
        assert "Generating done" in project.configure(prefix)


def test_the_schedule_and_the_manifest_load(tmp_path):
    for_tensor_cores, for_cpu = samples("schedules.md", "python")
    (tmp_path / "schedule").write_text(for_tensor_cores)
    flags = "--target", "cuda", "--dtype", "bf16", "--print", "assembly"
    assert "mma.sync" in halyard("show", "linear", "--schedule", tmp_path / "schedule", *flags)
    (tmp_path / "schedule").write_text(for_cpu)
    assert "row_outer" in halyard("show", "rmsnorm", "--schedule", tmp_path / "schedule")
    (tmp_path / "m.yaml").write_text(*samples("manifest.md", "yaml"))
    assert "llama-3.1-8b" in halyard("bench", "--list", "--manifest", tmp_path / "m.yaml")


def test_the_python_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ports = "(int64[n] input_ids, int64[n] attention_mask) => (int64[] y)"
    onnx.save(parse(ports + "{y = Mul(input_ids, attention_mask)}"), "model.onnx")
    names = {"x": np.float32([3, 4]), "weight": np.float32([1, 1]), "ids": [5, 6], "mask": [1, 0]}
    for page in ("../README.md", "models.md"):
        exec("import halyard\n" + "".join(samples(page, "python")), names)
        assert names.pop("results")["y"].tolist() == [5, 0]
    np.testing.assert_allclose(names["y"], np.array([3, 4]) / 12.5**0.5, rtol=1e-6)


def test_the_commands_have_only_flags_that_exist():
    lines = [line for page in PAGES for line in page.read_text().splitlines()]
    commands = [line for line in lines if re.match(r"(build/)?(halyard|llm_generator) ", line)]
    assert len(commands) > 15
    for command in commands:
        _, name, *words = shlex.split(command, comments=True)
        known = re.findall(r"-[-\w]+", halyard(name, "--help"))
        assert [w for w in words if w.startswith("-") and w not in known] == [], command


def test_the_page_of_operators_is_current():
    """It has every name that programs and schedules use, so none changes unseen."""
    page = (ROOT / "docs" / "operators.md").read_text()
    assert page[page.index("\n## ") :] == halyard("list", "--markdown")


def test_the_sites_navigation_has_each_page():
    """The site's build does not check this."""
    listed = re.findall(r"[ \[](\w+\.md)", (ROOT / "tools" / "site" / "mkdocs.yml").read_text())
    assert sorted(listed) == sorted(["index.md", *(page.name for page in PAGES[1:])])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`|^    [^\n]*", "", page.read_text(), flags=re.S | re.M)
    for link in re.findall(r"\]\((?!http)([^)]*)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        headings = re.findall(r"^#+ (.*)", target.read_text() if anchor else "", re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings),
        ]
