import matplotlib
import numpy as np

import jbayes as jb
from benchmarks.workloads import WORKLOADS


def test_compare_ranks_the_engines():
    line = WORKLOADS["linear"]
    methods = {"exact": "conjugate", "grid": "quadrature", "short chain": jb.NUTS(200, 1)}
    comparison = jb.compare(line.model, line.simulate(30)[0], by="section", methods=methods, sample=5)
    table = comparison.table.set_index("method")
    assert table.sections.tolist() == [30, 30, 5] and table.ok.tolist() == [1, 1, 0]
    assert table.disagreement_max["exact"] < 1e-9 < table.disagreement_max["grid"] < 0.05
    assert 0.1 < table.disagreement_median["short chain"] < 2
    assert np.all(np.diff(table.evaluations) > 0)
    matplotlib.use("agg")
    assert [text.get_text() for text in comparison.plot().get_legend().get_texts()] == list(methods)
