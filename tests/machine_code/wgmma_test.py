"""Checks ptxas's work: nothing may touch a wgmma's accumulators before the wait. The emulator sees only the PTX."""

import os
import re
import subprocess
import sysconfig
import tempfile
import unittest
from pathlib import Path

COMMAND = os.environ.get("FUSEWRIGHT_COMMAND", "build/fusewright")
os.environ["FUSEWRIGHT_CACHE"] = "off"  # the tests neither depend on the user's cache nor fill it
NVDISASM = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin/nvdisasm"

IMAGE = "x: f16[3,64,9,7] strides[4032,1,448,64], w: f16[64,64,3,3] strides[576,1,192,64]"
KERNELS = [
    (
        f"graph f({IMAGE}) {{ y = convolution_backward_data(x, w, padding=[1,0], flip=true) return y }}",
        "halo=1,tile_m=64,tile_n=32,pingpong=1,cluster_m=2",
    ),
    *(
        (
            f"graph f(a: f16[900,256], b: f16[256,64]) {{ y: {result} strides[{strides}] = matmul(a, b) return y }}",
            f"swap=0,tile_m=64,tile_n=32,pingpong={pingpong}",
        )
        for result in ("f16", "bf16", "f8e4m3")
        for strides in ("64,1", "129,2")
        for pingpong in (0, 1)
    ),
    *(
        (
            f"graph f(a: bf16[900,{depth}], b: bf16[{depth},384]) {{ y = matmul(a, b) return y }}",
            f"swap=0,tile_m=128,tile_n=192,tile_k=64,splits=1,cluster_k=1,pingpong={pingpong}",
        )
        for depth in (24, 72, 840)
        for pingpong in (0, 1)
    ),
    *(
        (
            f"graph f(q: {kind}[1,2,999,{size}], k: {kind}[1,2,999,{size}]) "
            f"{{ o: f16 = attention(q, k, k, causal=top_left) return o }}",
            f"splits=1,{knobs}",
        )
        for kind, size, knobs in (
            ("f16", 64, "tile_m=192,tile_n=128,overlap=1"),
            ("bf16", 128, "tile_m=128,tile_n=128,overlap=1,holds_q=1"),
            ("bf16", 256, "tile_m=128,tile_n=80,overlap=0"),
            ("f8e4m3", 128, "tile_m=128,tile_n=128,overlap=1"),
            ("f16", 512, "tile_m=128,tile_n=256,wide=1"),
        )
    ),
    *(
        (
            f"graph f(q: bf16[1,2,999,{size}], k: bf16[1,2,999,{size}], l: f32[1,2,999,1]) "
            "{ dq, dk, dv = attention_backward(q, k, k, q, lse=l, delta=l, causal=top_left) return dq, dk, dv }",
            "atomics=1,dk_tile_m=128,dk_splits=1",
        )
        for size in (64, 128)
    ),
]


def _successors(instruction: str, number: int, labels: dict[str, int]) -> list[int]:
    if branch := re.search(r"BRA.*\((\.L\w+)\)", instruction):
        is_conditional = instruction.startswith("@") or "," in instruction
        return [labels[branch[1]], *([number + 1] if is_conditional else [])]
    return [] if instruction.startswith("EXIT") else [number + 1]


def early_accesses(listing: str) -> list[str]:
    """The instructions that name an accumulator which, on some path, a wgmma may still be writing."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    for label, instruction in re.findall(r"^(\.L\w+):|^\s+/\*[0-9a-f]+\*/\s+(.*?) ?;", listing, re.MULTILINE):
        if label:
            labels[label] = len(instructions)
        else:
            instructions.append(instruction)
    early: set[int] = set()
    # The registers of each committed group that is in flight, oldest first, and last those of the open one.
    pending: list[tuple[int, tuple[frozenset[int], ...]]] = [(0, (frozenset(),))]
    seen = set(pending)
    while pending:
        number, busy = pending.pop()
        instruction = instructions[number]
        if product := re.search(r"GMMA\.64x(\d+)x\S+ R(\d+)", instruction):
            written = busy[-1].union(range(int(product[2]), int(product[2]) + int(product[1]) // 2))
            busy = (*busy[:-1], written, frozenset()) if "gsb0" in instruction else (*busy[:-1], written)
            busy = (frozenset().union(*busy[:-3]), *busy[-3:]) if len(busy) > 4 else busy
        elif wait := re.search(r"DEPBAR\.LE gsb0, 0x(\d)", instruction):
            busy = busy[-1 - int(wait[1]) :]
        elif frozenset().union(*busy).intersection(map(int, re.findall(r"\bR(\d+)", instruction))):
            early.add(number)
        later = {(successor, busy) for successor in _successors(instruction, number, labels)} - seen
        seen |= later
        pending += later
    return [instructions[number] for number in sorted(early)]


def disassemble(graph: str, knobs: str) -> str:
    """The machine code in the plan's one module."""
    with tempfile.TemporaryDirectory() as folder:
        source, plan, cubin = (Path(folder) / name for name in ("f.fwg", "f.fwp", "f.cubin"))
        source.write_text(f"fusewright 1\n{graph}")
        options = ["--backend", "ptx", "--target", "sm_90", "--knobs", knobs]
        subprocess.run([COMMAND, "compile", source, *options, "-o", plan], check=True, capture_output=True)
        contents = plan.read_bytes()
        cubin.write_bytes(contents[contents.index(b"\x7fELF") :])
        return subprocess.run([NVDISASM, "-c", cubin], check=True, capture_output=True, text=True).stdout


class AccumulatorTest(unittest.TestCase):
    def test_a_read_ahead_of_the_wait_is_found(self) -> None:
        code = ["HGMMA.64x16x16.F32 R24, gdesc[UR8], R24, gsb0", "MOV R1, R31", "MOV R2, R32"]
        code += ["WARPGROUP.DEPBAR.LE gsb0, 0x0", "MOV R3, R24", "EXIT"]
        self.assertEqual(early_accesses("".join(f" /*0000*/ {line} ;\n" for line in code)), ["MOV R1, R31"])

    def test_accumulators_are_read_only_after_the_wait(self) -> None:
        for graph, knobs in KERNELS:
            with self.subTest(graph=graph, knobs=knobs):
                listing = disassemble(graph, knobs)
                self.assertIn("GMMA", listing)
                self.assertEqual(early_accesses(listing), [])
