"""`campaign audit`: the four station models against outputs and gradients of their authors' programs."""

from __future__ import annotations

import math
from pathlib import Path

import click

from campaign import InputError

DEFAULT_VECTORS = Path(__file__).parent / "vectors"
MODELS = ("mtgode", "stgode", "agcrn", "clcrn")
TOLERANCE = 1e-6
SHOWN = 5  # arrays beyond the tolerance, for each case


def _severity(item: tuple[str, float]) -> float:
    return math.inf if math.isnan(item[1]) else item[1]


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=DEFAULT_VECTORS)
def audit(folder: Path) -> None:
    """Check the station models against reference vectors.

    Runs MTGODE, STGODE, AGCRN and CLCRN in float64 with the sizes, weights and inputs in DIR's mtgode.npz,
    stgode.npz, agcrn.npz and clcrn.npz, and compares outputs and every gradient. Without DIR, uses the
    vectors that ship with campaign. Exits 1 if an absolute error exceeds 1e-6.

    \b
    Example:
      campaign audit
    """
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Give a folder of reference vectors, or none for the default."
        )
    if missing := [f"{model}.npz" for model in MODELS if not (folder / f"{model}.npz").is_file()]:
        raise InputError(f"{folder} lacks {', '.join(missing)}. The audit needs vectors for all four models.")

    from campaign_jobs.references import compare

    cases = {name: case for model in MODELS for name, case in compare(folder / f"{model}.npz").items()}
    click.echo(f"Largest absolute errors against {folder}\n")
    click.echo(f"{'case':<14}{'arrays':>6}{'outputs':>10}{'gradients':>11}  {'result':<8}largest in")
    failed = []
    for name, case in cases.items():
        outputs, gradients = (max(kind.items(), key=_severity)[1] for kind in (case.outputs, case.gradients))
        errors = sorted((case.outputs | case.gradients).items(), key=_severity, reverse=True)
        beyond = [item for item in errors if _severity(item) > TOLERANCE]
        result = "FAILED" if beyond else "ok"
        click.echo(f"{name:<14}{len(errors):>6}{outputs:>10.1e}{gradients:>11.1e}  {result:<8}{errors[0][0]}")
        for key, error in beyond[:SHOWN]:
            click.echo(f"    {key}: {error:.1e}")
        if len(beyond) > SHOWN:
            click.echo(f"    and {len(beyond) - SHOWN} more")
        failed += [name] if beyond else []
    if failed:
        click.echo(f"\nBeyond 1e-6: {', '.join(failed)}.")
        raise SystemExit(1)
    click.echo("\nAll four models agree within 1e-6.")
