"""Measure the latency, throughput and memory of `lesionlab serve` on loopback, with 1 and 32 clients.

python benchmarks/serving.py DATA [RUN] [REQUEST_COUNT]

Throughput is compared with that of `predict`. The clients run on the same cores as the server, so the
comparison is also given per CPU second. The last line is the delay that saliency maps add to a prediction.
"""

import asyncio
import re
import subprocess
import sys
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np

import lesionlab

CLIENT_COUNT, ROUND_COUNT = 32, 3


def encode_request(route, file):
    request = httpx.Request(
        "POST", f"http://localhost{route}", files={"image": (file.name, file.read_bytes())}
    )
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    return f"POST {route} HTTP/1.1\r\n{headers}\r\n".encode() + request.read()


async def run_load_test(port, requests, count, client_count):
    """Return each request's latency in seconds, the response counts by status, and requests per second."""
    pending_requests, seconds, status_counts = islice(cycle(requests), count), [], Counter()

    async def run_client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in pending_requests:
            started = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            seconds.append(time.perf_counter() - started)
            status_counts[int(head[9:12])] += 1
        writer.close()

    started = time.perf_counter()
    await asyncio.gather(*(run_client() for _ in range(client_count)))
    return seconds, dict(status_counts), count / (time.perf_counter() - started)


async def measure_latency_during_maps(port, requests, map_requests, count):
    """Return the latencies of `count` predictions while two other clients request maps without pause."""
    map_clients = asyncio.create_task(run_load_test(port, map_requests, 10**9, 2))
    seconds, _, _ = await run_load_test(port, requests, count, 1)
    map_clients.cancel()
    return seconds


def read_process_metric(port, name):
    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    return float(re.search(rf"\nprocess_{name} (\S+)", metrics)[1])


def measure_predict(images, model):
    """Return the median images per second and per CPU second of `predict`, without loading the model."""
    classifier, rates = lesionlab.load_model(model), []
    for _ in range(ROUND_COUNT):
        started, cpu_started = time.perf_counter(), time.process_time()
        classifier.predict(images)
        rates.append(
            len(images) / np.array([time.perf_counter() - started, time.process_time() - cpu_started])
        )
    return np.median(rates, axis=0)


def measure_server(port, small_images, large_images, request_count, predict_rates):
    requests = [encode_request("/v1/predict", file) for file in small_images]
    map_requests = [encode_request("/v1/explain", file) for file in small_images]
    sequential_count = max(request_count // 10, 20)
    for name, route_requests, count in (
        ("6000 x 4000", [encode_request("/v1/predict", file) for file in large_images], 8),
        ("saliency map", map_requests, 8),
        ("600 x 450", requests, sequential_count),
    ):
        seconds, status_counts, _ = asyncio.run(run_load_test(port, route_requests, count, 1))
        print(f"One client, {name}: median {1000 * np.median(seconds):.1f} ms {status_counts}")
    baseline_seconds = np.median(seconds)
    for _ in range(ROUND_COUNT):
        cpu_started = read_process_metric(port, "cpu_seconds_total")
        _, status_counts, rate = asyncio.run(run_load_test(port, requests, request_count, CLIENT_COUNT))
        cpu_rate = request_count / (read_process_metric(port, "cpu_seconds_total") - cpu_started)
        memory = read_process_metric(port, "resident_memory_bytes") / 2**20
        print(
            f"{CLIENT_COUNT} clients: {rate:.0f} per second ({rate / predict_rates[0]:.0%}), "
            f"{cpu_rate:.0f} per CPU second ({cpu_rate / predict_rates[1]:.0%}), "
            f"{memory:.0f} MiB {status_counts}"
        )
    seconds = asyncio.run(measure_latency_during_maps(port, requests, map_requests, sequential_count))
    delays = 1000 * (np.array(seconds) - baseline_seconds)
    print(f"Delay during saliency maps: median {np.median(delays):.0f} ms, maximum {delays.max():.0f} ms")


def main(data, model="starter", request_count="2000"):
    small_images, large_images = (
        sorted((Path(data) / name).rglob("*.jpg")) for name in ("isic2018-validation", "full-size")
    )
    predict_rates = measure_predict(small_images, model)
    print("predict: {:.0f} images per second, {:.0f} per CPU second".format(*predict_rates))
    command = [sys.executable, "-m", "lesionlab", "serve", "--model", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        port = next(int(match[1]) for line in server.stderr if (match := re.search(r":(\d+)/", line)))
        try:
            measure_server(port, small_images, large_images, int(request_count), predict_rates)
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
