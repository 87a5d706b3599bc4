import numpy as np
from trading.bars import Bars, OrderFlow

COLUMNS = np.arange(36.0).reshape(9, 4)


def test_head_keeps_the_oldest_bars_of_every_column():
    head = Bars(*COLUMNS[:5], OrderFlow(*COLUMNS[5:])).head(3)
    kept = [head.open, head.high, head.low, head.close, head.volume, *vars(head.flow).values()]
    assert len(head) == 3
    np.testing.assert_array_equal(kept, COLUMNS[:, :3])


def test_head_of_bars_without_flow_has_none():
    head = Bars(*COLUMNS[:5]).head(10)
    assert (len(head), head.flow) == (4, None)
