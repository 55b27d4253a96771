"""The benchmark's scores, its recovery from a lost worker, and its graphs. Tests that need PyTorch skip without it."""

import importlib.util
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path

from bench import report, supervisor
from bench.library import Device, FusewrightError, Graph, Job, Library, Plan
from bench.results import TUNED, UNTUNED, Result, Settings, mean_score
from bench.rows import SCOREBOARD, SWEEPS, Row

LIBRARY = Path(os.environ.get("FUSEWRIGHT_LIBRARY", "build/libfusewright.so"))
SETTINGS = Settings(library=LIBRARY, cache=Path())
needs_pytorch = unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is not installed")


def row(name: str) -> Row:
    return Row(name, "gemm", {"M": 8}, "eager", target=1.5)


class Scores(unittest.TestCase):
    def test_score_is_the_median_ratio_to_the_fastest_peer(self) -> None:
        result = Result(row("a"), ours={UNTUNED: [10, 20, 40]}, peers={"slow": [1, 90, 90], "fast": [30, 20, 80]})
        self.assertEqual((result.fastest_peer, result.score, result.meets_target), ("fast", 2, True))

    def test_the_tuned_plan_decides_even_when_it_fails(self) -> None:
        result = Result(row("a"), ours={UNTUNED: [10], TUNED: [20]}, peers={"eager": [20]})
        self.assertEqual((result.score, result.meets_target), (1, False))
        del result.ours[TUNED]
        result.faults[TUNED] = "wrong"
        self.assertIsNone(result.score)
        self.assertIn("FAILED tuned: wrong", report.table([result]))

    def test_a_score_counts_at_most_two_in_the_mean(self) -> None:
        self.assertAlmostEqual(mean_score([50, 0.5, None]) or 0, 1)


def crashing_work(_settings: Settings, pending: Sequence[Result], _ahead: bool, channel: supervisor.Channel) -> None:
    """In each row, the rival that the row is named after ends the process."""
    channel.ready()
    for result in pending:
        channel.begin_row()
        if result.row.name == "broken":
            sys.stderr = io.StringIO()  # for the traceback
            raise ValueError("no inputs")
        for rival in {UNTUNED, "eager"} - result.faults.keys() - result.refusals.keys():
            channel.begin_turn(rival, is_peer=rival == "eager")
            if rival == result.row.name:
                os.kill(os.getpid(), signal.SIGKILL)
            channel.end_turn()
        channel.finish_row(result)


class Recovery(unittest.TestCase):
    def test_a_lost_worker_costs_only_the_rival_at_fault(self) -> None:
        rows = [row(name) for name in (UNTUNED, "broken", "eager", "sound")]
        killed = "the process ended by SIGKILL"
        self.assertEqual(
            [(result.faults, result.refusals) for result in supervisor.measure(SETTINGS, rows, crashing_work)],
            [({UNTUNED: killed}, {}), ({supervisor.WHOLE_ROW: "no inputs"}, {}), ({}, {"eager": killed}), ({}, {})],
        )


class Graphs(unittest.TestCase):
    def plan(self, row: Row) -> Plan:
        library, path = Library(LIBRARY), Path(f"bench/graphs/{row.workload}.fwg")
        return Plan(Job(Device(library, "cpu"), Graph(library, path.read_text(), path), "reference", row.sizes))

    def test_every_row_fixes_all_sizes_of_its_graph(self) -> None:
        for row in (*SCOREBOARD, *SWEEPS["gemm"]):
            with self.subTest(row.name):
                sizes = [size for tensor in self.plan(row).tensors() for size in (*tensor.dims, *tensor.strides)]
                self.assertGreater(min(sizes), 0)

    def test_a_size_out_of_range_is_reported(self) -> None:
        with self.assertRaisesRegex(FusewrightError, "M"):
            self.plan(SCOREBOARD[0].resized({"M": 1 << 30}))


@needs_pytorch
class AgainstPyTorch(unittest.TestCase):
    def test_every_graph_agrees_with_its_definition(self) -> None:
        for type_name in ("bf16", "f16"):
            with self.subTest(type_name), tempfile.TemporaryDirectory() as folder:
                output = Path(folder) / "results.json"
                options = ["--backend=reference", "--size=M=5,N=256,K=48,T=9,H=3,W=4,B=2,C=64", f"--type={type_name}"]
                paths = [f"--library={LIBRARY}", f"--cache={folder}", f"--json={output}"]
                subprocess.run([sys.executable, "-m", "bench", *options, *paths], check=False, capture_output=True)
                rows = json.loads(output.read_text())["rows"]
                self.assertEqual(
                    [(row["faults"], list(row["ours"])) for row in rows], [({}, [UNTUNED])] * len(SCOREBOARD)
                )

    def test_wrong_results_are_caught(self) -> None:
        import torch  # noqa: PLC0415

        from bench import agreement, workloads  # noqa: PLC0415

        source = workloads.Source(torch.device("cpu"), torch.bfloat16)
        problem = workloads.make_problem("cross_entropy", {"M": 256, "N": 65536}, source)
        loss, gradient = problem.function(*problem.inputs.values())
        agreement.check(problem, [loss, gradient])
        for fragment, outputs in {
            "output 0 .* L2 error": [loss * 1.0001, gradient],
            "output 0 .* an element is off": [loss.index_add(0, torch.tensor([7]), torch.tensor([[1e-3]])), gradient],
            "output 1 .* not finite": [loss, gradient.index_fill(1, torch.tensor([7]), torch.nan)],
            "output 2 .* L2 error": [loss, gradient.clamp(max=0)],
        }.items():
            with self.subTest(fragment), self.assertRaisesRegex(agreement.MismatchError, fragment):
                agreement.check(problem, outputs)
