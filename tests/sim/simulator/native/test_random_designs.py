"""Every engine against the others and Amaranth's `Simulator`, on seeded random designs."""

import operator
import platform
import random
import re
import shutil
import subprocess
from functools import cache, partial
from pathlib import Path

import pytest
from amaranth.hdl import Array, Cat, Const, Module, Mux, ResetInserter, Shape, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from anesim.hdl.replicate import Replicated
from anesim.sim.simulator.design.clocking import elaborate
from anesim.sim.simulator.design.internals import MemoryInstance, exempt_from_reset, read_signals
from anesim.sim.simulator.design.signals import select
from anesim.sim.simulator.engines.amaranth import AmaranthEngine
from anesim.sim.simulator.engines.compiled import RUNNER
from anesim.sim.simulator.engines.native import NATIVE_FLAGS, NativeEngine
from anesim.sim.simulator.engines.verilator import VerilatorEngine
from anesim.sim.simulator.native import translate
from anesim.sim.simulator.verilog.hierarchy import Hierarchy

SEEDS = 24
NESTED = 100  # the first seed of a `NestedDesign`
TARGET_SEEDS = (0, 2, 3, 7, 19)
CYCLES = 60
WATCH = ["*"]

NARROW = (1, 1, 1, 2, 3, 5, 8, 11, 15)
WORDS = (*NARROW, 16, 17, 31, 32, 33)
WIDE = (0, *WORDS, 63, 64, 65, 100, 128, 129, 200)
SPECIAL = {
    1032: {"depth": 1, "size": 12, "widths": NARROW},  # a block of vectors starts with a move
    1039: {"depth": 1, "size": 12, "widths": (1, 8, 512, 520, 640)},  # writes that are split
}

