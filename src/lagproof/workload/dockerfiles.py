"""Which containers each Dockerfile builds. It refuses to guess, which would give false errors."""

from collections.abc import Collection, Iterable, Sequence

from lagproof.manifest import ManifestError
from lagproof.manifest.image import Image
from lagproof.workload import images
from lagproof.workload.model import Container

_MAX_NAMES = 20


def assign_images(
    built: Sequence[tuple[str | None, Image]],
    containers: Sequence[Container],
    serving: Collection[Container],
) -> dict[Container, Image]:
    """`built` pairs each Dockerfile's image with the name, if any, that the user gave it."""
    assigned: dict[Container, Image] = {}
    # Dockerfiles with a name come first, and one without takes the containers that are left.
    for name, image in sorted(built, key=lambda each: each[0] is None) if containers else ():
        free = [each for each in containers if each not in assigned]
        if name is None:
            own = [each for each in free if not _is_stock(each.text("image"), image)] or free
            chosen = [each for each in own if each in serving] or own
            problem = "it is not clear which image it builds."
        else:
            chosen = [each for each in free if name in _image_names(each.text("image"))]
            chosen = chosen or [each for each in free if each.name == name]
            problem = f"`{name}` does not name exactly one image that is left to build."
        if len(repositories := set(map(_repository, chosen))) != 1:
            raise ManifestError(image.file, problem, _remedy(chosen or containers, image))
        assigned |= {each: image for each in free if _repository(each) in repositories}
    return assigned


def _repository(container: Container) -> str:
    return images.repository(container.text("image"))


def _image_names(reference: str) -> tuple[str, ...]:
    return reference, images.repository(reference), images.short_name(reference)


def _is_stock(reference: str, built: Image) -> bool:
    """Whether the reference is a public image that the user is unlikely to build."""
    known = images.is_datastore(reference) or images.is_proxy(reference)
    return known and images.short_name(reference) != images.short_name(built.base)


def _remedy(containers: Iterable[Container], image: Image) -> str:
    full = sorted(set(map(_repository, containers)))
    short = sorted(set(map(images.short_name, full)))
    names = short if len(short) == len(full) else full
    listed = ", ".join(names if len(names) <= _MAX_NAMES else [*names[:_MAX_NAMES], "..."])
    return f"Name the image, as in `--dockerfile {names[0]}={image.file}`. There are: {listed}."
