"""Install lesionlab in a new environment, and run `demo`, `predict` and `serve` outside the checkout.

python tools/check_install.py WHEEL_OR_GIT_URL [--borrow | --serving]

`--borrow` takes the dependencies from the running environment, which avoids installing torch again.
`--serving` installs only the dependency group `serve`, skips `demo`, and checks the environment's size.
"""

import re
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import httpx

from lesionlab.datasets.synthetic import SYNTHETIC_TABLE, write_synthetic_dataset

TINY_OPTIONS = "--epochs 1 --backbone test_resnet --size 32 --no-pretrained --no-cache"
IMAGE_PATH = "data/images/SYN_0000000.jpg"
SERVING_GROUP = f"{Path(__file__).parents[1] / 'pyproject.toml'}:serve"
MAX_SERVING_BYTES = 500_000_000


def install_package(source, mode, environment):
    venv.create(environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, source, *["--no-deps"] * bool(mode)], check=True)
    if mode == "--borrow":
        site_packages = next(environment.glob("lib/*/site-packages"))
        (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    elif mode == "--serving":
        # pip would report that torch is missing, which is intended.
        subprocess.run([*pip, "--no-compile", "--no-warn-conflicts", "--group", SERVING_GROUP], check=True)


def check_server(command, directory):
    serve = [command, "serve", "--port", "0", "--similar", "data"]
    with subprocess.Popen(serve, cwd=directory, stderr=subprocess.PIPE, text=True) as server:
        try:
            base_url = next(
                match[0] for line in server.stderr if (match := re.search(r"http://[\d.:]+", line))
            )
            client = httpx.Client(base_url=base_url, timeout=60, trust_env=False)
            assert all(client.get(path).is_success for path in ("/", "/page.js", "/cases.js", "/page.css"))
            assert "CC BY-NC 4.0" in client.get("/v1/model").json()["card"]
            files = {"image": (directory / IMAGE_PATH).read_bytes()}
            assert client.post("/v1/predict", files=files).json()["status"] == "ok"
            assert client.post("/v1/explain", files=files).json()["map"]
            assert client.post("/v1/similar", files=files).json()["similar"]
            files = {
                "table": (directory / "data" / SYNTHETIC_TABLE).read_bytes(),
                "images": f'["{IMAGE_PATH}"]',
            }
            assert client.post("/v1/table", files=files).json()["rows"][0]["lesion"]
        finally:
            server.terminate()


def check_install(source, mode, directory):
    install_package(source, mode, environment := directory / "env")
    write_synthetic_dataset(directory / "data", 10)
    python, command = (environment / "bin" / name for name in ("python", "lesionlab"))

    def run_command(*arguments):
        return subprocess.run(arguments, cwd=directory, check=True, stdout=subprocess.PIPE, text=True).stdout

    assert str(directory) in run_command(python, "-c", "import lesionlab; print(lesionlab.__file__)")
    if mode != "--serving":
        assert "Balanced accuracy" in run_command(command, "demo", "--out", "demo", *TINY_OPTIONS.split())
    assert "p_mel" in run_command(command, "predict", IMAGE_PATH)
    check_server(command, directory)
    if mode == "--serving":
        # Measured last, to include the bytecode that these commands wrote.
        byte_count = sum(path.stat().st_size for path in (environment / "lib").rglob("*"))
        print(f"The serving install takes {byte_count / 10**6:.0f} MB.")
        assert byte_count < MAX_SERVING_BYTES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        check_install(sys.argv[1], "".join(sys.argv[2:]), Path(temporary_directory).resolve())
