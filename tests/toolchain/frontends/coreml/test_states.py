import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.sim import JobTimeout, Model, Session
from anesim.toolchain.frontends import read_model

ROWS = np.arange(1, 33, dtype=np.float16).reshape(4, 1, 8)


@pytest.fixture(scope="module")
def stateful(ct, mb, convert, save):
    """A package of `body(x, ..., state)`, where the state has four rows like `x`."""
    types = ct.converters.mil.mil.types

    def stateful(body, integers=0):
        specs = [mb.TensorSpec((1, 8), types.fp16), *[mb.TensorSpec((1,), types.int32)] * integers]
        return save(convert(body, *specs, mb.StateTensorSpec((4, 8), types.fp16), fp16=True))

    return stateful


@pytest.fixture(scope="module")
def accumulator(mb, stateful):
    def body(x, total):
        written = mb.coreml_update_state(
            state=total, value=mb.add(x=mb.read_state(input=total), y=x)
        )
        return mb.reduce_sum(x=mb.square(x=mb.square(x=mb.sqrt(x=written))), axes=[0])

    return stateful(body)


@pytest.fixture(scope="module")
def cache(mb, stateful):
    def body(x, position, rows):
        begin = mb.concat(values=[position, [0]], axis=0)
        end = mb.concat(values=[mb.add(x=position, y=1), [8]], axis=0)
        updated = mb.slice_update(x=mb.read_state(input=rows), update=x, begin=begin, end=end)
        return mb.reduce_sum(x=mb.coreml_update_state(state=rows, value=updated), axes=[0])

    return stateful(body, integers=1)


def test_a_state_lasts_in_a_session_and_is_zero_in_a_model(cache):
    session, model = Session(cache, "reference"), Model(cache, "reference")
    for position in (2, 0, 3):
        (total,) = session.predict([ROWS[position], [position]])
        assert np.array_equal(model.predict([ROWS[position], [position]])[0], ROWS[position, 0])
    assert np.array_equal(total, ROWS[[0, 2, 3]].sum((0, 1)))
    assert np.array_equal(session.states["rows"], ROWS[:, 0] * [[1], [0], [1], [1]])


def test_a_position_is_a_run_time_input_that_must_lie_in_the_cache(cache):
    assert not read_model(cache, inputs=[ROWS[0], [1]]).fixed
    session = Session(cache, "reference")
    with pytest.raises(InputError, match=r"cache is full.* 0 to 3, and the inputs ask for 4"):
        session.predict([ROWS[0], [4]])
    with pytest.raises(InputError, match="ask for -1"):
        session.predict([ROWS[0], [-1]])


def test_older_contents_can_be_read_after_a_write(mb, stateful):
    def body(x, rows):
        old = mb.read_state(input=rows)
        oldest, kept = mb.split(x=old, split_sizes=[1, 3], axis=0)
        new = mb.coreml_update_state(state=rows, value=mb.concat(values=[kept, x], axis=0))
        return mb.sub(x=new, y=old), oldest

    session = Session(stateful(body), "reference")
    session.reset({"rows": ROWS[:, 0]})
    change, oldest = session.predict([ROWS[0]])
    assert change[:, 0].tolist() == [8, 8, 8, -24]
    assert np.array_equal(oldest, ROWS[0])
    assert np.array_equal(session.states["rows"], ROWS[[1, 2, 3, 0], 0])


def test_an_update_that_is_not_written_leaves_the_state_alone(mb, stateful):
    def body(x, rows):
        return mb.slice_update(x=mb.read_state(input=rows), update=x, begin=[1, 0], end=[2, 8])

    session = Session(stateful(body), "reference")
    assert session.predict([ROWS[0]])[0][:, 0].tolist() == [0, 1, 0, 0]
    assert not session.states["rows"].any()


@pytest.mark.slow
def test_a_step_that_failed_after_its_write_counts_once_when_repeated(accumulator):
    with Session(accumulator, "native") as session:
        cycles = session.run([ROWS[0]]).report.cycles
        with pytest.raises(JobTimeout):
            session.run([ROWS[0]], max_cycles=cycles - 100)
        session.run([ROWS[0]])
        assert np.array_equal(session.states["total"], 2 * ROWS[0].repeat(4, 0))
