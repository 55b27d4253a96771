"""Published weights through the exported files. They download 600 MB, so they run only with FW_TEST_PRETRAINED=1."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch_support import DEVICE, torch

import fusewright as fw
from fusewright import _library
from fusewright.torch import export

pytestmark = pytest.mark.skipif(not os.environ.get("FW_TEST_PRETRAINED"), reason="FW_TEST_PRETRAINED is not set")

ROOT = Path(__file__).parents[2]


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_gpt2_gives_pytorchs_logits(tmp_path):
    transformers = pytest.importorskip("transformers")
    name = "openai-community/gpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        "One, two, three, four, five,", return_tensors="pt"
    ).input_ids
    length = torch.export.Dim("T", min=2, max=1024)
    export(torch.export.export(model, (tokens,), dynamic_shapes=[{1: length}]), tmp_path / "gpt2.fwg")
    plan = fw.Graph.load(tmp_path / "gpt2.fwg").compile(device=str(DEVICE))
    for prompt in (tokens, tokens[:, :3]):
        torch.testing.assert_close(plan(prompt), model(prompt).logits, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize(("device", "side"), [(str(DEVICE), "224"), ("emulator", "32")])
def test_resnet18_gives_pytorchs_classes_from_c(tmp_path, device, side):
    pytest.importorskip("timm")
    expected = output_of(sys.executable, ROOT / "docs/examples/export_resnet.py", tmp_path, side)
    fw.Graph.load(tmp_path / "resnet18.fwg").compile(device=device).save(tmp_path / "resnet18.fwp")
    library = Path(_library.library()._name).resolve()
    source, program = ROOT / "docs/examples/classify.c", tmp_path / "classify"
    output_of("cc", source, f"-I{ROOT}/include", library, f"-Wl,-rpath,{library.parent}", "-o", program)
    got = output_of(program, tmp_path / "resnet18.fwp", tmp_path / "image.f32", device)
    assert list(map(float, got.split())) == pytest.approx(list(map(float, expected.split())), abs=5e-4)
