"""Programs from Apple's compiler, with inputs and expected outputs for each.

The programs are not ours to distribute. A corpus is a folder that holds them under `files/`,
described by `cases.json`.
"""

import glob
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..toolchain.formats.program import Program, Tensor

__all__ = ["Case", "Corpus"]


class Corpus:
    """The programs and cases of `folder`, and of any `others`."""

    def __init__(self, folder: Path, *others: Path) -> None:
        self.folder = folder
        self.programs: dict[str, dict[str, Any]] = {}
        self.cases: dict[str, Case] = {}
        self._homes: dict[str, Path] = {}
        for home in (folder, *others):
            index = json.loads((home / "cases.json").read_text(encoding="utf-8"))
            self.programs |= index["programs"]
            self._homes |= dict.fromkeys(index["programs"], home)
            for case in index["cases"]:
                taken = case["id"] in self.cases
                self.cases[f"{home.name}/{case['id']}" if taken else case["id"]] = Case(self, case)

    @classmethod
    def with_siblings(cls, folder: Path) -> Self:
        """`folder` and the corpora beside it that extend its name, such as `corpus-layers`."""
        indexes = sorted(folder.parent.glob(f"{glob.escape(folder.name)}-*/cases.json"))
        return cls(folder, *(index.parent for index in indexes))

    def home(self, name: str) -> Path:
        """The folder that program `name` comes from."""
        return self._homes.get(name, self.folder)

    def path(self, name: str) -> Path:
        return self.home(name) / "files" / name

    def program(self, name: str) -> Program:
        """A program as the index describes it, without the help of the container readers."""
        entry, data = self.programs[name], self.path(name).read_bytes()
        tensors: dict[str, list[Tensor]] = {"in": [], "out": []}
        for t in sorted(entry["tensors"], key=lambda t: t["bar"]):
            geometry = tuple(t["shape"]), tuple(t["strides"]), t.get("dtype", "float16")
            tensors[t["dir"]].append(Tensor(t["name"], t["bar"], *geometry))
        return Program(
            descriptors=data[entry["td_offset"] :][: entry["td_bytes"]],
            first_size=entry["first_td_bytes"],
            task_count=entry["td_count"],
            kernel=data[entry["kernel_offset"] :][: entry["kernel_bytes"]],
            scratch_bytes=entry["scratch_bytes"],
            inputs=tuple(tensors["in"]),
            outputs=tuple(tensors["out"]),
        )


@dataclass(frozen=True)
class Case:
    """One run of a program, perhaps patched, and what it should give."""

    corpus: Corpus
    entry: dict[str, Any]

    @property
    def size(self) -> str:
        """`small`, `medium` or `large`."""
        return self.corpus.programs[self.entry["program"]]["size"]

    @property
    def needs(self) -> list[str]:
        """What it uses beyond tasks on the cores, from DRAM to DRAM."""
        return self.corpus.programs[self.entry["program"]]["needs"]

    @cached_property
    def program(self) -> Program:
        program = self.corpus.program(self.entry["program"])
        descriptors = np.frombuffer(program.descriptors, "<u4").copy()
        for patch in self.entry.get("td_patches", []):
            descriptors[patch["offset"] // 4] = int(patch["value"], 16)
        kernel, new_kernel = program.kernel, self.entry.get("kernel", {})
        if "file" in new_kernel:
            kernel = (self.corpus.home(self.entry["program"]) / new_kernel["file"]).read_bytes()
        elif "fill_fp16" in new_kernel:
            kernel = np.full(len(kernel) // 2, new_kernel["fill_fp16"], "<f2").tobytes()
        return replace(
            program,
            descriptors=descriptors.tobytes(),
            kernel=kernel,
            task_count=self.entry.get("td_count", program.task_count),
        )

    def inputs(self) -> list[np.ndarray]:
        """Each input's pattern, repeated until the tensor is full."""
        return [
            np.resize(np.array(self.entry["inputs"][str(tensor.bar)], tensor.dtype), tensor.shape)
            for tensor in self.program.inputs
        ]

    def misses(self, buffers: dict[int, np.ndarray]) -> list[str]:
        """The expected values that the BARs' `buffers` do not hold after a run."""
        expected = self.entry["expected"]
        (tensor,) = (t for t in self.program.outputs if t.bar == expected["bar"])
        want = np.array(expected["values"], np.float64)
        places = np.array(expected.get("at", range(want.size)))
        got = tensor.unpack(buffers[tensor.bar]).ravel()[places].astype(np.float64)
        wrong = ~np.isclose(got, want, rtol=expected["rtol"], atol=expected["atol"])
        return [f"element {places[i]} is {got[i]}, not {want[i]}" for i in np.flatnonzero(wrong)]
