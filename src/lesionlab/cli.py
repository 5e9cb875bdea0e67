"""The command line. Each command calls the function of the same name and prints its summary."""

import inspect
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from typer import Argument, Option

import lesionlab
from lesionlab.errors import InputError
from lesionlab.options import MethodOptions, ReadOptions, ReportOptions, RunOptions, format_flag
from lesionlab.runtime.progress import log

app = typer.Typer(
    help="Train, test and run skin-lesion classifiers. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Data = Annotated[Path, Argument(metavar="DATA", help="A directory of images, or a label table.")]
Sources = Annotated[
    list[str],
    Argument(metavar="DATA...", help="Directories of images or label tables, each optionally as NAME=DATA."),
]
Out = Annotated[Path, Option(metavar="DIR", help="Output directory.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result in --out.")]
Model = Annotated[
    Path | None,
    Option(metavar="RUN", help="A run directory, its model/, starter (the default) or starter-fast."),
]
RejectOod = Annotated[
    bool,
    Option("--refuse/--no-refuse", help="Give no prediction for low-quality or out-of-distribution images."),
]
Prevalence = Annotated[float | None, Option(help=get_args(ReportOptions.__annotations__["prevalence"])[1])]
Sensitivity = Annotated[
    float | None,
    Option(help="Target sensitivity, such as 0.95. Sets the threshold from the model's validation scores."),
]
Threshold = Annotated[
    float | None, Option(help="Decision threshold, 0 to 1: flag where p_malignant is at least this.")
]
Similar = Annotated[
    Path | None, Option(metavar="DATA", help="Labelled reference cases to search for the most similar ones.")
]
CacheEmbeddings = Annotated[
    bool, Option("--cache/--no-cache", help="Keep the embeddings of labelled data for later commands.")
]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Distribute the work over this Ray cluster.")]
Command = Callable[..., None]


def register_command(*schemas: type) -> Callable[[Command], Command]:
    """Return a decorator that registers a command, with an extra flag for each option in `schemas`.

    The decorated stub supplies the name, parameters and help text. The command calls the `lesionlab`
    function of that name.
    """

    def register_stub(stub: Command) -> Command:
        def run_command(**arguments: Any) -> None:
            specified = {name: value for name, value in arguments.items() if value is not None}
            typer.echo(getattr(lesionlab, stub.__name__)(**specified).summary())

        flags = [_build_flag(*option) for schema in schemas for option in schema.__annotations__.items()]
        parameters = [*inspect.signature(stub).parameters.values(), *flags]
        vars(run_command)["__signature__"] = inspect.Signature(parameters)
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return app.command(stub.__name__, help=stub.__doc__)(run_command)

    return register_stub


def _build_flag(name: str, option_annotation: Any) -> inspect.Parameter:
    """Convert the annotation of a shared option to a Typer parameter that defaults to None."""
    value_type, help_text = get_args(option_annotation)
    cli_type, flag = (get_args(value_type) or [value_type])[0], format_flag(name)
    if value_type is bool:
        flag += f"/{format_flag('no_' + name)}"
    elif any(get_origin(alternative) is Sequence for alternative in get_args(value_type)):
        cli_type = list[str]
    annotation = Annotated[cli_type | None, Option(flag, help=help_text)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


@register_command(ReadOptions)
def audit(
    data: Sources,
    out: Out,
    against: Annotated[
        Path | None, Option(metavar="OTHER", help="Search this data set for duplicates.")
    ] = None,
    same_collection: Annotated[
        bool, Option(help="Whether equal ids in several DATA name the same patient or lesion.")
    ] = False,
    label_issues: Annotated[
        bool, Option("--label-issues", help="Rank the images by how probably their label is wrong.")
    ] = False,
    model: Model = None,
    cache: CacheEmbeddings = True,
    overwrite: Overwrite = False,
) -> None:
    """Show how the data is read, and check it for duplicates and data leakage."""


@register_command(RunOptions, MethodOptions, ReadOptions)
def train(
    data: Sources,
    out: Out,
    method: Annotated[
        str | None,
        Option(
            help="auto (the default), finetune, pretraining, multiscale-svm, attention-fusion or a baseline."
        ),
    ] = None,
    folds: Annotated[
        int | None,
        Option(help="Cross-validation folds; 1 is a single split. By default 5 below 1,000 images."),
    ] = None,
    leave_one_source_out: Annotated[
        bool, Option("--leave-one-source-out", help="Test each DATA with a model trained on the others.")
    ] = False,
    ray: Ray = None,
    overwrite: Overwrite = False,
) -> None:
    """Split the data, fit and calibrate a model, and test it once."""


@register_command()
def predict(
    images: Annotated[list[Path], Argument(metavar="IMAGES...", help="Image files or directories.")],
    model: Model = None,
    out: Annotated[
        Path | None, Option(metavar="CSV", help="Output file. By default rows are printed.")
    ] = None,
    metadata: Annotated[
        Path | None, Option(metavar="TABLE", help="Age, sex, site, other model inputs and ids, by image.")
    ] = None,
    image_column: Annotated[str | None, Option(help="Column of --metadata that names the image.")] = None,
    age_column: Annotated[str | None, Option(help="Column of --metadata that contains the age.")] = None,
    sex_column: Annotated[str | None, Option(help="Column of --metadata that contains the sex.")] = None,
    site_column: Annotated[str | None, Option(help="Column of --metadata that contains the site.")] = None,
    per_lesion: Annotated[
        bool,
        Option("--per-lesion", help="Write one row per lesion of --metadata."),
    ] = False,
    embeddings: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Also write each image's feature vector.")
    ] = None,
    similar: Similar = None,
    cache: CacheEmbeddings = True,
    device: Annotated[str | None, Option(help="cpu (the default), cuda or cuda:1.")] = None,
    views: Annotated[
        int | None, Option(help="Flips and rotations to average, 1 to 8. Fewer is faster.")
    ] = None,
    format: Annotated[
        str | None, Option(help="table (the default), or isic for an ISIC challenge submission.")
    ] = None,
    explain: Annotated[
        Path | None, Option(metavar="DIR", help="Write a saliency map per prediction to DIR.")
    ] = None,
    prevalence: Prevalence = None,
    sensitivity: Sensitivity = None,
    threshold: Threshold = None,
    refuse: RejectOod = True,
    ray: Ray = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict class probabilities, one row per image."""


@register_command(ReportOptions, ReadOptions)
def evaluate(
    data: Data,
    out: Out,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]RUN", help="A run directory; by default the starter model. Repeat it to compare."
        ),
    ] = None,
    predictions: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]CSV", help="Another tool's predictions to evaluate. Repeat it to compare."),
    ] = None,
    score: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column of risk scores; -COLUMN if lower is worse."),
    ] = None,
    reader: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE", help="A reader's positive decision. Also COLUMN=A,B and COLUMN!=VALUE."
        ),
    ] = None,
    sensitivity: Sensitivity = None,
    threshold: Threshold = None,
    recalibrate: Annotated[
        bool,
        Option(
            "--recalibrate", help="Write a model recalibrated on half of the data, and test it on the rest."
        ),
    ] = False,
    robustness: Annotated[
        bool, Option("--robustness", help="Also test on blurred, tinted and rotated copies.")
    ] = False,
    refuse: RejectOod = True,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate a model on labelled data, excluding overlap with its training data."""


@register_command(RunOptions, MethodOptions, ReadOptions)
def benchmark(
    data: Sources,
    out: Out,
    methods: Annotated[
        list[str], Option(help="Methods, as A,B. An ablation is attention-fusion:without=kpca.")
    ],
    repeats: Annotated[int | None, Option(help="Number of splits per method. 3 by default.")] = None,
    leaky_split: Annotated[
        bool, Option("--leaky-split", help="Also run on an ungrouped random split, to measure data leakage.")
    ] = False,
    ray: Ray = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare methods on the same repeated splits. Rerun it to resume."""


@register_command()
def export(
    out: Annotated[Path, Option(metavar="FILE.onnx", help="Output file.")],
    model: Model = None,
    prevalence: Prevalence = None,
    sensitivity: Sensitivity = None,
    threshold: Threshold = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as one ONNX file for other programs."""


@register_command()
def serve(
    model: Model = None,
    port: Annotated[int | None, Option(help="TCP port. 8000 by default; 0 selects a free port.")] = None,
    host: Annotated[
        str | None,
        Option(help="Address to listen on. 127.0.0.1 by default; a non-loopback one needs --token."),
    ] = None,
    token: Annotated[
        str | None, Option(help="Bearer token that clients must send. LESIONLAB_TOKEN also sets it.")
    ] = None,
    similar: Similar = None,
    audit_log: Annotated[
        Path | None, Option(metavar="FILE", help="Append one JSON line per request, without patient data.")
    ] = None,
    prevalence: Prevalence = None,
    sensitivity: Sensitivity = None,
    threshold: Threshold = None,
) -> None:
    """Serve a web page and an HTTP API, until Ctrl-C."""


@register_command()
def fetch(
    name: Annotated[str, Argument(metavar="NAME", help="ham10000, isic2018-test, isic2019 or isic2020.")],
    out: Out,
    overwrite: Overwrite = False,
) -> None:
    """Download a public data set from its publisher."""


@register_command(RunOptions, MethodOptions)
def demo(out: Out, overwrite: Overwrite = False) -> None:
    """Generate synthetic lesions and train on them, in about 90 seconds."""


@register_command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete the whole cache.")] = False) -> None:
    """Show the size of the cache of decoded images and trained networks."""


def _print_version(requested: bool) -> None:
    if requested:
        typer.echo(f"lesionlab {lesionlab.__version__}")
        raise typer.Exit


@app.callback()
def _add_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line. On wrong input or a missing package, print one line and exit with status 2."""
    # Otherwise a class name that the terminal cannot encode would suppress a finished run's summary.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="lesionlab")
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except ModuleNotFoundError as error:
        typer.echo(f"Error: this command needs {error.name}. Run `pip install .` in a checkout.", err=True)
        sys.exit(2)
