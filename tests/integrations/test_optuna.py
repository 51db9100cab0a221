import optuna
import pytest
import torch
from optuna.trial import TrialState

from gene_nas import gene_score
from gene_nas.integrations.optuna import report_gene

OPTIONS = {"steps": 20, "lr": 0.3}


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_the_better_model_wins_and_the_worse_is_pruned_in_either_direction(data, models, direction, sign):
    order = ["narrow", "wide", "wide", "narrow"]
    study = optuna.create_study(direction=direction, pruner=optuna.pruners.MedianPruner(3))
    study.optimize(lambda trial: report_gene(trial, models[order[trial.number]], data, **OPTIONS), n_trials=4)
    assert order[study.best_trial.number] == "wide"
    assert sign * study.best_value == study.best_trial.user_attrs["gene"]
    assert sign * study.best_value == gene_score(models["wide"], data, **OPTIONS).gene
    assert study.trials[3].state == TrialState.PRUNED and study.trials[3].last_step < 20


def test_divergence_fails_only_its_trial_in_a_study_of_two_objectives(data, models):
    torch.nn.init.constant_(models["narrow"][0].weight, torch.nan)
    order = ["narrow", "wide"]
    study = optuna.create_study(directions=["minimize", "maximize"])
    study.optimize(lambda trial: (report_gene(trial, models[order[trial.number]], data, steps=2), 1), n_trials=2)
    assert [trial.state for trial in study.trials] == [TrialState.FAIL, TrialState.COMPLETE]
    assert "nan" in study.trials[0].user_attrs["diverged"]


@pytest.mark.parametrize("directions", [["minimize"], ["maximize"], ["maximize", "minimize"]])
def test_an_objective_runs_again_on_a_finished_trial_and_leaves_it_as_it_was(data, models, directions):
    def objective(trial, steps=3):
        model = models[trial.suggest_categorical("model", ["wide"])]
        return [report_gene(trial, model, data, steps=steps), 1.0][: len(directions)]

    study = optuna.create_study(directions=directions)
    study.optimize(objective, n_trials=1)
    (best,) = study.get_trials(deepcopy=False)
    attributes = dict(best.user_attrs)
    assert objective(best) == best.values
    assert objective(best, steps=5) != best.values
    assert best.user_attrs == attributes
    assert objective(optuna.trial.FixedTrial(best.params))[0] == attributes["gene"]
