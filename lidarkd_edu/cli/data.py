"""The commands that get and check data."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lidarkd_edu.cli.options import TREE, Device, EngineOption, path_argument, path_option
from lidarkd_edu.support.errors import LidarKDError


def check(
    data: Annotated[
        Path | None, path_argument(f"{TREE} Or KITTI's drives or object frames.")
    ] = None,
    config: Annotated[
        Path | None, path_option("YAML with your own classes, for the names of marks.")
    ] = None,
    device: Device = None,
    engine: EngineOption = "auto",
) -> None:
    """Check the installation and, if given, the dataset. Gaps are listed; damage is an error."""
    from concurrent.futures import ThreadPoolExecutor

    from lidarkd_edu.cli.installation import examine
    from lidarkd_edu.config import load_config
    from lidarkd_edu.data.audit import audit
    from lidarkd_edu.runtime import choose_device
    from lidarkd_edu.support.terminal import counted

    def faults_of_installation() -> list[str]:
        faults = []
        for finding in findings:
            if finding.is_fault:
                faults.append(finding.text)
            else:
                print(finding.text, flush=True)
        return faults

    findings = examine(choose_device(device), engine)
    with ThreadPoolExecutor(1) as beside:  # The examination mostly waits for another process.
        examined = beside.submit(faults_of_installation)
        result = audit(data, load_config(file=config).classes) if data else None
    faults = examined.result()
    if result:
        for line in result.missing:
            print(line)
        for split, (found, official) in result.scans.items():
            print(f"{split}: {found:,} of {official:,} scans.")
        for folder, (scans, images) in result.others.items():
            print(f"{folder}: {counted(scans, 'scan')}, {images:,} with an image.")
        faults += result.damaged
        unknown = [
            f"'{name}' is no class, but names {counted(len(files), 'mark')}, first in {files[0]}."
            for name, files in result.unknown_names.items()
        ]
        if config:
            faults += unknown
        elif unknown:  # They may well be the user's own classes.
            print(*unknown, "For classes of your own, give their --config.", sep="\n")
    if faults:
        raise LidarKDError(
            "\n".join([f"The check found {counted(len(faults), 'fault')}.", *faults])
        )
    incomplete = result and result.missing
    print(
        "No fault found."
        + " The dataset is incomplete, which only `submit` minds." * bool(incomplete)
    )


def simulate(
    out: Annotated[Path, path_option("Folder to write.")],
    scans: Annotated[int, Option(help="How many; a quarter go to sequence 08.")] = 8,
    seed: Annotated[int, Option(help="The same seed gives the same streets.")] = 0,
) -> None:
    """Write simulated scans, labels and images in the SemanticKITTI layout."""
    from lidarkd_edu.data import simulator
    from lidarkd_edu.support.terminal import counted

    simulator.simulate(out, scans, seed)
    print(f"Wrote {counted(scans, 'simulated scan')} to {out}")


def download(
    out: Annotated[Path, path_option("Folder to fill; run again to resume.")],
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Also 100 scans with photographs only (275 MB).")
    ] = False,
    encoder: Annotated[
        bool, Option("--encoder", help="Also DINOv2, for the camera teacher (346 MB).")
    ] = False,
) -> None:
    """Fetch 45 real labelled scans and the ResNet34 weights (234 MB), to then work offline."""
    from lidarkd_edu.data import download
    from lidarkd_edu.support.terminal import progress_bar

    print(download.LICENCE, flush=True)
    with progress_bar("Downloading", quiet=False) as show:
        fetched = download.download(out, show, unlabelled, encoder)
    print(f"{out} is complete, and every hash is right. Files fetched now: {fetched}.")
