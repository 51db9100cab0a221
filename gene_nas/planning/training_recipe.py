"""The recipe of a full training."""

from dataclasses import asdict, replace

from gene_nas.planning.flags import STORED, Flags
from gene_nas.planning.recipes import full_recipe, given_fields, of_the_problem
from gene_nas.planning.subject import OF_THE_SEARCH, Subject
from gene_nas.spec import Recipe
from gene_nas.spec.schedules import with_warmup
from gene_nas.spec.training import RECIPE_FIELDS
from gene_nas.storage.training_folder import TrainingRecord
from gene_nas.tasks.task import Task


def default_recipe(subject: Subject, flags: Flags, task: Task) -> Recipe:
    search = subject.search
    traits = subject.space.traits
    if search and search.final_recipe and subject.space.name == search.space:
        flags.note(search.final_recipe, OF_THE_SEARCH)
        return search.final_recipe
    recipe = full_recipe(traits, task, len(task.train))
    flags.note(recipe, f"the space's and the task's, for {len(task.train):,} training {task.noun}s")
    if search:
        recipe = recipe.override(**of_the_problem(traits, asdict(search.recipe)))
        flags.note(recipe, OF_THE_SEARCH)
    return recipe


def with_flags(subject: Subject, flags: Flags, stored: TrainingRecord | None, task: Task, default: Recipe) -> Recipe:
    """Return the recipe with the flags. In a new training the rate follows the batch, and a warm-up the length."""
    if stored:
        recipe = replace(default, **{name: stored.settings[name] for name in RECIPE_FIELDS})
        flags.note(recipe, STORED)
        return recipe.override(**flags.fields(Recipe))
    recipe = default.override(**given_fields(flags, subject.space.traits, task))
    if not task.has_images:
        warmup_steps = with_warmup(recipe, len(task.train)).warmup_steps
        return recipe.override(warmup_steps=flags.choose("warmup_steps", warmup_steps, "a fifteenth of the steps"))
    if recipe.batch_size != default.batch_size and not (recipe.overrides_lr or subject.space.traits.fine_tunes):
        lr = default.lr * recipe.batch_size / default.batch_size
        recipe = recipe.override(lr=flags.choose("lr", lr, "in proportion to the batch"))
    return recipe.override(flip=recipe.flip and task.train.flips)