BINARY = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
BINARY += [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
DIVISIONS = [operator.floordiv, operator.mod]
UNARY = [operator.neg, operator.invert, abs] + [
    operator.methodcaller(name) for name in ("any", "all", "xor", "bool", "as_unsigned")
]


def random_bits(rng, width):
    """Often a corner value, because uniform ones hardly ever carry, match or overflow."""
    top = (1 << width) - 1
    corners = (0, top, top >> 1, top ^ top >> 1, 1 & top, rng.getrandbits(3) & top)
    return rng.choice(corners) if rng.random() < 0.4 else rng.getrandbits(width)


class RandomDesign(wiring.Component):
    """Random logic, registers and memories, with `depth` levels of `Replicated` inside.

    The outputs of a `unit` depend on its state alone. Its first `SHARED` inputs are for sharing.
    """

    INPUTS, SHARED, OUTPUTS = 6, 3, 8

    def __init__(self, seed, *, widths=WIDE, depth=0, unit=False, size=24):
        self.seed, self.widths, self.depth, self.unit, self.size = seed, widths, depth, unit, size
        self.rng = random.Random(seed)
        inputs = {f"i{k}": In(self.shape()) for k in range(self.INPUTS)}
        super().__init__(inputs | {f"o{k}": Out(self.shape()) for k in range(self.OUTPUTS)})

    def shape(self):
        width = self.rng.choice(self.widths)
        return Shape(width, signed=width > 0 and self.rng.random() < 0.4)

    def signal(self, name):
        shape = self.shape()
        init = Const(random_bits(self.rng, shape.width), shape)
        return Signal(shape, name=name, init=init, reset_less=self.rng.random() < 0.2)

    def value(self, pool):
        if self.rng.random() < 0.1:
            shape = self.shape()
            return Const(random_bits(self.rng, shape.width), shape)
        return self.rng.choice(pool)

    def few_bits(self, pool, most):
        value = self.value(pool)
        start = self.rng.randrange(len(value) + 1) // 2
        return value[start : start + self.rng.randint(1, most)]

    def condition(self, pool):
        pool = self.shared if self.rng.random() < 0.5 else pool
        return self.few_bits(pool, 1) if self.rng.random() < 0.7 else self.expression(pool).any()

    def expression(self, pool):
        rng = self.rng
        a, b = self.value(pool), self.value(pool)
        amount, index = (
            self.few_bits(pool, 4 if self.widths is NARROW else 8),
            self.few_bits(pool, 3),
        )
        low = rng.randrange(len(a) + 1)
        choices = [
            *[lambda: rng.choice(BINARY)(a, b)] * 7,
            lambda: rng.choice(DIVISIONS)(*(x if len(x) <= 65 else x[:20] for x in (a, b))),
            *[lambda: rng.choice(UNARY)(a)] * 3,
            lambda: a << amount,
            lambda: a >> amount,
            lambda: a >> b.as_unsigned(),
            lambda: a << (index * 8)[:6],
            lambda: a.bit_select(amount, rng.choice(self.widths)),
            lambda: Cat(a, b, *self.shared).word_select(amount, rng.choice((3, 8, 16, 24))),
            lambda: Cat(self.shared * 6).word_select(index, rng.choice(self.widths) or 1),
            lambda: Cat(a[low:], b, a[:low]),
            lambda: Cat(bit.replicate(rng.choice(self.widths[-5:-2])) for bit in index),
            lambda: a.rotate_left(low),
            lambda: Cat(a, 1).as_signed(),
            lambda: Mux(self.condition(pool), a, b),
            lambda: Mux(self.condition(pool) & self.condition(pool), a, 0),
            lambda: Array(self.value(pool) for _ in range(1 << len(index)))[index].as_value(),
            lambda: index.matches(self.pattern(len(index)), self.pattern(len(index))),
        ]
        return rng.choice(choices)()

    def pattern(self, width):
        return "".join(self.rng.choices(self.rng.choice(("01", "01-")), k=width))

    def assign(self, m, domain, targets, pool, nesting=2):
        rng, kind = self.rng, self.rng.random()
        if nesting and kind < 0.4:
            for branch in [m.If, m.Elif, m.Elif][: rng.randint(1, 3)]:
                with branch(self.condition(pool)):
                    self.assign(m, domain, targets, pool, nesting - 1)
            if rng.random() < 0.5:
                with m.Else():
                    self.assign(m, domain, targets, pool, nesting - 1)
        elif nesting and kind < 0.55:
            test = self.few_bits(pool, 3)
            with m.Switch(test):
                for _ in range(rng.randint(1, 3)):
                    with m.Case(self.pattern(len(test))):
                        self.assign(m, domain, targets, pool, nesting - 1)
                with m.Default():
                    self.assign(m, domain, targets, pool, nesting - 1)
        else:
            for target in targets:
                low = rng.randrange(len(target) + 1)
                parts = [target[low:], target.word_select(self.few_bits(pool, 2), 3)]
                domain += rng.choice([target] * 6 + parts).eq(self.expression(pool))

    def add_memory(self, m, pool, state):
        rng = self.rng
        width, depth = rng.choice(self.widths) or 1, rng.choice((1, 3, 4, 8))
        init = [random_bits(rng, width) for _ in range(rng.randint(0, depth))]
        m.submodules += (words := memory.Memory(shape=width, depth=depth, init=init))
        addresses = self.shared if rng.random() < 0.85 else pool
        sizes = [size for size in (1, 8, 16, width, width) if width % size == 0]
        writes = [words.write_port(granularity=rng.choice(sizes)) for _ in range(rng.randint(0, 2))]
        for port in writes:
            m.d.comb += port.addr.eq(self.few_bits(addresses, 3))
            m.d.comb += [port.data.eq(self.expression(pool)), port.en.eq(self.value(pool))]
        transparent = [port for port in writes if rng.random() < 0.5]
        clocked, direct = (
            words.read_port(transparent_for=transparent),
            words.read_port(domain="comb"),
        )
        m.d.comb += [port.addr.eq(self.few_bits(addresses, 3)) for port in (clocked, direct)]
        m.d.comb += clocked.en.eq(self.condition(pool))
        pool += [clocked.data, direct.data]
        state.append(clocked.data)

    def add_copies(self, m, pool, state):
        rng = self.rng
        seed, widths = rng.getrandbits(32), rng.choice((NARROW, NARROW, WORDS, WIDE))
        m.submodules.copies = copies = Replicated(
            lambda: RandomDesign(seed, widths=widths, depth=self.depth - 1, unit=True, size=10),
            rng.choice((1, 2, 5) if self.depth > 1 else (2, 4, 5, 19, 70)),
            name="copy",
            shared=[f"i{k}" for k in range(self.SHARED)],
        )
        for k in range(self.INPUTS):
            port = getattr(copies, f"i{k}")
            for part in [port] if k < self.SHARED else port:
                m.d.comb += part.eq(self.value(pool) ^ rng.getrandbits(8))
        for k in range(self.OUTPUTS):
            port = getattr(copies, f"o{k}")
            state.append(port.as_value()[-200:])
            pool += [
                port[rng.randrange(len(port))],
                port.as_value().word_select(self.few_bits(pool, 2), 16),
            ]

    def elaborate(self, platform):
        m, rng = Module(), random.Random(self.seed + 1)
        self.rng = rng
        inputs = [getattr(self, f"i{k}") for k in range(self.INPUTS)]
        state = [self.signal(f"r{k}") for k in range(self.size // 2)]
        registers, pool, self.shared = list(state), inputs + state, inputs[: self.SHARED]
        for k in range(self.size):
            self.assign(
                m, m.d.comb, [wire := self.signal(f"w{k}")], pool, nesting=rng.randint(0, 2)
            )
            pool.append(wire)
            if k % 10 == 5:
                self.add_memory(m, pool, state)
            if k == self.size // 2 and self.depth:
                self.add_copies(m, pool, state)
        for k in range(0, len(registers), 2):
            part = Module()
            self.assign(part, part.d.sync, registers[k : k + 2], pool if k else self.shared)
            m.submodules += ResetInserter(self.condition(pool)[0:1].any())(part) if k == 2 else part
        for k in range(self.OUTPUTS):
            source = state if self.unit else pool
            m.d.comb += getattr(self, f"o{k}").eq(self.value(source) ^ source[-1 - k % len(source)])
        return m


class NestedDesign(RandomDesign):
    """Expressions inside others and in several places, where Verilog's rules of size matter."""

    def elaborate(self, platform):
        self.earlier = []
        return super().elaborate(platform)

    def value(self, pool):
        if self.earlier and self.rng.random() < 0.6:
            return self.earlier.pop() if self.rng.random() < 0.5 else self.earlier[-1]
        return super().value(pool)

    def expression(self, pool):
        for _ in range(2):
            value = super().expression(pool)
            self.earlier += [value] * (len(repr(value)) < 400 and len(value) <= 100)
        return value


def stimulus(probes, seed):
    """For each cycle, the inputs that change. Quiet stretches let blocks fall asleep."""
    rng = random.Random(seed)
    inputs = [probe for probe in probes.values() if probe.writable and probe.name != "rst"]
    for cycle in range(CYCLES):
        share = (1, 0.5, 0.15, 0)[cycle // 6 % 4]
        changes = {p.name: random_bits(rng, p.width) for p in inputs if rng.random() < share}
        yield changes | {"rst": int(rng.random() < 0.04)}


def design(seed):
    if seed in SPECIAL:
        return partial(RandomDesign, seed, **SPECIAL[seed])
    if seed >= NESTED:
        return partial(NestedDesign, seed, widths=(NARROW, WORDS)[seed % 2], size=16)
    return partial(RandomDesign, seed, depth=(1, 0, 1, 2)[seed % 4], size=16)


def history(start, seed):
    """Every visible signal in every cycle."""
    with start(design(seed), watch=WATCH) as engine:
        cycles = []
        for changes in stimulus(engine.probes, seed):
            for name, bits in changes.items():
                engine.set(name, bits)
            cycles.append({name: engine.get(name) for name in engine.probes})
            engine.step()
    return cycles


expected_history = cache(partial(history, AmaranthEngine))


def assert_agrees(cycles, seed):
    for cycle, (got, expected) in enumerate(zip(cycles, expected_history(seed), strict=True)):
        assert got == {name: expected[name] for name in got}, f"cycle {cycle}"


@pytest.mark.parametrize(
    "seed",
    [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in (*range(4, SEEDS), *SPECIAL))],
)
def test_every_signal_agrees_with_amaranth(seed):
    cycles = history(NativeEngine, seed)
    assert cycles[0].keys() == expected_history(seed)[0].keys()
    assert_agrees(cycles, seed)


@pytest.mark.parametrize("seed", [0, 3])
def test_amaranth_agrees_with_itself_when_copies_share_their_definition(seed):
    assert_agrees(history(partial(AmaranthEngine, sharing=True), seed), seed)


def keep_read_data_through_resets(fragment):
    """The one known difference: `Simulator` resets a read port's data, and the Verilog does not."""
    for signal, _ in read_signals(fragment) if isinstance(fragment, MemoryInstance) else ():
        exempt_from_reset(signal)
    for child, _, _ in fragment.subfragments:
        keep_read_data_through_resets(child)


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, *range(2, 8)))]
)
def test_the_amaranth_engine_agrees_with_amaranths_own_simulator(seed):
    component = design(seed)()
    fragment, clock = elaborate(component, platform=None)
    selection = select(component, fragment, WATCH, reset=clock.rst)
    keep_read_data_through_resets(fragment)
    signals = {name: selection.slots[probe.slot].signal for name, probe in selection.probes.items()}
    cycles = []

    async def testbench(ctx):
        for changes in stimulus(selection.probes, seed):
            for name, bits in changes.items():
                ctx.set(signals[name], bits)
            probes = selection.probes.items()
            cycles.append({name: probe.extract(ctx.get(signals[name])) for name, probe in probes})
            await ctx.tick()

    simulator = Simulator(fragment)
    simulator.add_clock(1e-9)
    simulator.add_testbench(testbench)
    simulator.run()
    assert cycles[0].keys() == expected_history(seed)[0].keys()
    assert_agrees(cycles, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [5])
