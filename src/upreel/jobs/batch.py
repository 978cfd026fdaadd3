"""Many inputs in one run: which files they are, what their outputs are called, and what became of each."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from upreel.errors import Refused, UpreelError, as_upreel_error
from upreel.files import is_url, path_of
from upreel.jobs.destination import STANDARD_STREAM, Destination
from upreel.jobs.job import Progress, planned_job
from upreel.jobs.report import Report
from upreel.jobs.treatment import Models
from upreel.media.codecs import SUFFIXES
from upreel.media.location import NUMBER, is_sequence
from upreel.settings import Settings

BRIEF_AT_ONCE = 2
MEDIA_SUFFIXES = {
    *SUFFIXES,
    *(".3g2", ".3gp", ".asf", ".avi", ".bmp", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264", ".h265", ".hevc"),
    *(".ivf", ".m2t", ".m2ts", ".m2v", ".mod", ".mpeg", ".mpg", ".mts", ".nut", ".ogv", ".qt", ".rm", ".rmvb"),
    *(".tod", ".vob", ".webp", ".wmv", ".wtv"),
}


@dataclass(frozen=True)
class Outcome:
    """Of one input: a report, an error, or the finished output for which it was skipped."""

    input: str
    report: Report | None = None
    error: UpreelError | None = None
    skipped_for: Path | None = None


def is_batch(inputs: Sequence[str]) -> bool:
    return len(inputs) > 1 or _holds_files(inputs[0])


def _holds_files(text: str) -> bool:
    return not text.lower().startswith(("http://", "https://")) and path_of(text).is_dir()


def is_folder(output: str) -> bool:
    return output.endswith(("/", "\\")) or Path(output).is_dir()


def _default_stem(text: str, folder: Path | None, label: str, *, with_suffix: bool = False) -> Path:
    """An output's path without its suffix: beside its input, unless a folder is named."""
    path = Path(PurePosixPath(unquote(urlsplit(text).path)).name or "video") if is_url(text) else Path(text)
    name = NUMBER.sub("", path.stem).rstrip("._-") or "sequence" if is_sequence(path) else path.stem
    return (folder or path.parent) / f"{name}{path.suffix.replace('.', '_') if with_suffix else ''}_{label}"


def single_output(text: str, output: str | None, settings: Settings) -> Destination | Path:
    if output is not None and not is_folder(output):
        return Destination.of(output)
    if text == STANDARD_STREAM:
        raise Refused("standard input has no name to give the output: name one with -o")
    return _default_stem(text, made_folder(path_of(output)) if output else None, settings.label)


def made_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"cannot make the folder {folder}: {error.strerror}") from None
    return folder


def files_in(folder: Path, output: Path | None, label: str) -> list[Path]:
    """The videos and stills below a folder, leaving out hidden ones and what an earlier run made from them."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in MEDIA_SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.parts[len(folder.parts) :])
    ]
    is_alike = output and type(output) is type(folder)
    if (
        output
        and is_alike
        and output.resolve() != folder.resolve()
        and output.resolve().is_relative_to(folder.resolve())
    ):
        files = [path for path in files if not path.resolve().is_relative_to(output.resolve())]
    made = {_default_stem(str(path), None, label, with_suffix=each) for path in files for each in (False, True)}
    return [path for path in files if path.with_suffix("") not in made]


def listed(inputs: Sequence[str], output: str | None, settings: Settings) -> list[tuple[str, Path]]:
    """Each input with its output's path, less the suffix. A folder's own folders are kept under `output`."""
    if STANDARD_STREAM in (*inputs, output) or (
        output and Path(output).suffix.lower() in SUFFIXES and not is_folder(output)
    ):
        raise Refused("several inputs, or a folder, need files as inputs and a folder as -o")
    if settings.audio_from:
        raise Refused("--audio-from names one file's tracks, so it takes one input")
    root = path_of(output) if output else None
    found: dict[str, Path | None] = {}
    for text in inputs:
        if _holds_files(text):
            files = files_in(top := path_of(text), root, settings.label)
            found |= {str(path): root and root.joinpath(*path.parent.parts[len(top.parts) :]) for path in files}
        else:
            found[text] = root
    if not found:
        raise Refused(f"there is no video or picture in {', '.join(inputs)}")
    uses = Counter(_default_stem(text, folder, settings.label) for text, folder in found.items())
    jobs = [
        (
            text,
            _default_stem(
                text, folder, settings.label, with_suffix=uses[_default_stem(text, folder, settings.label)] > 1
            ),
        )
        for text, folder in found.items()
    ]
    owners: dict[Path, str] = {}
    for text, stem in jobs:
        if owners.setdefault(stem, text) != text:
            raise Refused(f"{owners[stem]} and {text} would have the same output: upscale them to different folders")
    return jobs


def finished_output(stem: Path, settings: Settings) -> Path | None:
    names = () if settings.overwrite else (stem.with_name(stem.name + suffix) for suffix in SUFFIXES)
    return next((path for path in names if path.exists()), None)


def run_batch(
    jobs: Sequence[tuple[str, Path]], settings: Settings, models: Models, progress_of: Callable[[str], Progress]
) -> Iterator[Outcome]:
    """One bad file does not stop the rest. An output only ever appears whole, so one that exists is finished.

    A brief file's planning and join leave cores idle, so it runs beside the next. Outcomes keep their order.
    """
    waiting: deque[Future[Outcome]] = deque()
    with ThreadPoolExecutor(BRIEF_AT_ONCE, "file") as pool:
        for text, stem in jobs:
            with ExitStack() as stack:
                is_brief, finish = _prepared(text, stem, settings, models, progress_of(text), stack)
                while len(waiting) > (BRIEF_AT_ONCE - 1 if is_brief else 0):
                    yield waiting.popleft().result()
                if is_brief:
                    waiting.append(pool.submit(_then_close, finish, stack.pop_all()))
                else:
                    yield finish()
        yield from (future.result() for future in waiting)


def _then_close(finish: Callable[[], Outcome], stack: ExitStack) -> Outcome:
    with stack:
        return finish()


def _prepared(
    text: str, stem: Path, settings: Settings, models: Models, progress: Progress, stack: ExitStack
) -> tuple[bool, Callable[[], Outcome]]:
    """Whether the rest is brief, and the function that does it."""

    def finish() -> Outcome:
        try:
            return Outcome(text, report=run())
        except Exception as error:
            return Outcome(text, error=as_upreel_error(error))

    if finished := finished_output(stem, settings):
        return True, partial(Outcome, text, skipped_for=finished)
    try:
        made_folder(stem.parent)
        plan, run = stack.enter_context(planned_job(text, stem, settings, models, progress))
    except Exception as error:
        return True, partial(Outcome, text, error=as_upreel_error(error))
    is_alone = plan.hardware.is_cluster or plan.backend.engine != "native" or settings.max_memory
    return plan.is_brief and not is_alone, finish
