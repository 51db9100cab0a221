from gene_nas.scores import SCORES, Score
from gene_nas.search.ranking import rank
from gene_nas.trial import Trial


def order(criterion, **columns):
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    trials = [Trial(index=index, arch="", status="ok", measures=row) for index, row in enumerate(rows)]
    return [trial.index for trial in rank(trials, criterion)]


def test_each_measurement_points_its_own_way_and_a_missing_one_is_last():
    assert order(SCORES["tse"], tse=[2, None, 1]) == [2, 0, 1]
    assert order(SCORES["naswot"], naswot=[2, None, 1]) == [0, 2, 1]
    assert order(SCORES["te-nas"], ntk_condition=[5, None, 1e9, 4], linear_regions=[9, 9, 1, 9]) == [3, 0, 1, 2]


def test_logarithms_of_ranks_punish_one_bad_rank():
    columns = {"a": [5, 3, 1, 2, 4], "b": [1, 2, 5, 3, 4]}
    assert order(Score({"a": 1, "b": 1}, "ranks"), **columns) == [4, 0, 2, 1, 3]
    assert order(Score({"a": 1, "b": 1}, "log ranks"), **columns) == [4, 1, 3, 0, 2]


def test_logarithms_weigh_ratios():
    assert order(SCORES["stable-flow"], logsynflow=[2, 1.1, 0.9, 9], gradient_norm=[16, 1, 1, 0]) == [1, 0, 2, 3]


def test_a_difference_within_the_margin_does_not_decide():
    score = Score({"naswot": 1, "recent_loss": -1000}, "logarithms", margins={"recent_loss": 0.04})
    assert order(score, naswot=[1, 2, 3], recent_loss=[1, 1.03, 1.06]) == [1, 0, 2]
    assert order(score, naswot=[1, 2, 3], recent_loss=[1.03, 1.03, 1.06]) == [2, 1, 0]
    assert order(score, naswot=[1, 2, 3], recent_loss=[5, 1, None]) == [1, 0, 2]