def test_verilator_agrees_with_amaranth(seed):
    assert_agrees(history(VerilatorEngine, seed), seed)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")
@pytest.mark.parametrize("seed", [2, *range(NESTED, NESTED + 4)])
def test_icarus_agrees_with_amaranth_and_shows_no_x(seed, tmp_path):
    hierarchy = Hierarchy(design(seed)(), exposed=True)
    selection = hierarchy.expose(WATCH)
    probes = selection.probes
    slots = {f"slot{at}": slot for at, slot in enumerate(selection.slots) if len(slot.signal)}
    lines = [*hierarchy.modules("top").values(), "module bench; reg clk = 0;"]
    for name, slot in slots.items():
        net = f"[{len(slot.signal) - 1}:0] {name}"
        lines.append(f"reg {net} = 0;" if slot.writable else f"wire {net};")
    lines.append(f"top dut(.clk(clk){''.join(f', .{name}({name})' for name in slots)});")
    lines.append("initial begin")
    for changes in stimulus(probes, seed):
        given = [(probes[name], bits) for name, bits in changes.items() if probes[name].width]
        lines += [f"slot{probe.slot} = {probe.width}'h{bits:x};" for probe, bits in given]
        lines.append(f'#1 $display("{"%h " * len(slots)}", {", ".join(slots)});')
        lines.append("clk = 1; #1 clk = 0;")
    (tmp_path / "bench.v").write_text("\n".join([*lines, "end endmodule"]))
    subprocess.run(["iverilog", "-g2005", "bench.v"], cwd=tmp_path, check=True)
    cycles = []
    for line in subprocess.check_output(["vvp", "a.out"], cwd=tmp_path, text=True).splitlines():
        words = {name: int(word, 16) for name, word in zip(slots, line.split(), strict=True)}
        cycles.append({n: p.extract(words.get(f"slot{p.slot}", 0)) for n, p in probes.items()})
    assert_agrees(cycles, seed)


