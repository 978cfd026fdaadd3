"""Gives commands the fields of a dataclass as options, so that each is declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

import typer

from upreel import profiles
from upreel.settings import CHOICES, Settings

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON on standard output.")]

# For each name: its type on the command line, the word that stands for its value, and its help.
Table = dict[str, tuple[Any, str, str]]
Command = Callable[..., Any]

OPTIONS: Table = {
    "profile": (str, "NAME|FILE.toml[:NAME]", f"Options to start from: {', '.join(profiles.BUILT_IN)}, or your own."),
    "to": (str, "1080p|4k|8k|WxH", "Fit inside this box, turned for portrait video, with square pixels. Default: 4k."),
    "scale": (float, "N", "Multiply the size instead."),
    "fit": (str, "", "pad adds bars, and crop trims the picture, to give exactly the box."),
    "crop": (str, "auto|L:T:R:B", "Pixels to cut before the model. auto finds the bars that the whole title has."),
    "aspect": (str, "W:H", "The shape of the whole source picture, where it is flagged wrongly."),
    "colorspace": (str, "", "Convert the matrix and the primaries, to the limited range."),
    "legalize": (bool, "", "Keep luma within 16 to 235, and chroma within 16 to 240."),
    "audio_from": (str, "FILE", "Take sound, subtitles, chapters and timecode from this file instead."),
    "model": (
        str,
        "NAME|PATH|hf:REPO/FILE",
        "A name from `upreel models list`, or an .onnx, .pth or .safetensors file.",
    ),
    "clean": (str, "MODEL", "An x1 model to run before the upscaler."),
    "strength": (float, "0..1", "Blend the model's result with plain resampling."),
    "passes": (int, "N", "How often the model runs, before plain resampling does the rest."),
    "no_color_lock": (bool, "", "Let an outside model change broad colour and brightness."),
    "no_reuse": (bool, "", "Compute a frame even if its input equals that of the frame before."),
    "precision": (str, "", "auto takes the fastest that stays 55 dB from fp32 on this video."),
    "device": (str, "auto|cpu|cuda|cuda:0,1", "auto takes every NVIDIA GPU, or else the CPU."),
    "engine": (str, "", "A named engine is used or refused, never swapped."),
    "codec": (str, "", "Default: h264; hevc above 4K, for HDR and for 10 bits; a master's own kind for a master."),
    "crf": (float, "N", "Constant quality; lower is better."),
    "bitrate": (str, "RATE", "Average bit rate, such as 40M."),
    "preset": (str, "NAME", "The encoder's speed preset."),
    "pix_fmt": (str, "NAME", "The output's pixel format, by FFmpeg's name."),
    "encoder_option": (list[str], "K=V", "An FFmpeg option for the encoder. May be repeated."),
    "deinterlace": (str, "", "auto decides for each stretch; video gives a frame a field; film undoes 3:2 pulldown."),
    "field_order": (str, "", "Which field is shown first."),
    "frame_rate": (str, "RATE", "The constant rate of the output, and of an image sequence (default: 24)."),
    "start": (str, "TIME", "Skip this much, in seconds or as H:MM:SS."),
    "duration": (str, "TIME", "Stop after this much."),
    "salvage": (bool, "", "Accept a source that is cut short or badly damaged."),
    "workers": (int, "N", "Chunks made at once. Left out, as with the next two, the planner chooses."),
    "tiles": (str, "RxC", "Cut each frame into rows and columns, which devices share."),
    "stages": (int, "N", "Cut the model into a pipeline, with a device for each stage."),
    "max_memory": (str, "SIZE", "What each process should keep within, such as 4G, by fewer workers and by tiles."),
    "cluster": (str, "local|auto|ADDRESS", "Run on Ray: a private one, the one running here, or the one at HOST:PORT."),
    "cluster_wait": (float, "S", "How long to wait for a cluster to grow. Default: refuse what does not fit now."),
    "no_shared_storage": (bool, "", "Send the source and the chunks through Ray, even if workers can see them."),
    "chunk_seconds": (float, "S", "How much is saved at a time, and the most a crash costs. Default: 10 or less."),
    "work_dir": (str, "DIR|URL", "Where chunks are kept. Default: beside the output."),
    "record": (bool, "", "Write OUTPUT.json, with checksums, the model, the settings and what was decided."),
    "overwrite": (bool, "", "Replace an output that exists."),
}


def with_options(
    kind: type | tuple[type, ...], table: Table, *leaving_out: str, convert: Callable[[dict[str, Any]], Any] = dict
) -> Callable[[Command], Command]:
    """Replace a command's first parameter with an option for each field. It is given those that the user named."""
    declared = [field for each in (kind if isinstance(kind, tuple) else [kind]) for field in fields(each)]
    defaults = {field.name: field.default for field in declared if field.name not in leaving_out}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**values: Any) -> Any:
            given = {name: value for name in defaults if (value := values.pop(name)) is not None}
            return command(convert(given), **values)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [*own, *(_parameter(name, default, *table[name]) for name, default in defaults.items())]
        parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate


def with_settings(*leaving_out: str) -> Callable[[Command], Command]:
    return with_options(Settings, OPTIONS, *leaving_out, convert=Settings.of)


def _parameter(name: str, default: Any, kind: Any, word: str, text: str) -> inspect.Parameter:
    word = word or "|".join(filter(None, CHOICES.get(name, ())))
    text += f" Default: {default}." if default not in (None, ()) and kind is not bool else ""
    option = typer.Option(f"--{name.replace('_', '-')}", metavar=word or None, help=text)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])
