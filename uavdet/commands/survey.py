"""`uavdet survey`: from a folder of photos to a ranked list of places, and a page to review them in."""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from contextlib import closing, nullcontext
from functools import partial
from itertools import starmap
from pathlib import Path

from tqdm import tqdm

from uavdet.cli import add_model_arguments, add_option_arguments, add_ray_argument, open_detector, options_from
from uavdet.detector import Detector
from uavdet.errors import UavdetError
from uavdet.media.listing import Source, list_sources
from uavdet.options import Options
from uavdet.survey import cluster
from uavdet.survey.classes import PERSON, family
from uavdet.survey.finds import Find, merge
from uavdet.survey.ground import Ground
from uavdet.survey.layout import lay_out
from uavdet.survey.photos import Examined, Photo, examine
from uavdet.survey.placed import PlacedPhoto
from uavdet.survey.report import write_report
from uavdet.survey.store import FILES, Store, is_stored_file
from uavdet.survey.workers import Runner, in_threads

_CONF_SHARE = 0.4  # of the model's own threshold: people from above often score under it
_LOG_LINES = 20


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="photos, in any subfolders")
    add("--out", type=Path, required=True, metavar="DIR", help="for the report; run again with the same one to resume")
    add_model_arguments(parser)
    add_option_arguments(parser)
    add("--ground-offset", type=_metres, metavar="M", help="the ground's height above take-off; negative if below")
    add("--ground-error", type=_metres, metavar="M", help="how far the ground departs from that height")
    add("--no-colours", action="store_true", help="do not offer patches of rare colour")
    add_ray_argument(parser)
    parser.epilog = f"Here --conf defaults to {_CONF_SHARE} of the model's own threshold."


def _metres(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("m"))
    except ValueError:
        value = math.nan
    if not abs(value) <= 9000:
        raise ArgumentTypeError(f"give metres, as in 12 or -7.5, not {text!r}")
    return value


def run(args: Namespace) -> int:
    listing = list_sources([args.folder], args.out / FILES)
    unread = [*listing.faults]
    unread += [(one.path, "a video: a survey reads only photos") for one in listing.sources if one.is_video]
    sources = [source for source in listing.sources if not (source.is_video or is_stored_file(source.path))]
    for path, cause in unread:
        _note(f"error: {path}: {cause}")
    if not sources:
        raise UavdetError(f"{args.folder} has no photo to survey")
    with open_detector(args) as detector, cluster.connect(args.ray) if args.ray else nullcontext():
        options = _options(args, detector)
        colours = not args.no_colours and _looks_for_people(options, detector)
        store = Store(args.out, _settings(args, detector, options, colours))
        work = partial(examine, options=options, colours=colours)
        run_on: Runner[Examined] = partial(in_threads, detector, work)
        if args.ray:
            run_on = partial(cluster.on_cluster, cluster.Model.from_flags(args), work)
        done = _examine_all(sources, store, run_on, unread)
        ground = Ground(args.ground_offset, args.ground_error)
        photos = [PlacedPhoto(_text(source.name), key, photo, ground) for source, (key, photo) in done.items()]
        photos, pairs = lay_out(photos, store.features, cluster.call_each if args.ray else starmap)
    finds = merge(photos, pairs)
    method = (
        f"{detector.manifest.name}, scores above {options.conf:g}. "
        f"Ground taken as flat, {args.ground_offset or 0:g} m above take-off."
    )
    names = [(_text(_below(path, args.folder)), _text(cause)) for path, cause in unread]
    page = write_report(args.out, photos, finds, names, _text(args.folder.resolve().name), method)
    if not unread:  # a card that was pulled out must not cost the work on it
        store.keep_only({photo.key for photo in photos})
    _summarise(photos, finds, len(unread), page)
    return int(bool(unread))


def _options(args: Namespace, detector: Detector) -> Options:
    options = options_from(args)
    if options.conf is None:
        options = options.updated(conf=round(_CONF_SHARE * detector.manifest.conf, 3))
    return detector.resolve(options)


def _looks_for_people(options: Options, detector: Detector) -> bool:
    by_id = {str(class_id): name for class_id, name in enumerate(detector.manifest.classes)}
    return any(family(by_id.get(name, name)) == PERSON for name in options.classes or detector.manifest.classes)


def _settings(args: Namespace, detector: Detector, options: Options, colours: bool) -> str:
    model = Path(args.model)
    changed = model.stat().st_mtime_ns if model.is_file() else None
    return repr((detector.manifest.model_dump_json(), changed, args.size, args.precision, options.as_query(), colours))


def _examine_all(
    sources: list[Source], store: Store, run_on: Runner[Examined], unread: list[tuple[Path, str]]
) -> dict[Source, tuple[str, Photo]]:
    """The key and result of each photo that can be read. The others are added to `unread`."""

    def fail(source: Source, cause: object) -> None:
        unread.append((source.path, str(cause)))
        _note(f"error: {source.path}: {cause}")

    keys = {}
    for source in sources:
        try:
            keys[source] = store.key(source)
        except OSError as error:
            fail(source, error.strerror)
    if store.holds_only_others(keys.values()):
        raise UavdetError("--out holds a survey of other photos, which would be lost. Give another folder.")
    photos = {source: photo for source, key in keys.items() if (photo := store.photo(key))}
    waiting = [source for source in keys if source not in photos]
    if photos:
        _note(f"Resuming: {len(photos)} of {len(keys)} photos are done")
    progress = tqdm(desc="Looking", total=len(keys), initial=len(photos), unit="photo", leave=False, disable=None)
    with progress, closing(run_on([source.path for source in waiting])) as results:
        for count, (source, result) in enumerate(zip(waiting, results, strict=True), len(photos) + 1):
            if isinstance(result, UavdetError):
                fail(source, result)
            else:
                store.save(keys[source], result)
                photos[source] = result.photo
            progress.update()
            if progress.disable and count % math.ceil(len(keys) / _LOG_LINES) == 0:  # a log has no bar
                _note(f"Looked at {count} of {len(keys)} photos")
    return {source: (key, photos[source]) for source, key in keys.items() if source in photos}


def _summarise(photos: list[PlacedPhoto], finds: list[Find], unread: int, page: Path) -> None:
    causes = Counter(cause for photo in photos for cause in (photo.obstacle, *photo.record.warnings) if cause)
    for cause, count in causes.most_common():
        _note(f"warning: {count} of {len(photos)} photos: {cause}")
    labels = ", ".join(f"{count} {label}" for label, count in Counter(find.label for find in finds).most_common())
    print(f"{len(finds)} candidates in {len(photos)} photos" + (f": {labels}" if labels else ""))
    print(f"Review them in {page}")
    if unread:
        _note(f"error: {unread} files were not looked at; the report lists them")


def _below(path: Path, folder: Path) -> Path:
    return path.relative_to(folder) if folder in path.parents else path


def _text(value: object) -> str:
    return str(value).encode(errors="backslashreplace").decode()


def _note(text: str) -> None:
    tqdm.write(text, sys.stderr)
