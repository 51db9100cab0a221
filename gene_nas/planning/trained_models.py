"""Finding the trained model that an argument names, and the space that builds it."""

from pathlib import Path
from typing import Any

from gene_nas.errors import UserError
from gene_nas.models.forest import forests
from gene_nas.models.loading import LoadedModel, find_model_file, rebuild
from gene_nas.models.predictor import make_predictor
from gene_nas.planning.backbones import load_backbone
from gene_nas.planning.spaces import PathLike, SpaceLike, find_space
from gene_nas.planning.user_code import names_code
from gene_nas.search.winner import TrainingResult
from gene_nas.storage.model_file import Member, ModelRecord, unpack
from search_spaces import BUILT_IN, Space, UnavailableError
from search_spaces.copying import copied


def open_model(path: PathLike, space: SpaceLike | None) -> LoadedModel:
    """Load the model of a training's folder or file. A file can name only a built-in space, and so runs no code."""
    file = find_model_file(Path(path).expanduser())
    weights, saved = unpack(file)
    spaces = [_space_of(member, saved, space, file) for member in saved.networks]
    return rebuild(spaces, weights, saved, file)


def _space_of(member: Member, saved: ModelRecord, space: SpaceLike | None, file: Path) -> Space:
    if member.is_forest:
        return forests(saved.interface.shape)
    if member.blueprint and saved.space in tuple(BUILT_IN):
        return _from_blueprint(member.blueprint, saved, space, file)
    if space is None:
        if saved.space not in tuple(BUILT_IN):
            raise UserError(f"{file} holds {saved.arch!r} of your own space: give that as `space`")
        space = str(saved.space)
    source = find_space(space).bind(saved.interface.shape)
    return source.from_blueprint(member.blueprint, None) if member.blueprint else source


def _from_blueprint(blueprint: dict[str, Any], saved: ModelRecord, code: SpaceLike | None, file: Path) -> Space:
    """Return the built-in space that builds a stored network. `code` is the user's own backbone, if it has one."""
    assert saved.space
    module = load_backbone(str(code)) if names_code(code) else None
    try:
        return find_space(saved.space).bind(saved.interface.shape).from_blueprint(blueprint, module)
    except UnavailableError as error:
        raise UserError(f"{file} needs your code, since {error}: give that as `space`") from error


def open_unchanged(trained: TrainingResult | PathLike, space: SpaceLike | None) -> LoadedModel:
    """Return a training's model as a copy of its own. A model whose code has changed since is refused."""
    if isinstance(trained, TrainingResult):
        _, saved = unpack(find_model_file(trained.path))
        return LoadedModel(make_predictor(copied(trained.model.network).cpu(), saved.interface), saved)
    loaded = open_model(trained, space)
    if loaded.change:
        raise UserError(f"{loaded.change} Give the `space` that it was trained with")
    return loaded
