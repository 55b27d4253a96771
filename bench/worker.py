"""Measures rows, in a process that a faulting kernel may cost."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

import fusewright as fw
from bench import ours, peers
from bench.agreement import MismatchError, check
from bench.compiler import Compiler, count_kernels, count_lines
from bench.problem import Problem, Source, make_problem
from bench.results import FIXED, PLAIN, TUNED, UNTUNED, Result, Settings
from bench.rows import Row
from bench.supervisor import Channel, summarize
from bench.timing import Rival, Stopwatch, finishing

TUNING_SECONDS = 180


class Contest:
    """One row's rivals: made, checked, then timed in turn."""

    def __init__(self, settings: Settings, result: Result, channel: Channel) -> None:
        self.settings, self.result, self.channel = settings, result, channel
        self.device = torch.device(settings.device)
        row = result.row
        self.problem = self.problem_of(row)
        self.peers = peers.choose(row, self.problem, settings.peers)
        self.stopwatches: dict[str, Stopwatch] = {}
        result.floor, result.flops = self.problem.floor_microseconds, self.problem.flops

    def problem_of(self, row: Row) -> Problem:
        return make_problem(row.workload, row.sizes, Source(self.device, ours.TYPES[self.settings.type]))

    @contextmanager
    def turn(self, name: str) -> Iterator[None]:
        """Lays whatever happens inside, the end of the process included, to one rival."""
        self.channel.begin_turn(name, is_peer=name in self.peers)
        try:
            yield
        except MismatchError as error:
            self.drop(name, error)
        self.channel.end_turn()

    def drop(self, name: str, error: Exception) -> None:
        does_not_fit = name in self.settings.knobs and isinstance(error, fw.Error)
        reasons = self.result.refusals if name in self.peers or does_not_fit else self.result.faults
        reasons[name] = summarize(error)
        self.stopwatches.pop(name, None)

    def enter(self, name: str, make: Callable[[], Rival]) -> None:
        if name in self.result.faults or name in self.result.refusals:
            return
        with self.turn(name):
            try:
                rival = make()
            except Exception as error:
                with finishing(self.device):  # raises if the failure has ruined the CUDA context
                    self.drop(name, error)
                return
            self.stopwatches[name] = Stopwatch(rival, self.device)
            self.check(name)

    def check(self, name: str) -> None:
        """Checks the very replay that is timed, over outputs filled with NaN."""
        stopwatch = self.stopwatches[name]
        if outputs := stopwatch.rival.outputs:
            with finishing(self.device):
                for output in outputs:
                    if name not in self.peers:
                        output.untyped_storage().fill_(0xFF)
                stopwatch.replay()
            check(self.problem, outputs)

    def tuned_plan(self, compiler: Compiler) -> fw.Plan:
        graph, options = compiler.job(self.result.row)
        with tempfile.TemporaryDirectory() as folder, finishing(self.device, TUNING_SECONDS):
            options["tuning"] = Path(folder) / "tuning.json"
            try:
                self.result.tuning_report = graph.tune(**options)
            except fw.Error as error:
                if not hasattr(error, "__notes__"):  # without a report, tuning did not finish
                    raise
                self.result.tuning_report = error.__notes__[0]
                self.drop("a candidate of the tuner", error)
            return graph.compile(**options)

    def enter_ours(self, compiler: Compiler) -> None:
        row = self.result.row

        def make(variant: str) -> Rival:
            plan = self.tuned_plan(compiler) if variant == TUNED else compiler.start(row, variant).result()
            problem = self.problem_of(row.plain) if variant == PLAIN and row.plain else self.problem
            if row.entry and variant == UNTUNED:
                self.result.lines, self.result.kernels = count_lines(row.entry), count_kernels(plan)
            program = fw.Program(plan, compiler.device)
            return ours.make_rival(program, {} if variant == FIXED else row.named_sizes, problem, self.device)

        self.result.device = compiler.device.description
        for variant in (*compiler.variants(row), *([TUNED] if self.settings.tune else [])):
            self.enter(variant, partial(make, variant))

    def enter_peers(self) -> None:
        for peer in self.peers:
            self.enter(peer, partial(peers.make_rival, peer, self.result.row, self.problem, self.settings.cache))

    def time(self) -> None:
        """The card's clock drifts under load, so each round starts with another rival."""
        names = list(self.stopwatches)
        times: dict[str, list[float]] = {name: [] for name in names}
        for round_number in range(self.settings.rounds):
            for position in range(len(names)):
                name = names[(round_number + position) % len(names)]
                with self.turn(name):
                    times[name].append(self.stopwatches[name].microseconds(self.settings.round_milliseconds))
        for name in names:
            with self.turn(name):
                self.check(name)  # again, since a race seldom shows in one run
                (self.result.peers if name in (*self.peers, FIXED, PLAIN) else self.result.ours)[name] = times[name]


def _measure(settings: Settings, result: Result, compiler: Compiler | None, channel: Channel) -> None:
    contest = Contest(settings, result, channel)
    if compiler:
        contest.enter_ours(compiler)
        if not contest.stopwatches:
            return
    contest.enter_peers()
    if compiler:
        contest.time()
    peers.forget(contest.peers)


def work(settings: Settings, pending: Sequence[Result], compile_ahead: bool, channel: Channel) -> None:
    """Completes each result and sends it back. Rivals that a result already lists as failed stay out."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True  # the one product in f32 asks for it
    compiler = None if settings.only_warm else Compiler(settings)
    if settings.only_warm:
        peers.tune_in_turn(settings.cache)
    channel.ready()
    if compiler and compile_ahead:
        wait([compiler.start(result.row, variant) for result in pending for variant in compiler.variants(result.row)])
    gc.freeze()  # or each collection would walk all of PyTorch's objects
    for result in pending:
        channel.begin_row()
        _measure(settings, result, compiler, channel)
        channel.finish_row(result)
        gc.collect()
        torch.cuda.empty_cache()
