"""Sends a file's requests through LiteLLM and does nothing else: the benchmark's yardstick for processor time."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import litellm


def send_all(file: str, address: str, concurrency: int) -> None:
    def send(line: bytes) -> None:
        request = json.loads(line)
        litellm.completion(**request | {"model": f"hosted_vllm/{request['model']}"}, api_base=address, api_key="none")

    with open(file, "rb") as stream, ThreadPoolExecutor(concurrency) as pool:
        list(pool.map(send, stream))


if __name__ == "__main__":
    send_all(sys.argv[1], sys.argv[2], int(sys.argv[3]))