@cache
def translated(seed):
    return translate(design(seed)())


def compiled(command, seed, folder):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    (folder / "model.c").write_text(translated(seed).source)
    sources = [folder / "model.c", Path(__file__).with_name("replay.c")]
    flags = [*NATIVE_FLAGS, "-I", RUNNER.parent, "-o", folder / "replay"]
    subprocess.run([*command, *flags, *sources], check=True)
    return folder / "replay"


def replay(command, seed):
    """Like `history` for the ports, from a program made of the model and replay.c."""
    selection, script = translated(seed).ports, []
    counts = [-(-len(slot.signal) // 32) for slot in selection.slots]
    for changes in stimulus(selection.probes, seed):
        for name, bits in changes.items():
            slot = selection.probes[name].slot
            words = (f"{bits >> 32 * k & 0xFFFF_FFFF:x}" for k in range(counts[slot]))
            script.append(f"s {slot:x} {counts[slot]:x} {' '.join(words)}")
        script += [*(f"g {slot:x} {count:x}" for slot, count in enumerate(counts)), "t"]
    printed = subprocess.check_output(command, input="\n".join(script), text=True).split()
    for first in range(0, len(printed), len(counts)):
        yield {
            name: probe.extract(int(printed[first + probe.slot], 16))
            for name, probe in selection.probes.items()
        }


needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="these flags are for x86")


@pytest.mark.slow
@pytest.mark.parametrize("seed", TARGET_SEEDS)
@pytest.mark.parametrize(
    ("compiler", "emulator"),
    [
        pytest.param("gcc -march=x86-64-v3", "", id="gcc-avx2", marks=needs_x86),
        pytest.param("gcc -march=x86-64", "", id="gcc-sse2", marks=needs_x86),
        pytest.param("clang -march=x86-64-v3", "", id="clang-avx2", marks=needs_x86),
        pytest.param("clang", "", id="clang-baseline"),
        pytest.param("clang -march=native", "", id="clang-native", marks=needs_x86),
        pytest.param("aarch64-linux-gnu-gcc -static", "qemu-aarch64", id="gcc-aarch64"),
    ],
)
def test_other_compilers_and_targets_agree(compiler, emulator, seed, tmp_path):
    if emulator and not shutil.which(emulator):
        pytest.skip(f"{emulator} is not installed")
    program = compiled(compiler.split(), seed, tmp_path)
    assert_agrees(replay([*emulator.split(), program], seed), seed)


@pytest.mark.slow
@needs_x86
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_avx512_compiles_to_its_own_registers(compiler, tmp_path):
    program = compiled([compiler, "-march=x86-64-v4"], TARGET_SEEDS[0], tmp_path)
    assert "%zmm" in subprocess.check_output(["objdump", "-d", program], text=True)


def test_the_designs_for_other_targets_have_gangs_and_elements_of_every_size():
    source = "".join(translated(seed).source for seed in TARGET_SEEDS)
    assert all(f"; i * ELEMENTS{bits} <" in source for bits in (16, 32, 64))
    assert all(f"= {name}(" in source for name in ("load16_high", "load16_1"))
    assert "m16 old = load16_16(" in source  # a stored mask
    assert re.search(r"packed_bits\d+\(q", source)  # a branch on an input's bits
    assert re.search(r"[<>] \(int\)n", source)  # a shift by an amount that all copies share
    assert re.search(r"BLOCK void \w+_gang\d", source)
