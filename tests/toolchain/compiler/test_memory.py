"""Where tensors lie, how the host finds them, and what each task waits for."""

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.registers import Placement
from anesim.toolchain.formats.host import Cursor


def test_ports_follow_the_graphs_order_with_no_help_from_the_host(b):
    first, unread, second = b.given(4, 4), b.given(2), b.given(4, 4)
    program = b.agrees(b.matmul(b.sub(second, first), b.random(4, 4)), b.transpose(first, (1, 0)))
    ports = [(tensor.bar, tensor.name) for tensor in (*program.outputs, *program.inputs)]
    assert ports == [(4, "y0@chip"), (5, "y1@chip"), (6, "x0"), (7, unread.name), (8, "x2")]
    assert not program.plan.before and {step.operation for step in program.plan.after} == {"cast"}


def test_an_output_listed_twice_has_one_port(b):
    y = b.unary("relu", b.given(3))
    for _ in range(2):
        b.output("y", y, "float16")
    program = b.agrees()
    assert (len(program.plan.outputs), len(program.outputs), program.task_count) == (2, 1, 1)


def test_ports_past_28_share_two_bars(b):
    results = [b.add(b.given(2, 3 + index), 1.0) for index in range(15)]
    with pytest.warns(UserWarning, match="libane cannot bind"):
        program = b.agrees(*results)
    assert [{t.bar for t in tensors} for tensors in (program.outputs, program.inputs)] == [{4}, {5}]


def test_the_host_takes_integers_and_the_angles_of_positions(b):
    positions = b.given(values=np.array([3, 5000, 70_000]))
    angles = b.mul(b.cast(b.add(positions, 1), "float32"), np.float32(0.37))
    y = b.mul(b.given(3), b.unary("sin", angles))
    program = b.agrees(y, b.arg_max(b.reshape(y, (1, 3)), 1), b.mul(positions, 2))
    assert program.task_count <= 2 and len(program.inputs) == 2


def test_a_computed_tensor_is_gathered_at_run_time_indices(b):
    rows = b.gather(b.unary("relu", b.given(2, 9, 5)), b.given(values=np.array([8, -2])), 1)
    b.agrees(b.unary("tanh", rows))


def test_states_are_appended_to_in_place_through_one_cursor(b):
    position, rows = b.given(values=np.array(5)), b.given(2, 1, 64)
    results = []
    for name in ("keys", "values"):
        cache = b.update(b.state(name, (2, 16, 64)), rows, (0, 0, 0), axis=1, offset=position)
        b.write_state(name, cache)
        results.append(b.reduce("sum", cache, [2]))
    program = b.compile(*results)
    keys, values = program.plan.states
    assert (keys.bar, keys.strides, values.offset) == (values.bar, (2048, 128, 2), 4096)
    assert program.plan.cursors == (Cursor(keys.bar + 1, keys.bar, "x0", 128, 15),)
    write, read = program.tasks()[:2]
    assert (write["Header.Bars.WBase"], read["Header.Bars.RBase0"]) == (keys.bar + 1, keys.bar)
    assert read["TileDMASrc.DMAConfig.DependencyMode"] == 1


def test_a_state_is_read_as_it_was_before_it_changes(b):
    old = b.state("total", (2, 40))
    new = b.update(old, b.given(1, 40), (1, 0))
    b.write_state("total", b.add(new, 1.0))
    b.agrees(b.sub(new, old), old)


def residual_blocks(b, channels, config=None):
    x = b.conv(b.given(1, 2, 20, 16), b.random(channels, 2, 1, 1))
    for _ in range(2):
        y = b.conv(x, b.random(2, channels, 3, 3, scale=0.1), pads=[(1, 1)] * 2)
        x = b.unary("relu", b.add(b.conv(y, b.random(channels, 2, 1, 1)), x))
    tasks = b.agrees(b.conv(x, b.random(2, channels, 1, 1)), config=config).tasks()
    return [task for task in tasks if task["Common.Cfg.TaskType"]]


def test_additions_are_in_place(b):
    for task in residual_blocks(b, 8):
        assert task["L2.ResultBase.Addr"] == task["L2.Src2Base.Addr"]
        assert task["L2.SourceCfg.AliasConvRslt"] == 1


def test_a_sum_is_chained_where_l2_cannot_hold_both_operands(b):
    for task in residual_blocks(b, 64, Config(l2_bytes=64 << 10)):
        assert task["L2.SourceCfg.SourceType"] == Placement.CHAINED
        assert task["L2.ResultBase.Addr"] == task["L2.Src2Base.Addr"]


def test_only_the_first_reader_of_a_written_tensor_waits(b):
    y = b.unary("relu", b.given(4, 40))
    tasks = b.compile(y, b.unary("abs", y), b.unary("tanh", y)).tasks()
    assert [task["TileDMASrc.DMAConfig.DependencyMode"] for task in tasks] == [0, 1, 0]


def test_a_product_waits_for_the_task_that_writes_its_kernel(b):
    tasks = b.agrees(b.matmul(b.given(200, 24), b.given(24, 200))).tasks()
    products = [(i, task) for i, task in enumerate(tasks) if task["Header.Flags.TDE"]]
    assert [task["Header.Dependency.DTID"] for _, task in products] == [i - 1 for i, _ in products]
    assert [task["Common.ConvCfg.OCGSize"] for _, task in products] == [2, 0]
