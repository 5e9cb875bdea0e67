"""lesionlab: each timed prediction also loads the model, which the peers do beforehand."""

import time

from harness import BACKBONE, SIZE, run_command

import lesionlab


def load_predictor(directory):
    return lambda files, out: lesionlab.predict(files, model=directory, out=out, overwrite=True)


def measure_throughput(table, directory):
    """Return training images per second: with decoding, like fastai, and without saving and testing."""
    from lesionlab.images.scan import scan_images
    from lesionlab.training import members

    fit_network, seconds = members.fit_network, []

    def time_fit(*args, **kwargs):
        started = time.perf_counter()
        curves = fit_network(*args, **kwargs)
        seconds.append(time.perf_counter() - started)
        return curves

    members.fit_network = time_fit
    lesionlab.train(
        table, out=directory / "pace", backbone=BACKBONE, size=SIZE, epochs=1, cache=False, overwrite=True
    )
    paths = list(table["path"][table["part"] == "train"])
    return len(paths) / (seconds[0] + scan_images(paths, [SIZE]).decode_seconds)


if __name__ == "__main__":
    run_command(load_predictor=load_predictor, measure_throughput=measure_throughput)
