"""Makes our plans, on a pool of threads."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from string import Template

from bench.library import Device, Graph, Job, Library, Plan
from bench.results import FIXED, PLAIN, UNTUNED, Settings
from bench.rows import Row

GRAPHS = Path(__file__).parent / "graphs"


class Compiler:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.device = Device(Library(settings.library), settings.device)
        self.pool = ThreadPoolExecutor(os.cpu_count())
        self.plans: dict[str, Future[Plan]] = {}

    def variants(self, row: Row) -> list[str]:
        """The plans that need no tuning."""
        return [UNTUNED, *self.settings.knobs, *([FIXED] if row.named else []), *([PLAIN] if row.plain else [])]

    def job(self, row: Row) -> Job:
        """The files are written for bf16. A size that must be a plain number, as a window's, is written $R."""
        path = GRAPHS / f"{row.workload}.fwg"
        text = Template(path.read_text().replace("bf16", self.settings.type))
        graph = Graph(self.device.library, text.substitute(row.sizes), path)
        sizes = {name: value for name, value in row.fixed_sizes.items() if name not in text.get_identifiers()}
        target = row.architecture or self.settings.architecture
        return Job(self.device, graph, self.settings.backend, sizes, target)

    def start(self, row: Row, variant: str) -> Future[Plan]:
        """Rows that differ only in their named sizes share a plan."""
        if variant == FIXED:
            return self.start(replace(row, named=()), UNTUNED)
        if variant == PLAIN and row.plain:
            return self.start(row.plain, UNTUNED)
        key = repr((row.workload, row.fixed_sizes, row.architecture, variant))
        if key not in self.plans:
            knobs = None if variant == UNTUNED else variant
            self.plans[key] = self.pool.submit(lambda: Plan(replace(self.job(row), knobs=knobs)))
        return self.plans[key]
