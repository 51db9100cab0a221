"""Finding the layers that a pass under `vmap` must run one sample at a time."""

import logging
import warnings
from dataclasses import replace
from functools import partial
from itertools import takewhile
from traceback import walk_tb

from torch import nn

from gene_nas.gradients.check import DISAGREEMENT, SelfCheck
from gene_nas.gradients.passes import Objective, PassResult
from gene_nas.gradients.rules.registered import LAYER_RULES
from gene_nas.gradients.tape import REGISTERED, RULE
from gene_nas.gradients.vmap.passes import VmapPlan, vmap_pass

logger = logging.getLogger(__name__)


def registered_layers(model: nn.Module) -> frozenset[str]:
    """The names of the layers whose class has a rule of the user's."""
    return frozenset(name for name, layer in model.named_modules() if type(layer) in LAYER_RULES)


def find_vmap_plan(check: SelfCheck) -> tuple[VmapPlan, PassResult] | str:
    """A plan that agrees with batches of one and the pass that showed it, or the reason why there is none."""
    model = check.objective.model
    registered = registered_layers(model)
    outcome = _search(check, registered)
    if registered and isinstance(outcome, str):
        classes = ", ".join(sorted({type(model.get_submodule(name)).__name__ for name in registered}))
        warnings.warn(f"the rules registered for {classes} are not used: {outcome}", stacklevel=1)
        return _search(check, frozenset())
    return outcome


def _search(check: SelfCheck, registered: frozenset[str]) -> tuple[VmapPlan, PassResult] | str:
    """Loop more and more layers, until a pass agrees or no layer is left to blame."""
    layers = {name: layer for name, layer in check.objective.model.named_modules() if hasattr(layer, "forward")}
    plan = VmapPlan(frozenset(), registered, check.objective.may_be_channels_last)
    while True:
        try:
            paths: dict[str, str] = {}
            result = check.run(partial(vmap_pass, plan=plan, paths=paths))
            if not result.missed and check.accepts(result, partial(vmap_pass, plan=plan)):
                paths = {name: paths.get(name, RULE) for name in result.results}
                return replace(_without_unchecked_rules(check.objective, plan, paths), paths=paths), result
            failure, culprits = DISAGREEMENT, _owners(result, layers, plan)
            if result.missed:
                failure = f"the use of {', '.join(sorted(result.missed))} cannot be followed"
        except Exception as error:  # the model works on batches of one, so it is the layout or vmap that it cannot take
            failure = f"{type(error).__name__}: {error}"
            layout = plan.channels_last and "view size is not compatible" in failure
            culprits = set() if layout else _culprits(error, layers, plan)
        if culprits:
            logger.info("under vmap, %s must run one sample at a time: %s", ", ".join(sorted(culprits)), failure)
            plan = replace(plan, looped=plan.looped | culprits)
        elif plan.channels_last:
            plan = VmapPlan(frozenset(), registered, channels_last=False)
        else:
            return failure


def _owners(result: PassResult, layers: dict[str, nn.Module], plan: VmapPlan) -> set[str]:
    """The nearest layer, not yet looped, of each parameter that was used out of sight, as in TorchScript."""
    free = layers.keys() - plan.looped
    holders = ([name for name in free if parameter.startswith(f"{name}.")] for parameter in result.missed)
    return {max(names, key=len) for names in holders if names}


def _culprits(error: Exception, layers: dict[str, nn.Module], plan: VmapPlan) -> set[str]:
    """The innermost running layer that is not yet looped, or its whole class if another of it already is."""
    names = {id(layer): name for name, layer in layers.items()}
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    outside_checkpoints = takewhile(lambda frame: frame.f_globals.get("__name__") != "torch.utils.checkpoint", frames)
    running = [names.get(id(frame.f_locals.get("self"))) for frame in outside_checkpoints]
    for name in reversed(running):
        if name in plan.registered:
            break
        if name and name not in plan.looped:
            alike = {other for other, layer in layers.items() if other and type(layer) is type(layers[name])}
            return alike if alike & plan.looped else {name}
    return set()


def _without_unchecked_rules(objective: Objective, plan: VmapPlan, paths: dict[str, str]) -> VmapPlan:
    checked = {objective.parameters[name] for name, path in paths.items() if path == REGISTERED}
    used = {name for name in plan.registered if checked & set(objective.model.get_submodule(name).parameters())}
    return replace(plan, looped=plan.looped | (plan.registered - used), registered=frozenset(used))
